"""Recycles large CPU tensors, as torch does on a GPU. Fresh pages cost a quarter of a large step, even huge ones."""

import math
import weakref
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

SMALLEST = 2**24  # bytes; the C allocator reuses smaller blocks well
DTYPES = {torch.float32: np.float32, torch.float64: np.float64, torch.uint8: np.uint8}
_free: dict[int, list[np.ndarray]] = defaultdict(list)


def empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An uninitialised tensor whose memory comes back here when its last view is gone."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST:
        return torch.empty(*shape, dtype=dtype)
    power = size.bit_length()  # rounding up lets sampled steps share blocks; untouched pages cost nothing
    block = _free[power].pop() if _free[power] else torch.empty(2**power, dtype=torch.uint8).numpy()
    array = np.ndarray(shape, DTYPES[dtype], block)
    weakref.finalize(array, _free[power].append, block)
    return torch.from_numpy(array)


def release() -> None:
    _free.clear()
