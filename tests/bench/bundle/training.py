"""The parts that check training runs: beside PyTorch, by digest, over NCCL, under a sanitizer."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .jobs import (
    Job,
    compare_with_pytorch,
    losses_text,
    steps_of,
    train_in_pytorch,
    train_on_port,
    with_weights,
)
from .machine import ROOT, TOOLKIT
from .part import Failed, Line, Output, Part, Skipped
from .results import Check
from .suite import list_cases, run_cases

HEAD_SIZES = 64, 128
SMALL = Job(ROOT / "fixtures/models/gqa", "exact", "f32", steps=2, batch=4, positions=8)

# NCCL refuses two ranks on one GPU of one host. With a host's name each, they talk over sockets.
SEPARATE_HOSTS = {
    "NCCL_HOSTID": "lockstep-rank-%r",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_NET": "Socket",
    "NCCL_DEBUG": "WARN",
}


def mid_sized(part: Part, head_size: int, numerics: str, dtype: str) -> Job:
    if not part.settings.full_size:
        return replace(SMALL, numerics=numerics, dtype=dtype)
    return Job(ROOT / f"tests/bench/head-{head_size}", numerics, dtype, 3, batch=1, positions=2048)


def model(part: Part) -> None:
    """a mid-sized Llama in fast bf16, under --shadow and beside PyTorch"""
    for head_size in HEAD_SIZES if part.settings.full_size else HEAD_SIZES[:1]:
        job = alone = mid_sized(part, head_size, "fast", "bf16")
        name = job.model.name
        ours: list[Line] = []
        with part.check(f"{name}, weights from PyTorch"):
            job = with_weights(part, name, job)
        with part.check(f"{name}, {job.positions} positions under --shadow") as check:
            ours = steps_of(train_on_port(part, name, job, ["--shadow"]), job)
            check.detail = f"The losses are {losses_text(ours)}."
        with part.check(f"{name}, beside PyTorch") as check:
            if job is alone:
                raise Skipped("PyTorch made no weights.")
            theirs = train_in_pytorch(part, f"{name}-pytorch", job)
            check.detail = compare_with_pytorch(job, ours, theirs)


def check_digest(
    part: Part,
    check: Check,
    job: Job,
    flags: Sequence[str],
    environment: Mapping[str, str] | None = None,
) -> Output:
    name = re.sub(r"\W+", "-", check.name)
    output = train_on_port(part, name, job, flags, environment)
    digest = output.lines[-1]["digest"]
    expected = part.run(f"{name}-cpu", job.command()).require_success().lines[-1]["digest"]
    if digest != expected:
        raise Failed(f"The digest is {digest}, but the CPU's is {expected}.")
    check.detail = f"The digest is the CPU's, {digest[:12]}."
    return output


def digests(part: Part) -> None:
    """exact training, whose digests must be the CPU's"""
    for name, job, flags in (
        ("float32", mid_sized(part, 64, "exact", "f32"), ""),
        ("bf16", mid_sized(part, 128, "exact", "bf16"), ""),
        ("four ranks", SMALL, "--pp 2 --dp 2"),
        ("offloaded", SMALL, "--offload block"),
    ):
        with part.check(name) as check:
            check_digest(part, check, job, flags.split())


def require_nccl(check: Check, messages: str) -> None:
    """The port has other ways to communicate, and says when it takes this one."""
    said = re.search(r"through (NCCL \S+) in a communicator of 2\b", messages)
    if not said:
        raise Failed("The port opened no NCCL communicator.")
    check.detail += f" It ran on {said[1]}."


def nccl(part: Part) -> None:
    """NCCL on one GPU: a communicator of one, and several processes"""
    environment = {**part.settings.environment, **SEPARATE_HOSTS}
    if part.settings.simulated:
        (ROOT / "journals").mkdir()
        settings = "devices=1,journals=journals", environment.get("CUDASIM")
        environment["CUDASIM"] = ",".join(filter(None, settings))

    def communication_cases(check: Check, ranks: int, flags: str) -> None:
        name = f"cases-of-{ranks}"
        cases = list_cases(part, name, ["--filter=port/collectives", "--filter=port/transfers"])
        cases = [case for case in cases if case["ranks"] == ranks]
        # Each case opens a communicator, which takes NCCL a good part of a second.
        most = 12 if part.settings.full_size else 2
        sample = cases[:: max(1, len(cases) // most)][:most]
        run_cases(part, check, name, sample, flags.split(), environment)

    with part.check("a communicator of one") as check:
        communication_cases(check, 1, "--port-option nccl=always")
    for name, layout in (
        ("two processes, sharded", "--dp 2"),
        ("two processes, pipelined", "--pp 2"),
        ("four processes", "--pp 2 --replicas 2"),
    ):
        with part.check(name) as check:
            flags = ["--transport", "processes", *layout.split()]
            require_nccl(check, check_digest(part, check, SMALL, flags, environment).messages)
    with part.check("cases in two processes") as check:
        communication_cases(check, 2, "--transport processes --max-ranks 2")


def sanitizer(part: Part) -> None:
    """training under compute-sanitizer's racecheck, synccheck and memcheck"""
    program = shutil.which("compute-sanitizer") or shutil.which(TOOLKIT / "bin/compute-sanitizer")
    kinds = (64, "fast", "bf16"), (128, "fast", "bf16"), (64, "exact", "f32")
    for head_size, numerics, dtype in kinds:
        # Several tiles of attention and a ragged one, but short: racecheck is very slow.
        job = mid_sized(part, head_size, numerics, dtype)
        job = replace(job, steps=1, positions=min(job.positions, 200))
        for tool in "racecheck", "synccheck", "memcheck":
            name = f"{tool}-{numerics}-{head_size}"
            with part.check(f"{tool}, {job.model.name} in {numerics} {dtype}") as check:
                if not program:
                    raise Skipped("compute-sanitizer is missing.")
                watch = [program, "--tool", tool, "--error-exitcode", "1"]
                output = part.run(name, [*watch, *job.command(), *part.settings.port_flags])
                summary = re.search(r"[A-Z]+ SUMMARY: (\d+).*", output.text)
                check.detail = summary[0] if summary else "It printed no summary."
                steps_of(output.require_success(), job)
                if not summary or summary[1] != "0":
                    raise Failed(f"See {name}.out.")
