"""Scores from both ends of an edge, maxima, and messages with edge features."""

from typing import Any

import numba
import numpy as np
import torch
from numba import prange
from torch import Tensor

from hoplight.engine.ops.cpu.loops import ONE, ZERO, ahead, fetch, parallel, shares_of
from hoplight.engine.ops.memory import empty
from hoplight.engine.ops.sparse import Sparsity

BLOCKS = 16  # A sum over all rows has this many parts on any number of threads, so that it repeats exactly.


def _rows(sparsity: Sparsity) -> tuple[Tensor, Tensor, Tensor]:
    return shares_of(sparsity), sparsity.ptr, sparsity.col


@parallel
def _edge_dots(shares: Any, ptr: Any, col: Any, own: Any, other: Any, out: Any) -> None:
    for share in prange(len(shares) - 1):
        for i in range(shares[share], shares[share + 1]):
            for e in range(ptr[i], ptr[i + 1]):
                j, later = col[e], ahead(other, col, e, 6)
                for h in range(own.shape[1]):
                    fetch(later + h * other.strides[1], other.strides[1])
                    dot = ZERO
                    for c in range(own.shape[2]):
                        dot += own[i, h, c] * other[j, h, c]
                    out[e, h] = dot


def edge_dots(sparsity: Sparsity, own: Tensor, other: Tensor) -> Tensor:
    out = empty((len(sparsity.col), own.size(1)), own.dtype)
    _edge_dots(*_rows(sparsity), own, other, out)
    return out


@parallel
def _additive_scores(shares: Any, ptr: Any, col: Any, own: Any, other: Any, vector: Any, slope: Any, out: Any) -> None:
    for share in prange(len(shares) - 1):
        falling = slope[0]
        for i in range(shares[share], shares[share + 1]):
            for e in range(ptr[i], ptr[i + 1]):
                j, later = col[e], ahead(other, col, e, 6)
                for h in range(own.shape[1]):
                    fetch(later + h * other.strides[1], other.strides[1])
                    score = ZERO
                    for c in range(own.shape[2]):
                        both = own[i, h, c] + other[j, h, c]
                        score += vector[h, c] * (both if both > 0 else falling * both)
                    out[e, h] = score


def additive_scores(sparsity: Sparsity, own: Tensor, other: Tensor, vector: Tensor, slope: float) -> Tensor:
    out = empty((len(sparsity.col), own.size(1)), own.dtype)
    _additive_scores(*_rows(sparsity), own, other, vector, own.new_full((1,), slope), out)
    return out


@parallel
def _sloped_sums(shares: Any, ptr: Any, col: Any, weights: Any, own: Any, other: Any, slope: Any, out: Any) -> None:
    for share in prange(len(shares) - 1):
        for i in range(shares[share], shares[share + 1]):
            out[i] = 0
            for e in range(ptr[i], ptr[i + 1]):
                j, later = col[e], ahead(other, col, e, 6)
                for h in range(own.shape[1]):
                    fetch(later + h * other.strides[1], other.strides[1])
                    rising, falling = weights[e, h], slope[0] * weights[e, h]
                    for c in range(own.shape[2]):
                        out[i, h, c] += rising if own[i, h, c] + other[j, h, c] > 0 else falling


def sloped_sums(sparsity: Sparsity, weights: Tensor, own: Tensor, other: Tensor, slope: float) -> Tensor:
    out = empty(own.shape, own.dtype)
    _sloped_sums(*_rows(sparsity), weights, own, other, own.new_full((1,), slope), out)
    return out


@parallel
def _take_rows(values: Any, order: Any, out: Any) -> None:
    for k in prange(len(order)):
        fetch(ahead(values, order, k, 16), 1)
        for h in range(values.shape[1]):
            out[k, h] = values[order[k], h]


def take_rows(values: Tensor, order: Tensor) -> Tensor:
    """torch's own is slow on rows as short as these."""
    _take_rows(values, order, out := empty((len(order), values.size(1)), values.dtype))
    return out


@parallel
def _column_dots(first: Any, second: Any, sums: Any) -> None:
    for block in prange(BLOCKS):
        for i in range(len(first) * block // BLOCKS, len(first) * (block + 1) // BLOCKS):
            for c in range(first.shape[1]):
                sums[block, c] += first[i, c] * second[i, c]


def column_dots(first: Tensor, second: Tensor) -> Tensor:
    _column_dots(first.flatten(1), second.flatten(1), sums := torch.zeros(BLOCKS, first.shape[1:].numel()).double())
    return sums.sum(0).to(first.dtype).view(first.shape[1:])


@parallel
def _row_max(shares: Any, ptr: Any, col: Any, other: Any, out: Any) -> None:
    for share in prange(len(shares) - 1):
        for i in range(shares[share], shares[share + 1]):
            out[i] = -np.inf if ptr[i] < ptr[i + 1] else 0
            for e in range(ptr[i], ptr[i + 1]):
                j = col[e]
                fetch(ahead(other, col, e, 6), other.strides[0])
                for c in range(other.shape[1]):
                    value = other[j, c]
                    out[i, c] = value if (value > out[i, c]) | (value != value) else out[i, c]


def row_max(sparsity: Sparsity, other: Tensor) -> Tensor:
    _row_max(*_rows(sparsity), other, out := empty((sparsity.num_rows, other.size(1)), other.dtype))
    return out


@parallel
def _matching_sums(shares: Any, ptr: Any, col: Any, own: Any, other: Any, values: Any, out: Any) -> None:
    for share in prange(len(shares) - 1):
        for i in range(shares[share], shares[share + 1]):
            out[i] = 0
            for e in range(ptr[i], ptr[i + 1]):
                j = col[e]
                for c in range(own.shape[1]):
                    out[i, c] += values[j, c] * (ONE if own[i, c] == other[j, c] else ZERO)


def matching_sums(sparsity: Sparsity, own: Tensor, other: Tensor, values: Tensor) -> Tensor:
    _matching_sums(*_rows(sparsity), own, other, values, out := empty(own.shape, own.dtype))
    return out


@numba.njit(inline="always")
def _before_relu(x: Any, j: Any, features: Any, e: Any, weight: Any, bias: Any, message: Any) -> None:
    for c in range(len(message)):
        message[c] = x[j, c] + bias[c]
    for d in range(features.shape[1]):
        feature = features[e, d]
        if feature != 0:  # Bond features are one-hot, so most are.
            for c in range(len(message)):
                message[c] += feature * weight[d, c]


@parallel
def _relu_sum(ptr: Any, col: Any, counts: Any, features: Any, x: Any, weight: Any, bias: Any, out: Any) -> None:
    for block in prange(BLOCKS):
        message = np.empty(x.shape[1], x.dtype)
        for i in range(len(out) * block // BLOCKS, len(out) * (block + 1) // BLOCKS):
            for c in range(x.shape[1]):
                out[i, c] = 0
            for e in range(ptr[i], ptr[i + 1]):
                count = counts[e]
                if count != 0:
                    _before_relu(x, col[e], features, e, weight, bias, message)
                    for c in range(x.shape[1]):
                        out[i, c] += ZERO if message[c] <= 0 else count * message[c]


def relu_sum(sparsity: Sparsity, counts: Tensor, features: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    out = empty((sparsity.num_rows, x.size(1)), x.dtype)
    _relu_sum(sparsity.ptr, sparsity.col, counts, features, x, weight.T.contiguous(), bias, out)
    return out


@parallel
def _relu_sum_backward(
    ptr: Any, col: Any, counts: Any, features: Any, x: Any, weight: Any, bias: Any, grad: Any, grad_x: Any, parts: Any
) -> None:
    for block in prange(BLOCKS):
        message = np.empty(x.shape[1], x.dtype)
        for j in range(len(x) * block // BLOCKS, len(x) * (block + 1) // BLOCKS):
            for c in range(x.shape[1]):
                grad_x[j, c] = 0
            for e in range(ptr[j], ptr[j + 1]):
                count, i = counts[e], col[e]
                if count != 0:
                    _before_relu(x, j, features, e, weight, bias, message)
                    for c in range(x.shape[1]):
                        message[c] = grad[i, c] * (count if message[c] > 0 else ZERO)
                        grad_x[j, c] += message[c]
                    for d in range(features.shape[1]):
                        feature = features[e, d]
                        if feature != 0:
                            for c in range(x.shape[1]):
                                parts[block, d, c] += feature * message[c]


def relu_sum_backward(
    by_source: Sparsity, counts: Tensor, features: Tensor, x: Tensor, weight: Tensor, bias: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    grad_x, parts = empty(x.shape, x.dtype), weight.new_zeros(BLOCKS, *weight.T.shape)
    entries = by_source.ptr, by_source.col, counts, features
    _relu_sum_backward(*entries, x, weight.T.contiguous(), bias, grad, grad_x, parts)
    return grad_x, parts.sum(0).T
