"""The parts that run conformance cases. Each case counts as soon as it has printed its verdict."""

import argparse
from collections import Counter
from collections.abc import Mapping, Sequence

from .machine import LOCKSTEP
from .part import Failed, Line, Part, TimedOut, json_lines
from .results import Check

GOOD = "passed", "not_applicable"
CASES_A_COMMAND = 1000  # conform takes 1,024 filters
SMALL_SELECTION = "--quick", "--filter", "numerics/rmsnorm"


def key_of(case: Line) -> tuple[str, str]:
    return case["case"], case["profile"]


def ended_cases(text: str) -> list[Line]:
    lines = json_lines(text)
    return [
        line for line in lines if "case" in line and line.get("verdict", "not_run") != "not_run"
    ]


def list_cases(part: Part, name: str, selection: Sequence[str]) -> list[Line]:
    listing = part.run(f"{name}-list", [LOCKSTEP, "conform", "--list", "--json", *selection])
    # Thousands of lines, which the results repeat.
    (part.folder / f"{name}-list.out").unlink()
    return listing.require_success().lines


def judge(check: Check, wanted: Sequence[Line], ended: Sequence[Line]) -> int:
    """Returns how many of the wanted cases have no verdict yet."""
    latest = {key_of(case): case for case in ended}
    cases = [latest[key_of(case)] for case in wanted if key_of(case) in latest]
    counts = Counter(case["verdict"].replace("_", " ") for case in cases)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    check.detail = f"Of {len(wanted)} cases: {tally or 'none has ended'}."
    for case in ended:
        if case["verdict"] not in GOOD:
            raise Failed(f"First {case['case']} ({case['profile']}): {case.get('message', '')}.")
    if len(cases) == len(wanted) and not counts["passed"]:
        raise Failed("No case applies.")
    return len(wanted) - len(cases)


def run_cases(
    part: Part,
    check: Check,
    name: str,
    wanted: Sequence[Line],
    flags: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    earlier: Sequence[Line] = (),
) -> None:
    """Runs the wanted cases that are not among the earlier ones."""
    done = set(map(key_of, earlier))
    cheapest_first = sorted(wanted, key=lambda case: case.get("cost", 0))
    names = list(dict.fromkeys(case["case"] for case in cheapest_first if key_of(case) not in done))
    command = [str(LOCKSTEP), "conform", "--json", *part.settings.port_flags, *flags]
    interruption = None
    try:
        for first in range(0, len(names), CASES_A_COMMAND):
            filters = [f"--filter={case}" for case in names[first : first + CASES_A_COMMAND]]
            stem = f"{name}-{first}"
            reports = [f"--junit={part.folder / stem}.xml", f"--html={part.folder / stem}.html"]
            output = part.run(stem, command + reports + filters, environment)
            # A failed case is no reason to leave out the rest.
            if all(case["verdict"] in GOOD for case in ended_cases(output.text)):
                output.require_success()
    except (Failed, TimedOut) as error:
        interruption = error
    outputs = (path.read_text(errors="replace") for path in part.folder.glob(f"{name}-*.out"))
    left = judge(check, wanted, [*earlier, *ended_cases("\n".join(outputs))])
    if interruption:
        raise interruption
    if left:
        raise Failed(f"{left} cases gave no verdict.")


def run_selection(part: Part, check: Check, selection: list[str], earlier: list[Line]) -> None:
    flags = selection + part.settings.conform_flags
    # The cases are run by name, which takes the place of these two.
    choosers = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    choosers.add_argument("--filter")
    choosers.add_argument("--part")
    other_flags = choosers.parse_known_args(flags)[1]
    run_cases(part, check, "cases", list_cases(part, "cases", flags), other_flags, None, earlier)


def small_selection(part: Part) -> list[str]:
    """A rehearsal takes a few cases, unless the user has chosen."""
    settings = part.settings
    return [] if settings.full_size or settings.conform_flags else list(SMALL_SELECTION)


def quick(part: Part) -> None:
    """the quick conformance suite"""
    with part.check("the quick cases") as check:
        run_selection(part, check, ["--quick", *small_selection(part)], [])


def suite(part: Part) -> None:
    """the whole conformance suite; see --continue"""
    selection = small_selection(part)
    chosen = selection or part.settings.conform_flags
    with part.check("the chosen cases" if chosen else "every case") as check:
        run_selection(part, check, selection, part.settings.earlier_cases)
