"""The machine that the bundle has come to: its libraries, and the environment of the programs."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
LOCKSTEP = ROOT / "build" / "lockstep"
TEXT = ROOT / "fixtures" / "data" / "text.txt"
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
# The interpreter that may have PyTorch and NVIDIA's wheels.
PYTHON = os.environ.get("LKS_PYTHON") or sys.executable
if "/" in PYTHON:
    PYTHON = str(Path(PYTHON).absolute())

NVIDIA_LIBRARIES = "libcudart.so", "libcublas.so", "libcublasLt.so", "libnccl.so"
# The port refuses to run under these, since they change cuBLAS's arithmetic.
ARITHMETIC_OVERRIDES = (
    "CUBLAS_EMULATE_DOUBLE_PRECISION",
    "CUBLAS_EMULATE_SINGLE_PRECISION",
    "NVIDIA_TF32_OVERRIDE",
)


def answer_of(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> str:
    """What a short command prints; nothing if it is missing or hangs."""
    try:
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=10, check=False
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def wheel_folders() -> list[Path]:
    """Where pip has put NVIDIA's libraries, such as nvidia/cu13/lib and nvidia/nccl/lib."""
    places = answer_of([PYTHON, "-c", "import sys; print(*sys.path[1:], sep='\\n')"]).splitlines()
    folders = (folder for place in places for folder in sorted(Path(place).glob("nvidia/*/lib")))
    return [
        folder
        for folder in folders
        if any(file.name.startswith(NVIDIA_LIBRARIES) for file in folder.iterdir())
    ]


def lockstep_environment() -> dict[str, str]:
    """Wheels come first, so that Lockstep and PyTorch multiply with one cuBLAS."""
    environment = {key: os.environ[key] for key in os.environ if key not in ARITHMETIC_OVERRIDES}
    users = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    folders = [ROOT / "build", ROOT / "lib", *wheel_folders(), *users]
    folders += [TOOLKIT / "lib64", TOOLKIT / "lib"]
    environment["LD_LIBRARY_PATH"] = ":".join(map(str, folders))
    return environment


def bundle_name() -> str:
    return (ROOT / "BUNDLE").read_text().strip()


def describe_gpu(environment: Mapping[str, str]) -> list[str]:
    """The GPUs, and the file that the loader picks for each of NVIDIA's libraries."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    lines = answer_of(query).splitlines() or ["nvidia-smi shows no GPU"]
    # The port loads NCCL only when it needs it.
    loaded = answer_of(
        ["ldd", ROOT / "build/ports/cuda.so"], {**environment, "LD_PRELOAD": "libnccl.so.2"}
    ).splitlines()
    for name in NVIDIA_LIBRARIES:
        found = (line.strip().partition(" (0x")[0] for line in loaded if f"\t{name}" in line)
        lines.append(next(found, f"{name} => not found"))
    return lines
