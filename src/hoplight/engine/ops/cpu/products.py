"""Sparse products, with one weight an entry or one a head."""

from typing import Any

from numba import prange
from torch import Tensor

from hoplight.engine.ops.backend import at_least_float32
from hoplight.engine.ops.cpu.loops import ZERO, ahead, fetch, parallel, shares_of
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


@parallel
def _spmm_heads(shares: Any, ptr: Any, col: Any, weights: Any, x: Any, out: Any) -> None:
    for share in prange(len(shares) - 1):
        for i in range(shares[share], shares[share + 1]):
            out[i] = 0
            for e in range(ptr[i], ptr[i + 1]):
                j, later = col[e], ahead(x, col, e, 6)
                for h in range(x.shape[1]):
                    fetch(later + h * x.strides[1], x.strides[1])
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
                i, e, later = row[k], order[k], ahead(grad, row, k, 6)
                fetch(ahead(weights, order, k, 12), 1)
                fetch(ahead(dots, order, k, 12), 1)
                for h in range(x.shape[1]):
                    fetch(later + h * x.strides[1], x.strides[1])
                    weight, dot = weights[e, h], ZERO
                    for c in range(x.shape[2]):
                        grad_x[j, h, c] += weight * grad[i, h, c]
                        dot += x[j, h, c] * grad[i, h, c]
                    dots[e, h] = dot


def spmm_heads_backward(sparsity: Sparsity, weights: Tensor, x: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    (transposed, order), results = sparsity.transposed, (empty(x.shape, x.dtype), empty(weights.shape, weights.dtype))
    _spmm_heads_backward(shares_of(transposed), transposed.ptr, transposed.col, order, weights, x, grad, *results)
    return results
