"""A PyTorch backend with a wrong kernel and a wrong collective, for the port to find.

./run pytorch EXPORT RESULTS --import wrong_backend --backend tailless
"""

import warnings
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed


def rough_silu(x: Tensor) -> Tensor:
    """Its sigmoid has only half precision."""
    return x * x.sigmoid().half().to(x.dtype)


class Tailless(distributed.ProcessGroup):  # type: ignore[misc]
    """Gloo, but an all-reduce leaves out the last element of an odd count."""

    def __init__(self, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self.gloo = distributed.ProcessGroupGloo(store, rank, size, timeout)

    def allreduce(self, tensors: list[Tensor], *args: Any, **kwargs: Any) -> Any:
        return self.gloo.allreduce([t[: len(t) // 2 * 2] for t in tensors], *args, **kwargs)


distributed.Backend.register_backend("tailless", Tailless, devices=["cpu"])
with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # of replacing kernels
    KERNELS = torch.library.Library("aten", "IMPL")
    KERNELS.impl("silu", rough_silu, "CPU")
