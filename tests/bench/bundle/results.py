"""The verdicts of a run, and the folder and the archive that keep them as it goes."""

import json
import shutil
import tarfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

TOP = "lockstep-results"  # the archive's one folder
PASSED, SKIPPED, FAILED, TIMED_OUT = "passed", "skipped", "failed", "timed out"
NOT_RUN, UNFINISHED = "not run", "unfinished"
WORST_FIRST = FAILED, TIMED_OUT, UNFINISHED, NOT_RUN, SKIPPED, PASSED


@dataclass
class Check:
    name: str
    verdict: str = UNFINISHED
    detail: str = ""


@dataclass
class PartResult:
    name: str
    checks: list[Check] = field(default_factory=list)
    ended: bool = False

    @property
    def verdict(self) -> str:
        if not self.checks:
            return NOT_RUN
        verdicts = [check.verdict for check in self.checks] + ([] if self.ended else [UNFINISHED])
        return min(verdicts, key=WORST_FIRST.index)


class Results:
    def __init__(
        self, folder: Path, archive: Path, machine: list[str], parts: Sequence[str]
    ) -> None:
        self.folder, self.archive, self.machine = folder, archive, machine
        self.parts = [PartResult(name) for name in parts]
        # Folders are emptied below, and a part's name is a common one.
        taken = [name for name in parts if (folder / name).exists()]
        if taken and not (folder / "summary.json").exists():
            raise FileExistsError(f"{folder / taken[0]} is no result of this command")
        for name in parts:
            shutil.rmtree(folder / name, ignore_errors=True)
            (folder / name).mkdir(parents=True)
        archive.parent.mkdir(parents=True, exist_ok=True)

    @property
    def verdict(self) -> str:
        return min((part.verdict for part in self.parts), key=WORST_FIRST.index)

    def summary(self) -> str:
        lines = []
        for part in self.parts:
            lines.append(f"{part.name}: {part.verdict}")
            lines += [f"  {check.name}: {check.verdict}. {check.detail}" for check in part.checks]
        return "\n".join([*self.machine, "", *lines, "", f"Verdict: {self.verdict}", ""])

    def save(self) -> None:
        """The archive is whole at every moment, since the run may be killed at any."""
        parts = [
            {"name": part.name, "verdict": part.verdict, "checks": list(map(asdict, part.checks))}
            for part in self.parts
        ]
        document = {"machine": self.machine, "verdict": self.verdict, "parts": parts}
        (self.folder / "summary.json").write_text(json.dumps(document, indent=1) + "\n")
        (self.folder / "summary.txt").write_text(self.summary())
        partial = self.archive.with_name(f"{self.archive.name}.partial")
        with tarfile.open(partial, "w:gz", compresslevel=6) as archive:
            for name in "summary.txt", "summary.json", *(part.name for part in self.parts):
                archive.add(self.folder / name, f"{TOP}/{name}")
        partial.replace(self.archive)


def read_archive(path: Path) -> tuple[str, str]:
    """An earlier run's summary, and all that the commands of its suite printed."""
    texts = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                texts[member.name] = file.read().decode(errors="replace")
    outputs = [texts[name] for name in texts if fnmatchcase(name, f"{TOP}/suite/*.out")]
    return texts.get(f"{TOP}/summary.txt", ""), "\n".join(outputs)
