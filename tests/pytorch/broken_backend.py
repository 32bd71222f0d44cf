"""A PyTorch backend with kernels that never give a result, for the port to outlive."""

import os
import signal
import warnings
from typing import Any

import torch


def crash(*operands: Any) -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def hang(*operands: Any) -> None:
    signal.pause()


def refuse(*operands: Any) -> None:
    raise NotImplementedError("this chip has no triu")


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # of replacing kernels
    KERNELS = torch.library.Library("aten", "IMPL")
    KERNELS.impl("triu", refuse, "CPU")
    KERNELS.impl("frexp.Tensor", crash, "CPU")
    KERNELS.impl("lerp_.Scalar", hang, "CPU")
