"""Runs the `lockstep` program, or anything that prints as it does, and reads its JSON."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
LOCKSTEP = ROOT / "build" / "lockstep"
TEXT = ROOT / "fixtures" / "data" / "text.txt"


@dataclass(frozen=True)
class Run:
    steps: list[dict[str, Any]]
    summary: dict[str, Any]
    # Linux counts the parent's memory at the fork too, so measure from a small process.
    peak_process_bytes: int
    processor_seconds: float


def run(command: Sequence[object]) -> Run:
    words = [str(word) for word in command]
    with (
        tempfile.TemporaryFile("w+") as messages,
        subprocess.Popen(words, stdout=subprocess.PIPE, stderr=messages, text=True) as process,
    ):
        assert process.stdout is not None
        lines = [json.loads(line) for line in process.stdout]
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            messages.seek(0)
            raise SystemExit(f"{messages.read()}status {process.returncode}: {' '.join(words)}")
    steps = [line for line in lines if "loss" in line]
    return Run(steps, lines[-1], usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime)


def lockstep(command: str, flags: str, **paths: Path) -> Run:
    """Each keyword is a flag whose value is a path, which may hold spaces."""
    named = [word for name, path in paths.items() for word in (f"--{name.replace('_', '-')}", path)]
    return run([LOCKSTEP, command, "--json", *flags.split(), *named])
