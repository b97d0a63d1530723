"""Compiles loops, shares them out among threads, and lets them ask for memory ahead of time."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic
from torch import Tensor

from hoplight.engine.ops.sparse import Sparsity

ZERO, ONE = np.float32(0), np.float32(1)  # a plain 0.0 would widen float32 arithmetic


def parallel(loop: Callable[..., None]) -> Callable[..., None]:
    """Compile a loop over arrays, to be called with tensors on as many threads as torch uses."""
    # Reordering sums lets them vectorise; full fastmath would also hide NaNs.
    compiled = numba.njit(loop, parallel=True, fastmath={"reassoc", "contract"}, error_model="numpy")
    with suppress(RuntimeError):  # with no folder to write to, it compiles each time
        compiled.enable_caching()

    def call(*tensors: Tensor) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        arrays = (tensor.detach().numpy() for tensor in tensors)
        # Numba checks every signed index for being negative, which doubles the time of a short loop.
        compiled(*(array.view(np.uint64) if array.dtype == np.int64 else array for array in arrays))
        torch.set_num_threads(threads)  # the two share one OpenMP pool

    return call


def shares_of(sparsity: Sparsity) -> Tensor:
    """Where to cut the rows so that each thread gets as many entries. Equal numbers of rows can be far from that."""
    if (key := f"shares of {(threads := torch.get_num_threads())}") not in sparsity.plans:
        work = sparsity.ptr + torch.arange(len(sparsity.ptr))
        sparsity.plans[key] = torch.searchsorted(work, torch.arange(threads + 1) * work[-1] // threads)
    return sparsity.plans[key]


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], pointer), flag(0), flag(3), flag(1)])  # read, keep, data

    return numba.void(numba.int64), emit


@numba.njit(inline="always")
def ahead(x: Any, index: Any, position: int, by: int) -> Any:
    """The address of the row that is needed a few entries on."""
    later = index[min(np.int64(position) + by, len(index) - 1)]
    return np.int64(x.ctypes.data) + np.int64(later) * x.strides[0]


@numba.njit(inline="always")
def fetch(address: int, size: int) -> None:
    """These loops mostly wait for memory. Asking for it a head at a time lets the arithmetic go on meanwhile."""
    for offset in range(0, size, 64):
        _prefetch(address + offset)  # type: ignore[call-arg]
