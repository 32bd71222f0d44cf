"""Tests the CUDA port on this machine, and leaves the results in one archive."""

import argparse
import json
import signal
import subprocess
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path

from . import suite, timings, training
from .machine import LOCKSTEP, ROOT, bundle_name, describe_gpu, lockstep_environment
from .part import Line, Part, Settings
from .results import PASSED, SKIPPED, Results, read_archive

# The most telling first, each with its limit in seconds.
PARTS: dict[str, tuple[Callable[[Part], None], int]] = {
    "quick": (suite.quick, 110),
    "model": (training.model, 180),
    "digests": (training.digests, 60),
    "nccl": (training.nccl, 120),
    "kernels": (timings.kernels, 70),
    "step": (timings.step, 540),
    "sanitizer": (training.sanitizer, 540),
    "suite": (suite.suite, 540),
}
# Together their limits are nine minutes.
FIRST_VERDICT = ["quick", "model", "digests", "nccl", "kernels"]

USAGE = """./run [OPTIONS] [PART... | all] [-- FLAGS OF lockstep conform]
       ./run lockstep ARGUMENTS     (the program, with its libraries)"""


def make_parser() -> argparse.ArgumentParser:
    parts = [f"  {name:10} {limit:4} s  {run.__doc__}" for name, (run, limit) in PARTS.items()]
    closing = (
        f"With no PART it runs {', '.join(FIRST_VERDICT)}, in under ten minutes.\n"
        "The status is 0 if all passed, 3 if the rest were skipped, 2 for bad input, and else 1."
    )
    parser = argparse.ArgumentParser(
        "./run",
        USAGE,
        __doc__,
        "\n".join(["parts, and their time limits:", *parts, "", closing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", help=argparse.SUPPRESS)
    add("--out", type=Path, default="lockstep-results", metavar="DIR", help="(%(default)s)")
    add("--archive", type=Path, metavar="FILE", help="(DIR.tar.gz)")
    add("--limit", type=float, metavar="SECONDS", help="for each part, in place of its own")
    add("--continue", type=Path, dest="earlier", metavar="ARCHIVE", help="go on with its suite")
    add("--port", type=Path, metavar="FILE.so", help="another build of the port")
    add("--port-option", action="append", default=[], metavar="K=V", help="repeatable")
    add("--simulator", action="store_true", help="rehearse without a GPU, at small sizes")
    add("--full-size", action="store_true", help="with --simulator: check at the real sizes")
    return parser


def choose_parts(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[str]:
    named = options.parts or (["suite"] if options.earlier else FIRST_VERDICT)
    for name in named:
        if name not in PARTS and name != "all":
            parser.error(f"cannot use '{name}': the parts are {', '.join(PARTS)} and all")
    chosen = [name for name in PARTS if name in named or "all" in named]
    if options.earlier and "suite" not in chosen:
        parser.error("--continue is for the part suite")
    if options.limit is not None and not options.limit > 0:
        parser.error("--limit takes a positive number of seconds")
    return chosen


def earlier_cases(archive: Path, subject: list[str]) -> list[Line]:
    """Raises ValueError unless the archive's suite tested the same thing."""
    summary, outputs = read_archive(archive)
    if summary.splitlines()[: len(subject)] != subject:
        raise ValueError(f"it is not of {' '.join(subject)}")
    return suite.ended_cases(outputs)


def run_parts(settings: Settings, results: Results, limit: float | None) -> int:
    # An interrupted run still kills its commands and saves what it has.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    try:
        for result in results.parts:
            run, own_limit = PARTS[result.name]
            run(Part(settings, results, result, limit or own_limit))
            result.ended = True
    except KeyboardInterrupt:
        print("./run: interrupted", file=sys.stderr)
    results.save()
    print(f"\n{results.summary()}The results are in {results.archive}.")
    return {PASSED: 0, SKIPPED: 3}.get(results.verdict, 1)


def main() -> int:
    words, environment = sys.argv[1:], lockstep_environment()
    if words[:1] == ["lockstep"]:
        return subprocess.run([LOCKSTEP, *words[1:]], env=environment, check=False).returncode
    split = words.index("--") if "--" in words else len(words)
    parser = make_parser()
    options = parser.parse_intermixed_args(words[:split])
    parts = choose_parts(parser, options)

    own_port = ROOT / "build/ports" / ("cudasim.so" if options.simulator else "cuda.so")
    port = options.port.resolve() if options.port else own_port
    described = [str(port) if options.port else port.name, *options.port_option]
    subject = [bundle_name(), f"The port is {' '.join(described)}."]
    full_size = options.full_size or not options.simulator
    if options.simulator:
        sizes = "real" if full_size else "small"
        machine = [f"On the simulator, not a GPU, at {sizes} sizes: no time here means anything."]
    else:
        machine = describe_gpu(environment)
    folder = options.out.resolve()
    try:
        earlier = earlier_cases(options.earlier, subject) if options.earlier else []
    except (OSError, EOFError, ValueError, tarfile.TarError) as error:
        parser.error(f"cannot continue {options.earlier}: {error}")
    try:
        archive = options.archive or Path(f"{folder}.tar.gz")
        results = Results(folder, archive, subject + machine, parts)
        # At once, since the new archive may replace the one that they came from.
        if earlier:
            lines = (json.dumps(case) + "\n" for case in earlier)
            (folder / "suite" / "earlier.out").write_text("".join(lines))
        results.save()
    except OSError as error:
        parser.error(f"cannot write the results: {error}")
    print(*results.machine, "", sep="\n", flush=True)
    settings = Settings(
        str(port),
        options.port_option,
        options.simulator,
        full_size,
        environment,
        words[split + 1 :],
        earlier,
    )
    return run_parts(settings, results, options.limit)
