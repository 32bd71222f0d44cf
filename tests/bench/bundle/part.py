"""One part of a run: its checks, and the commands that they start under its time limit."""

import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .machine import ROOT
from .results import FAILED, PASSED, SKIPPED, TIMED_OUT, Check, PartResult, Results

SAVE_EVERY_SECONDS = 10
Line = dict[str, Any]


class Failed(Exception):
    verdict = FAILED


class Skipped(Exception):
    verdict = SKIPPED


class TimedOut(Exception):
    verdict = TIMED_OUT


@dataclass(frozen=True)
class Settings:
    port: str
    port_options: list[str]
    simulated: bool
    full_size: bool
    environment: Mapping[str, str]  # of Lockstep's programs
    conform_flags: list[str]
    earlier_cases: list[Line]  # of the suite that this run continues

    @property
    def port_flags(self) -> list[str]:
        return ["--port", self.port, *(f"--port-option={option}" for option in self.port_options)]


def json_lines(text: str) -> list[Line]:
    """Libraries print on standard output too, and a killed program leaves half a line."""
    lines = []
    for line in text.splitlines():
        with suppress(ValueError):
            lines.append(json.loads(line))
    return [line for line in lines if isinstance(line, dict)]


@dataclass(frozen=True)
class Output:
    status: int
    text: str
    messages: str

    @property
    def lines(self) -> list[Line]:
        return json_lines(self.text)

    def require_success(self) -> "Output":
        if self.status != 0:
            last = (self.messages or self.text).strip().splitlines()[-2:]
            raise Failed(f"status {self.status}: {' '.join(last)[:600]}")
        return self


class Part:
    def __init__(
        self, settings: Settings, results: Results, result: PartResult, limit: float
    ) -> None:
        self.settings, self.results, self.result = settings, results, result
        self.folder: Path = results.folder / result.name
        self.limit = limit
        self.deadline = time.monotonic() + limit

    @contextmanager
    def check(self, name: str) -> Iterator[Check]:
        """It passes if its body ends. The part goes on to its next check in any case."""
        check = Check(name)
        self.result.checks.append(check)
        try:
            yield check
            check.verdict = PASSED
        except (Failed, Skipped, TimedOut) as outcome:
            check.verdict, check.detail = outcome.verdict, f"{outcome} {check.detail}".strip()
        except Exception as error:  # such as output that lacks a field
            check.verdict, check.detail = FAILED, repr(error)
        print(f"{self.result.name}: {name}: {check.verdict}. {check.detail}", flush=True)
        self.results.save()

    def run(
        self, name: str, command: Sequence[object], environment: Mapping[str, str] | None = None
    ) -> Output:
        """What it prints goes straight to NAME.out and NAME.err, in the part's folder."""
        if time.monotonic() >= self.deadline:
            raise TimedOut(f"The part's {self.limit:g} s were over before {name} could start.")
        words = [str(word) for word in command]
        (self.folder / f"{name}.command").write_text(shlex.join(words) + "\n")
        out_path, err_path = self.folder / f"{name}.out", self.folder / f"{name}.err"
        with out_path.open("w") as out, err_path.open("w") as err:
            process = subprocess.Popen(
                words,
                cwd=ROOT,
                env=self.settings.environment if environment is None else environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                preexec_fn=os.setpgrp,
            )
        try:
            status = self.wait(name, process)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            # A process that is stuck in the driver may outlast even that.
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
        return Output(
            status, out_path.read_text(errors="replace"), err_path.read_text(errors="replace")
        )

    def wait(self, name: str, process: "subprocess.Popen[bytes]") -> int:
        while (left := self.deadline - time.monotonic()) > 0:
            try:
                return process.wait(min(left, SAVE_EVERY_SECONDS))
            except subprocess.TimeoutExpired:
                self.results.save()
        raise TimedOut(f"{name} was killed at the part's limit of {self.limit:g} s.")
