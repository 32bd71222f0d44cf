"""What offloading costs in time, and saves in memory."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from contest import HERE, MIB, TEXT, Run, helper, lockstep, rates, shape, table, take_turns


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
