"""Products and intersections of pairs of rows."""

from typing import Any

import numba
import numpy as np
import torch
from numba import prange
from torch import Tensor

from hoplight.engine.ops.cpu.loops import ZERO, ahead, fetch, parallel
from hoplight.engine.ops.memory import empty
from hoplight.engine.ops.sparse import Sparsity, offsets


@parallel
def _gathered_product(u: Any, v: Any, first: Any, second: Any, out: Any) -> None:
    for p in prange(len(u)):
        fetch(ahead(first, u, p, 8), first.strides[0])
        fetch(ahead(second, v, p, 8), second.strides[0])
        i, j = u[p], v[p]
        for c in range(out.shape[1]):
            out[p, c] = first[i, c] * second[j, c]


def gathered_product(pairs: Tensor, first: Tensor, second: Tensor) -> Tensor:
    _gathered_product(*pairs.contiguous(), first, second, out := empty((pairs.size(1), first.size(1)), first.dtype))
    return out


@parallel
def _scattered_product(shares: Any, u: Any, v: Any, grad: Any, other: Any, out: Any) -> None:
    for share in prange(len(shares) - 1):  # Each thread reads every pair, and takes those whose row it owns.
        low, high = shares[share], shares[share + 1]
        out[low:high] = 0
        for p in range(len(u)):
            if low <= u[min(p + 8, len(u) - 1)] < high:
                fetch(ahead(out, u, p, 8), out.strides[0])
                fetch(ahead(other, v, p, 8), other.strides[0])
            i, j = u[p], v[p]
            if low <= i < high:
                for c in range(out.shape[1]):
                    out[i, c] += grad[p, c] * other[j, c]


def scattered_product(pairs: Tensor, grad: Tensor, other: Tensor, rows: int) -> Tensor:
    threads, out = torch.get_num_threads(), empty((rows, grad.size(1)), grad.dtype)
    _scattered_product(torch.arange(threads + 1) * rows // threads, *pairs.contiguous(), grad, other, out)
    return out


@parallel
def _crossed_dots(u: Any, v: Any, x: Any, y: Any, out: Any) -> None:
    for p in prange(len(u)):
        for ends in u, v:
            fetch(ahead(x, ends, p, 4), min(512, x.strides[0]))
            fetch(ahead(y, ends, p, 4), min(512, y.strides[0]))
        i, j, own, crossed, around = u[p], v[p], ZERO, ZERO, ZERO
        for c in range(x.shape[1]):
            own += x[i, c] * x[j, c]
            crossed += x[i, c] * y[j, c] + y[i, c] * x[j, c]
            around += y[i, c] * y[j, c]
        out[p, 0], out[p, 1], out[p, 2] = own, crossed / 2, around


def crossed_dots(pairs: Tensor, x: Tensor, y: Tensor) -> Tensor:
    _crossed_dots(*pairs.contiguous(), x.contiguous(), y.contiguous(), out := x.new_empty(pairs.size(1), 3))
    return out


@numba.njit(inline="always")
def _intersect(ptr: Any, col: Any, u: Any, v: Any, out: Any, at: int) -> int:
    """Counts the shared columns and, if `at` is a place in `out`, writes them from there on."""
    a, a_end, b, b_end = (
        np.int64(ptr[u]),
        np.int64(ptr[u + np.uint64(1)]),
        np.int64(ptr[v]),
        np.int64(ptr[v + np.uint64(1)]),
    )
    if a_end - a > b_end - b:
        a, a_end, b, b_end = b, b_end, a, a_end
    count = 0
    for entry in range(a, a_end):
        wanted, size = col[entry], b_end - b
        while size > 1:  # This is a binary search without branches, in the longer row.
            half = size // 2
            b += half if col[np.uint64(b + half)] <= wanted else 0
            size -= half
        if col[b] == wanted:
            if at >= 0:
                out[at + count] = wanted
            count += 1
    return count


@parallel
def _count_shared(u: Any, v: Any, ptr: Any, col: Any, counts: Any) -> None:
    for p in prange(len(u)):
        counts[p] = _intersect(ptr, col, u[p], v[p], counts, -1)


@parallel
def _list_shared(u: Any, v: Any, ptr: Any, col: Any, starts: Any, out: Any) -> None:
    for p in prange(len(u)):
        if starts[p] < starts[p + 1]:
            _intersect(ptr, col, u[p], v[p], out, int(np.int64(starts[p])))


def shared_columns(pairs: Tensor, sparsity: Sparsity) -> tuple[Tensor, Tensor]:
    inputs = *pairs.contiguous(), sparsity.ptr, sparsity.col
    _count_shared(*inputs, counts := pairs.new_empty(pairs.size(1)))
    starts = offsets(counts)
    _list_shared(*inputs, starts, out := pairs.new_empty(int(starts[-1])))
    return starts, out
