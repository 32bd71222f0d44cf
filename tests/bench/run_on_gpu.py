#!/usr/bin/env python3
"""The `run` of a GPU bundle, which unpacks the rest in a temporary folder. See `./run --help`."""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

if sys.version_info < (3, 10):  # noqa: UP036
    raise SystemExit("./run needs Python 3.10 or later")

with tempfile.TemporaryDirectory(prefix="lockstep-") as root:
    contents = Path(__file__).resolve().with_name("contents.tar.gz")
    if subprocess.run(["tar", "-xzf", contents, "-C", root], check=False).returncode != 0:
        raise SystemExit(f"./run cannot unpack {contents}: copy the bundle again")
    sys.path.insert(0, f"{root}/tests/bench")
    raise SystemExit(importlib.import_module("bundle.command").main())
