"""Sparse products, with one weight an entry or one a head."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import prange
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic
from torch import Tensor

from hoplight.engine.ops.backend import at_least_float32
from hoplight.engine.ops.cpu.loops import ZERO, parallel, shares_of
from hoplight.engine.ops.memory import empty
from hoplight.engine.ops.sparse import Sparsity, bag_product

SLAB = 2**20  # elements: a few MB, which stay in the cache


def spmm(sparsity: Sparsity, values: Tensor, x: Tensor) -> Tensor:
    """A slab of rows at a time, because `embedding_bag` cannot write into recycled memory."""
    x, step = at_least_float32(x).contiguous(), max(1, SLAB // x.size(1))
    out = empty((sparsity.num_rows, x.size(1)), x.dtype)
    for start in range(0, len(out), step):
        ptr = sparsity.ptr[start : start + step + 1]
        entries = slice(int(ptr[0]), int(ptr[-1]))
        out[start : start + step] = bag_product(ptr - ptr[0], sparsity.col[entries], values[entries], x)
    return out


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], pointer), flag(0), flag(3), flag(1)])  # read, keep, data

    return numba.void(numba.int64), emit


@numba.njit(inline="always")
def _ahead(x: Any, index: Any, position: int, by: int) -> Any:
    """The address of the row that is needed a few entries on."""
    later = index[min(np.int64(position) + by, len(index) - 1)]
    return np.int64(x.ctypes.data) + np.int64(later) * x.strides[0]


@numba.njit(inline="always")
def _fetch(address: int, size: int) -> None:
    """These loops mostly wait for memory. Asking for it a head at a time lets the arithmetic go on meanwhile."""
    for offset in range(0, size, 64):
        _prefetch(address + offset)  # type: ignore[call-arg]


@parallel
def _spmm_heads(shares: Any, ptr: Any, col: Any, weights: Any, x: Any, out: Any) -> None:
    for share in prange(len(shares) - 1):
        for i in range(shares[share], shares[share + 1]):
            out[i] = 0
            for e in range(ptr[i], ptr[i + 1]):
                j, later = col[e], _ahead(x, col, e, 6)
                for h in range(x.shape[1]):
                    _fetch(later + h * x.strides[1], x.strides[1])
                    weight = weights[e, h]
                    for c in range(x.shape[2]):
                        out[i, h, c] += weight * x[j, h, c]


def spmm_heads(sparsity: Sparsity, weights: Tensor, x: Tensor) -> Tensor:
    out = empty((sparsity.num_rows, *x.shape[1:]), x.dtype)
    _spmm_heads(shares_of(sparsity), sparsity.ptr, sparsity.col, weights, x, out)
    return out


@parallel
def _spmm_heads_backward(
    shares: Any, ptr: Any, row: Any, order: Any, weights: Any, x: Any, grad: Any, grad_x: Any, dots: Any
) -> None:
    for share in prange(len(shares) - 1):
        for j in range(shares[share], shares[share + 1]):  # by source, so one read of grad[i] serves both results
            grad_x[j] = 0
            for k in range(ptr[j], ptr[j + 1]):
                i, e, later = row[k], order[k], _ahead(grad, row, k, 6)
                _fetch(_ahead(weights, order, k, 12), 1)
                _fetch(_ahead(dots, order, k, 12), 1)
                for h in range(x.shape[1]):
                    _fetch(later + h * x.strides[1], x.strides[1])
                    weight, dot = weights[e, h], ZERO
                    for c in range(x.shape[2]):
                        grad_x[j, h, c] += weight * grad[i, h, c]
                        dot += x[j, h, c] * grad[i, h, c]
                    dots[e, h] = dot


def spmm_heads_backward(sparsity: Sparsity, weights: Tensor, x: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    (transposed, order), results = sparsity.transposed, (empty(x.shape, x.dtype), empty(weights.shape, weights.dtype))
    _spmm_heads_backward(shares_of(transposed), transposed.ptr, transposed.col, order, weights, x, grad, *results)
    return results
