"""Lockstep's benchmarks. Contestants take turns within one run, so that drift hits them alike.

speed      training in fast numerics beside PyTorch, and what exact numerics costs
prefetch   how much of a slow link's time prefetching hides
memory     the process's peak memory while it evaluates a model of over 2 GB from disk
"""

import argparse
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "pytorch"))
from program import TEXT, Run, lockstep, run  # noqa: E402

MIB = 2**20
Contestants = Mapping[str, Callable[[], Run]]


def helper(*words: object) -> Run:
    """In a process of its own, so that PyTorch's memory is never counted as Lockstep's."""
    return run([sys.executable, HERE / "helpers.py", *words])


def take_turns(contestants: Contestants, rounds: int) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {name: [] for name in contestants}
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for name in list(contestants)[:: -1 if number % 2 else 1]:
            runs[name].append(contestants[name]())
    return runs


def rates(runs: list[Run]) -> list[float]:
    """Tokens a second of each step but a run's first, which warms caches and allocators."""
    return [step["tokens_per_s"] for one in runs for step in one.steps[1:]]


def table(*rows: tuple[str, ...]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows[0], tuple("-" * width for width in widths), *rows[1:]:
        print("|", " | ".join(c.ljust(w) for c, w in zip(row, widths, strict=True)), "|")


def shape(options: argparse.Namespace) -> str:
    return f"--steps {options.steps} --batch {options.batch} --seq-len {options.seq_len}"


def speed(options: argparse.Namespace) -> None:
    cores = options.cores
    layouts = [f"--numerics fast --threads {cores}"]
    if cores > 1:
        layouts += [f"--numerics fast --{kind} {cores} --threads 1" for kind in ("dp", "pp")]
    layouts += [f"--numerics exact --threads {cores}", *options.layout]
    sizes = options.model, options.steps, options.batch, options.seq_len, cores
    contestants = {"PyTorch": partial(helper, "train", *sizes)}
    if options.compile:
        contestants["PyTorch, compiled"] = partial(helper, "train-compiled", *sizes)
    for flags in layouts:
        contestants[flags] = partial(
            lockstep, "train", f"{shape(options)} {flags}", model=options.model, data=TEXT
        )
    runs = take_turns({**contestants, "sgemm": partial(helper, "sgemm", cores)}, options.rounds)

    ceiling = max(one.summary["flops_per_s"] for one in runs.pop("sgemm"))
    peer = runs["PyTorch"][0].summary
    print(f"{peer['versions']}; OpenBLAS's sgemm peaks at {ceiling / 1e9:.0f} GFLOP/s\n")
    rows = [("", "tokens/s", "slowest to fastest step", "of PyTorch", "of sgemm", "peak MiB")]
    for name, its_runs in runs.items():
        each = rates(its_runs)
        rows.append(
            (
                name,
                f"{median(each):.0f}",
                f"{min(each):.0f} to {max(each):.0f}",
                f"{median(each) / median(rates(runs['PyTorch'])):.2f}",
                f"{median(each) * peer['flops_per_token'] / ceiling:.0%}",
                f"{max(one.peak_process_bytes for one in its_runs) / MIB:.0f}",
            )
        )
    table(*rows)


def prefetch(options: argparse.Namespace) -> None:
    def evaluate(flags: str) -> Run:
        # One compute thread leaves a core for the copies, as a device has an engine for them.
        common = f"{shape(options)} --numerics fast --threads 1"
        return lockstep("eval", f"{common} {flags}", model=options.model, data=TEXT)

    tokens = options.batch * options.seq_len
    compute = tokens / median(rates([evaluate(""), evaluate("")]))
    uploaded = evaluate("--offload block").summary["uploaded_bytes"][0]
    link = round(uploaded / (0.8 * compute))
    offload = f"--offload block --port-option link_bytes_per_s={link}"
    modes = {"resident": "", "prefetch": offload, "no prefetch": f"{offload} --prefetch 0"}
    runs = take_turns({name: partial(evaluate, f) for name, f in modes.items()}, options.rounds)
    if len({one.steps[-1]["loss"] for its_runs in runs.values() for one in its_runs}) != 1:
        raise SystemExit("offloading changed the loss")

    seconds = {name: tokens / median(rates(its_runs)) for name, its_runs in runs.items()}
    print(
        f"a step uploads {uploaded / MIB:.0f} MiB at {link / MIB:.0f} MiB/s, which takes"
        f" {uploaded / link / seconds['resident']:.0%} of the resident step\n"
    )
    peaks = {name: its_runs[0].summary["peak_bytes"][0] / MIB for name, its_runs in runs.items()}
    table(
        ("", "seconds a step", "of resident", "device MiB"),
        *(
            (name, f"{time:.3f}", f"{time / seconds['resident']:.2f}", f"{peaks[name]:.0f}")
            for name, time in seconds.items()
        ),
    )


def memory(options: argparse.Namespace) -> None:
    # Not under /tmp, which may itself be memory.
    with tempfile.TemporaryDirectory(dir=HERE.parents[1] / "build") as scratch:
        model = Path(scratch, "model")
        size = helper("large-model", model).summary["bytes"]
        flags = f"--steps 2 --batch 1 --seq-len {options.seq_len} --numerics fast"
        evaluate = partial(lockstep, "eval", model=model, data=TEXT)
        runs = {
            "resident": evaluate(flags),
            "--offload block --offload-dir DIR": evaluate(
                f"{flags} --offload block", offload_dir=Path(scratch, "offload")
            ),
        }
    if len({one.summary["mean_loss"] for one in runs.values()}) != 1:
        raise SystemExit("offloading changed the loss")
    print(f"the model is {size / 1e9:.2f} GB on disk\n")
    peaks = {name: one.peak_process_bytes for name, one in runs.items()}
    table(
        ("", "peak MiB", "of the model"),
        *((name, f"{peak / MIB:.0f}", f"{peak / size:.1%}") for name, peak in peaks.items()),
    )


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def main() -> None:
    benchmarks = {"speed": speed, "prefetch": prefetch, "memory": memory}
    available = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        "./run bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("name", nargs="?", choices=benchmarks, default="speed")
    add("--model", type=Path, default=HERE / "bench-32m", help="a folder with a config.json")
    add("--rounds", type=int, default=3, help="turns of each contestant (default 3)")
    add("--steps", type=int, default=4, help="steps a turn; the first is not timed (default 4)")
    add("--batch", type=int, default=8)
    add("--seq-len", type=int, default=256)
    add("--cores", type=int, default=min(2, len(available)), help="(default 2)")
    add("--compile", action="store_true", help="speed: also time torch.compile")
    add("--layout", action="append", default=[], metavar="FLAGS", help="speed: also time these")
    options = parser.parse_args()
    if options.rounds < 1 or options.steps < 2 or not 1 <= options.cores <= len(available):
        parser.error(f"give at least 1 round and 2 steps, and 1 to {len(available)} cores")
    os.sched_setaffinity(0, available[: options.cores])
    print(f"{processor()}, {options.cores} cores, load {os.getloadavg()[0]:.1f} at the start")
    benchmarks[options.name](options)


if __name__ == "__main__":
    main()
