"""Training jobs, run by Lockstep and by PyTorch, and the comparison of what they print."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .machine import LOCKSTEP, PYTHON, ROOT, TEXT
from .part import Failed, Line, Output, Part, Skipped

TORCH_STEPS = ROOT / "tests" / "bench" / "torch_steps.py"
NO_PYTORCH = 3  # its exit status
# Relative. The two round differently, and AdamW's first updates turn that into whole steps.
LOSS_TOLERANCE = {"bf16": 1e-2, "f32": 1e-3}
# A random model's first loss hardly depends on its layers, but its gradient does.
FIRST_NORM_TOLERANCE = {"bf16": 2e-2, "f32": 1e-3}


@dataclass(frozen=True)
class Job:
    model: Path
    numerics: str
    dtype: str
    steps: int
    batch: int
    positions: int
    lr: float = 3e-4

    def command(self) -> list[object]:
        flags = (
            f"--numerics {self.numerics} --dtype {self.dtype} --steps {self.steps} "
            f"--batch {self.batch} --seq-len {self.positions} --lr {self.lr}"
        )
        return [LOCKSTEP, "train", "--json", "--model", self.model, "--data", TEXT, *flags.split()]


def steps_of(output: Output, job: Job) -> list[Line]:
    steps = [line for line in output.lines if "loss" in line]
    if len(steps) != job.steps:
        raise Failed(f"It printed {len(steps)} steps of {job.steps}.")
    return steps


def train_on_port(
    part: Part,
    name: str,
    job: Job,
    flags: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
) -> Output:
    output = part.run(name, [*job.command(), *part.settings.port_flags, *flags], environment)
    for message in output.require_success().messages.splitlines():
        if "the reference ran what the port declined" in message:
            raise Failed(message)
    return output


def run_pytorch(part: Part, name: str, *words: object) -> Output:
    """With this machine's own libraries, and none of the bundle's."""
    device = "cpu" if part.settings.simulated else "cuda"
    if not shutil.which(PYTHON):
        raise Skipped(f"There is no {PYTHON}.")
    output = part.run(name, [PYTHON, "-B", TORCH_STEPS, device, *words], os.environ)
    if output.status == NO_PYTORCH:
        raise Skipped(f"{PYTHON} lacks transformers, or a PyTorch that can use the {device}.")
    return output.require_success()


def with_weights(part: Part, name: str, job: Job) -> Job:
    """The job on random weights that PyTorch has saved, so that both start from the same."""
    folder = ROOT / "weights" / job.model.name
    run_pytorch(part, f"{name}-weights", "weights", job.model, folder)
    return replace(job, model=folder)


def train_in_pytorch(part: Part, name: str, job: Job, mode: str = "eager") -> list[Line]:
    sizes = job.steps, job.batch, job.positions
    output = run_pytorch(part, name, mode, job.model, TEXT, job.dtype, job.lr, *sizes)
    return steps_of(output, job)


def losses_text(steps: Sequence[Line]) -> str:
    return ", ".join(f"{step['loss']:.4f}" for step in steps)


def compare_with_pytorch(job: Job, ours: Sequence[Line], theirs: Sequence[Line]) -> str:
    if not ours:
        raise Skipped("Lockstep has no losses to compare.")
    losses = [abs(a["loss"] / b["loss"] - 1) for a, b in zip(ours, theirs, strict=True)]
    norm = abs(ours[0]["grad_norm"] / theirs[0]["grad_norm"] - 1)
    text = (
        f"PyTorch's losses are {losses_text(theirs)}. Lockstep's differ by at most "
        f"{max(losses):.1e} of them, and its first gradient norm by {norm:.1e}."
    )
    # Written so that a NaN fails.
    close = all(error <= LOSS_TOLERANCE[job.dtype] for error in losses)
    if not (close and norm <= FIRST_NORM_TOLERANCE[job.dtype]):
        raise Failed(text)
    return text
