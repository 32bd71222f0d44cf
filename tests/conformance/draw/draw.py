"""Measures how many conditions on real jobs' launches the kernel cases meet (CNF-58), and adds rows
to the generator's drawn.txt that meet more."""

import argparse
import heapq
from math import inf
from pathlib import Path
from random import Random

from conditions import Condition, Conditions, condition_of
from costs import LEAST_EXTENTS, is_sampled, seconds
from floors import floors
from jobs import real_launch
from launches import ATTENTIONS, AXES, GROUPED, PRODUCTS, Launch, launches_of, read_cases, values_of

ROOT = Path(__file__).resolve().parents[3]
ROWS = ROOT / "tests/conformance/generator/drawn.txt"
MEASURED, SEARCHED = 1000, 12000  # conditions for each operation
STARTS, STEPS = 5, 220  # of one search for a case
# Ports have many more kernels for these than for the rest.
WEIGHTS = dict.fromkeys(ATTENTIONS + PRODUCTS + GROUPED + ("cross_entropy",), 2.5)


class Operation:
    def __init__(self, op: str, fixtures: Path) -> None:
        cases = list(read_cases(fixtures, op))
        self.op = op
        self.takes_lengths = any("lengths" in case for case in cases) and op not in PRODUCTS[:2]
        self.values = values_of(op)
        self.launches = [launch for case in cases for launch in launches_of(case, self.values)]

    def draw(self, random: Random) -> Launch:
        return real_launch(random, self.op, self.takes_lengths, self.values)

    def unmet(self, seed: str, count: int) -> list[tuple[Launch, Condition]]:
        random = Random(f"{seed} {self.op}")
        sources = [self.draw(random) for _ in range(count)]
        drawn = [(source, condition_of(random, source)) for source in sources]
        conditions, met = Conditions([condition for _, condition in drawn]), 0
        for launch in self.launches:
            met |= conditions.met_by(launch)
        return [one for number, one in enumerate(drawn) if not met >> number & 1]


class Search:
    """Climbs from real launches to the case that meets the most new conditions for its time."""

    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.random = Random(f"{operation.op} {len(operation.launches)}")
        self.wanted = operation.unmet(f"search {len(operation.launches)}", SEARCHED)
        self.conditions = Conditions([condition for _, condition in self.wanted])
        self.left = self.conditions.all
        self.keys = {launch.key() for launch in operation.launches}

    def worth(self, launch: Launch) -> float:
        time = seconds(launch)
        if time == inf or launch.key() in self.keys:
            return 0
        gain = (self.conditions.met_by(launch) & self.left).bit_count()
        # One condition alone may be chance.
        return max(gain - 1, 0) * WEIGHTS.get(launch.op, 1) / time

    def source(self) -> Launch:
        numbers = self.random.choices(range(len(self.wanted)), k=20)
        return self.wanted[next((n for n in numbers if self.left >> n & 1), numbers[0])][0]

    def smaller(self, launch: Launch) -> Launch:
        axis, extent = self.random.choice(list(launch.extents().items()))
        if axis in "DL" or extent < 2 * LEAST_EXTENTS.get(axis, 1):
            return launch
        return launch.resized(**{axis: -(-extent // 2)})

    def changed(self, launch: Launch) -> Launch:
        random, other = self.random, self.source()
        axis, extent = random.choice(list(launch.extents().items()))
        draw = random.random()
        if draw < 0.25:
            other = Launch(*other[:4]) if draw < 0.05 else other  # with nothing particular
            field = random.choice(Launch._fields[2:])
            return launch._replace(**{field: getattr(other, field)}).resized()
        if draw < 0.33 and launch.lengths:
            lengths = [random.choice((n, n, n // 2, 2 * n + 5, 1 << 20)) for n in launch.lengths]
            return launch._replace(lengths=tuple(lengths)).resized()
        if draw < 0.55 or axis in "DL":
            return launch.resized(**{axis: other.extents()[axis]})
        # Just past a power of two is the cheapest way to pass it.
        past = (1 << extent.bit_length() - 1) + random.choice((0, 1, 8, 37, 64, 128, 256))
        grown = launch.resized(**{axis: random.choice((past, past, 2 * extent, extent + 1))})
        return random.choice((grown, self.smaller(grown), self.smaller(launch)))

    def affordable(self) -> Launch:
        launch, most = self.source(), 10 ** self.random.uniform(-1.8, 0)
        for _ in range(60):
            if seconds(launch) < most:
                break
            launch = self.smaller(launch)
        return launch

    def best(self) -> tuple[float, Launch]:
        worth, best = max(
            (self.worth(launch), launch) for launch in (self.affordable() for _ in range(STARTS))
        )
        for _ in range(STEPS):
            launch = self.changed(best)
            if self.random.random() < 0.4:
                launch = self.changed(launch)
            if (other := self.worth(launch)) > worth:
                worth, best = other, launch
        return worth, best

    def take(self, launch: Launch) -> None:
        self.left &= ~self.conditions.met_by(launch)
        self.keys.add(launch.key())
        self.operation.launches.append(launch)


def row_of(launch: Launch) -> str:
    words = launch.words() + ["sampled"] * is_sampled(launch)
    words.insert(4, ",".join(map(str, launch.lengths)) or "whole")
    return " ".join(words)


def missing_floors(operation: Operation) -> list[Launch]:
    had = {launch.key() for launch in operation.launches}
    wanted = floors(operation.op, operation.takes_lengths)
    return [launch for launch in wanted if seconds(launch) < inf and launch.key() not in had]


def choose(operations: list[Operation], budget: float) -> list[Launch]:
    """The floors that are missing, and then the best cases until they take `budget` seconds."""
    taken: list[Launch] = []
    for operation in operations:
        missing = missing_floors(operation)
        operation.launches += missing
        taken += missing
    searches = [search for search in map(Search, operations) if search.wanted]
    # Each operation waits with its best case. A search may miss, so a poor one is tried again.
    waiting: list[tuple[float, int, Launch | None]] = [
        (-inf, n, None) for n in range(len(searches))
    ]
    last = [inf] * len(searches)
    while budget > 0 and waiting and waiting[0][0] < 0:
        _, number, found = heapq.heappop(waiting)
        if found:
            searches[number].take(found)
            taken.append(found)
            budget -= seconds(found)
        worth, launch = searches[number].best()
        for _ in range(3):
            if worth < 0.6 * last[number]:
                worth, launch = max((worth, launch), searches[number].best())
        last[number] = worth
        heapq.heappush(waiting, (-worth, number, launch))
    # The largest come first, so that the harness allocates its buffer once.
    return sorted(taken, key=lambda launch: (launch.op, -seconds(launch)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", default=list(AXES), help="operations (all)")
    parser.add_argument("--fixtures", type=Path, default=ROOT / "fixtures")
    parser.add_argument("--add", type=float, metavar="SECONDS", help="add cases that take so long")
    parser.add_argument("--show", type=int, default=0, metavar="N", help="list N unmet conditions")
    given = parser.parse_args()
    operations = [Operation(op, given.fixtures) for op in given.ops]
    if given.add:
        chosen = choose(operations, given.add)
        with ROWS.open("a") as rows:
            rows.writelines(row_of(launch) + "\n" for launch in chosen)
        print(f"Added {len(chosen)} rows. Now run make_cases.")
    shares = []
    for operation in operations:
        unmet = operation.unmet("measure", MEASURED)
        shares.append(1 - len(unmet) / MEASURED)
        print(f"{shares[-1]:6.1%}  {operation.op}")
        for _, condition in unmet[: given.show]:
            print("        " + "; ".join(" ".join(map(str, fact)) for fact in condition))
    print(f"{sum(shares) / len(shares):6.1%}  of the conditions are met")


if __name__ == "__main__":
    main()
