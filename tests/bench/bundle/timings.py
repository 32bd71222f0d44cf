"""The parts that measure: each kernel against its ceiling, and a step against PyTorch's."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from .jobs import (
    Job,
    compare_with_pytorch,
    losses_text,
    steps_of,
    train_in_pytorch,
    train_on_port,
    with_weights,
)
from .machine import ROOT
from .part import Line, Part, Skipped

WARM_UP_STEPS = 2
LARGE = Job(ROOT / "fixtures/models/llama3.2-1b", "fast", "bf16", 10, 4, 2048, lr=1e-5)
SMALL = Job(ROOT / "fixtures/models/gqa", "fast", "bf16", 3, 2, 16)


def kernels(part: Part) -> None:
    """each operation against the GPU's memory or arithmetic ceiling"""
    programs, large = ROOT / "build" / "bench", not part.settings.simulated
    with part.check("the table of kernels") as check:
        command = [programs / "ceilings", 8192] if large else [programs / "ceilings_simulated", 128]
        rates = part.run("ceilings", command).require_success().text.split()
        copy, bf16, float64 = (float(rate) / 1e9 for rate in rates)
        check.detail = (
            f"A copy moves {copy:.0f} GB/s; cuBLAS does {bf16:.0f} GFLOP/s in bf16 and "
            f"{float64:.0f} in float64."
        )
        command = [programs / "kernels", part.settings.port, "large" if large else "small"]
        print(part.run("kernels", [*command, *rates]).require_success().text, end="")


def rate_of(steps: Sequence[Line]) -> float:
    return float(median(step["tokens_per_s"] for step in steps[WARM_UP_STEPS:]))


def measure(part: Part, job: Job, modes: Sequence[str], has_weights: bool) -> None:
    """A ratio is given only where the losses show that both did the same work."""
    title, name = f"{job.numerics} {job.dtype}", f"{job.numerics}-{job.dtype}"
    ours: list[Line] = []
    with part.check(title) as check:
        ours = steps_of(train_on_port(part, name, job, ["--microbatches", "1"]), job)
        check.detail = f"{rate_of(ours):.0f} tokens/s. The losses are {losses_text(ours)}."
    for mode in modes:
        with part.check(f"{title} beside {mode} PyTorch") as check:
            if not has_weights:
                raise Skipped("PyTorch made no weights.")
            theirs = train_in_pytorch(part, f"{name}-{mode}", job, mode)
            agreement = compare_with_pytorch(job, ours, theirs)
            check.detail = (
                f"Lockstep has {rate_of(ours) / rate_of(theirs):.2f} times PyTorch's "
                f"{rate_of(theirs):.0f} tokens/s. {agreement}"
            )


def step(part: Part) -> None:
    """a step of Llama 3.2 1B beside PyTorch's, eager and compiled"""
    job = alone = SMALL if part.settings.simulated else LARGE
    with part.check("weights from PyTorch"):
        job = with_weights(part, "step", job)
    measure(part, job, ["eager", "compiled"], job is not alone)
    exact = replace(job, numerics="exact", dtype="f32", steps=min(job.steps, 5))
    measure(part, exact, ["eager"], job is not alone)
