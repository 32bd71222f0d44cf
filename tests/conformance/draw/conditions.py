"""What a kernel may dispatch on: the aspects of a launch, and conditions on them (CNF-58)."""

from math import prod
from random import Random
from typing import NamedTuple

from launches import ATTENTIONS, AXES, BLUNT, GROUPED, OPTIONS, Launch, values_of

Aspect = int | str | tuple[str, ...]
TILE = 128
# Where grids, workspaces, caches, floats and indices run out.
LIMITS = (1 << 20, 1 << 21, 1 << 22, 1 << 23, 1 << 24, 1 << 24, 1 << 25, 1 << 26, 1 << 31)

# Products of extents that are an operand's elements, a grid's size or a count of tiles.
PRODUCTS_OF = {
    "RTW": "RT RTW",
    "RTWV": "RT RTW WV RTV",
    "RTKN": "RT RTK RTN KN",
    "RTN": "RT RTN",
    "RTHD": "RT HD RTH RTHD",
    "RTHDV": "RT HD RTH RTHD",
    "RTGHD": "RT GH RG RGH RTGH RTGD RTGHD",
    "RTGHDL": "RT GH RG RGH RTGH RTGD RTGHD",
    "RTV": "RT RTV",
    "RT": "RT",
    "RTEK": "RT RTK RTE RTEK",
    "RTE": "RT RTE",
    "RTKW": "RT RTK RTW RTKW",
    "MSECKN": "SE SEC MK MN KN EKN",
    "n": "",
}


class Fact(NamedTuple):
    aspect: str
    test: str
    operand: int | str

    def holds(self, value: Aspect) -> bool:
        if isinstance(value, tuple):
            return self.operand in value
        if self.test == "is" or isinstance(value, str) or isinstance(self.operand, str):
            return value == self.operand
        if self.test == "reaches":
            return value >= self.operand
        if self.test == "stays within":
            return value <= self.operand
        if self.test == "has whole tiles of":
            return value > 0 and value % self.operand == 0
        return value > self.operand and value % self.operand != 0  # "has a tail after tiles of"


Condition = tuple[Fact, ...]


def _rows(launch: Launch, rows: int, positions: int) -> tuple[str, ...]:
    lengths = launch.lengths[:rows]
    if not lengths:
        return ("whole",)
    traits = {
        "padded": any(0 < length < positions for length in lengths),
        "one empty": 0 in lengths and any(lengths),
        "all empty": not any(lengths),
        "first empty": lengths[0] == 0 and any(lengths),
        "longer than the first": max(lengths) >= lengths[0] + TILE > TILE,
        "shorter than the first": any(0 < length <= lengths[0] - TILE for length in lengths),
        "a later one ends in a tile": any(n > TILE and n % 64 for n in lengths[1:]),
        "ends with a block": any(0 < n < positions and n % 1024 == 0 for n in lengths),
        "a block of padding": any(0 < length <= positions - 1024 for length in lengths),
    }
    return tuple(trait for trait, has in traits.items() if has)


def aspects(launch: Launch) -> dict[str, Aspect]:
    extents = launch.extents()
    found: dict[str, Aspect] = {
        "profile": launch.profile,
        "type": launch.dtype,
        "option": str(launch.option),
        "values": launch.values,
        "handling": launch.handling,
        **extents,
    }
    for letters in PRODUCTS_OF[AXES[launch.op]].split():
        found[letters] = prod(extents[letter] for letter in letters)
    if launch.op in GROUPED:
        found["lines of an expert"] = extents["M"] // max(extents["S"] * extents["E"], 1)
    elif "T" in extents:
        rows, positions = extents["R"], extents["T"]
        lengths = launch.lengths or (positions,)
        found["rows"] = _rows(launch, rows, positions)
        found["longest"] = longest = max(lengths)
        found["live"] = sum(lengths) * rows // len(lengths)
        if "L" in extents:
            found["window"] = "cuts" if 0 < extents["L"] < longest else "spares"
    # Few sums of a repeated product differ, and bf16 would hide a small error in all of them.
    found["sharp"] = str(launch.dtype == "f32" or launch.values in ("cancelled", "opposed"))
    # A case with next to nothing live, or with blunt values, shows no other fault.
    found["telling"] = str(launch.values not in BLUNT and found.get("live", 1) != 0)
    return found


def _threshold(random: Random, name: str, value: int) -> Fact:
    """Mostly just below the value, as a limit is that only large jobs pass."""
    power = 1 << max(value.bit_length() - 1 - random.choice((0, 0, 1, 1, 2, 3)), 0)
    if power > LIMITS[0]:
        power = random.choice([limit for limit in LIMITS if limit <= value][-4:])
    return Fact(name, "reaches", min(power + (random.random() < 0.5), value))


def _residue(random: Random, name: str, value: int) -> Fact:
    divisor = value & -value
    tiles = [tile for tile in (2 * divisor, 4 * divisor, 64, TILE, 1024) if value > tile > divisor]
    if tiles and random.random() < 0.65:
        return Fact(name, "has a tail after tiles of", random.choice(tiles))
    return Fact(name, "has whole tiles of", min(divisor, random.choice((8, 64, TILE, 256, 1024))))


def _fact_of_extent(random: Random, launch: Launch, name: str, value: int) -> Fact:
    is_axis = len(name) == 1
    # Kernels are compiled for each head size, group and count of choices.
    is_small = is_axis and name in "DHEKL" and (value <= 256 or name == "L")
    draw = random.random()
    if value == 0 or (is_small and draw < 0.45):
        return Fact(name, "is", value)
    if draw > 0.92 and name not in ("live", "longest"):
        return Fact(name, "stays within", 1 << (value - 1).bit_length() + random.choice((0, 1)))
    if (is_axis or name in ("RT", "GH", "RG")) and draw > 0.62:
        return _residue(random, name, value)
    # What goes wrong in a long row mostly shows only if the row is live that far.
    if launch.op in ATTENTIONS and name == "T" and draw < 0.3:
        return _threshold(random, "longest", max(launch.lengths or (value,)) or 1)
    return _threshold(random, name, value)


def condition_of(random: Random, launch: Launch) -> Condition:
    """A few facts that are true of the launch."""
    found = aspects(launch)
    shares = {
        "profile": 0.55,
        "type": 0.35,
        "option": 0.5 if launch.op in OPTIONS else 0,
        "values": 0.22 if launch.values else 0,
        "handling": 0.15 if launch.profile == "fast" or launch.handling != "twice" else 0,
        "window": 0.5 if found.get("window") == "cuts" else 0,
    }
    facts = [
        Fact(name, "is", str(found[name])) for name in shares if random.random() < shares[name]
    ]
    if any(fact.operand == "twice" for fact in facts):
        facts.append(Fact("profile", "is", "fast"))
    if not any(fact.aspect == "values" for fact in facts) and found.get("live") != 0:
        facts.append(Fact("telling", "is", "True"))
    if "cancelled" in values_of(launch.op) and launch.profile == "exact" and random.random() < 0.3:
        facts = [fact for fact in facts if fact.aspect != "values"]
        facts += [Fact("profile", "is", "exact"), Fact("sharp", "is", "True")]
    traits = found.get("rows")
    if isinstance(traits, tuple) and traits and random.random() < (0.7 if launch.lengths else 0.05):
        facts.append(Fact("rows", "has", random.choice(traits)))
    numbers = [(name, value) for name, value in found.items() if isinstance(value, int)]
    is_particular = any(fact.aspect in ("values", "handling") for fact in facts)
    count = random.choice((1, 1, 1, 2) if is_particular else (1, 1, 2, 2, 2, 3))
    for name, value in random.sample(numbers, min(count, len(numbers))):
        facts.append(_fact_of_extent(random, launch, name, value))
    return tuple(facts)


class Conditions:
    """Many conditions, of which a set is the bits of an integer."""

    def __init__(self, conditions: list[Condition]) -> None:
        self.all = (1 << len(conditions)) - 1
        self._with: dict[str, dict[Fact, int]] = {}
        self._broken: dict[tuple[str, Aspect], int] = {}
        for number, condition in enumerate(conditions):
            for fact in condition:
                facts = self._with.setdefault(fact.aspect, {})
                facts[fact] = facts.get(fact, 0) | 1 << number

    def met_by(self, launch: Launch) -> int:
        broken = 0
        for aspect in aspects(launch).items():
            if aspect not in self._broken:
                facts = self._with.get(aspect[0], {}).items()
                self._broken[aspect] = 0
                for fact, conditions in facts:
                    if not fact.holds(aspect[1]):
                        self._broken[aspect] |= conditions
            broken |= self._broken[aspect]
        return self.all & ~broken
