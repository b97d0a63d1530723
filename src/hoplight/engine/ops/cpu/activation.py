"""Batch norm, ReLU, dropout and unit rows, each in one pass over memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from hoplight.engine.ops.cpu.loops import ONE, ZERO, parallel
from hoplight.engine.ops.memory import empty

BLOCK = 512  # rows to one partial column sum


@parallel
def _moments(x: Any, sums: Any) -> None:
    for block in prange(len(sums)):
        first, second = sums[block, 0], sums[block, 1]
        for i in range(block * BLOCK, min(len(x), (block + 1) * BLOCK)):
            for c in range(x.shape[1]):
                value = np.float64(x[i, c])
                first[c] += value
                second[c] += value * value


@parallel
def _masked_moments(grad: Any, out: Any, x: Any, sums: Any) -> None:
    for block in prange(len(sums)):
        first, second = sums[block, 0], sums[block, 1]
        for i in range(block * BLOCK, min(len(x), (block + 1) * BLOCK)):
            for c in range(x.shape[1]):
                value = np.float64(grad[i, c] * (out[i, c] > 0))
                first[c] += value
                second[c] += value * x[i, c]


def _column_sums(loop: Callable[..., None], *tensors: Tensor) -> Tensor:
    rows, columns = tensors[0].shape
    sums = torch.zeros(-(-rows // BLOCK), 2, columns, dtype=torch.float64)
    loop(*tensors, sums)
    return sums.sum(0)


def moments(x: Tensor) -> Tensor:
    return _column_sums(_moments, x)


def masked_moments(grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return _column_sums(_masked_moments, grad, out, x)


@parallel
def _scale_relu_mask(x: Any, scale: Any, shift: Any, keep: Any, out: Any) -> None:
    for i in prange(len(x)):
        kept = keep[np.int64(i) % len(keep)]
        for c in range(x.shape[1]):
            value = x[i, c] * scale[c] + shift[c]
            out[i, c] = ZERO if (value <= 0) | (kept[c] == 0) else value


def scale_relu_mask(x: Tensor, scale: Tensor, shift: Tensor, keep: Tensor | None) -> Tensor:
    keep = torch.ones(1, x.size(1), dtype=torch.uint8) if keep is None else keep
    _scale_relu_mask(x, scale, shift, keep, out := empty(x.shape, x.dtype))
    return out


@parallel
def _masked_affine(grad: Any, out: Any, x: Any, a: Any, b: Any, offset: Any, result: Any) -> None:
    for i in prange(len(x)):
        for c in range(x.shape[1]):
            result[i, c] = a[c] * grad[i, c] * (out[i, c] > 0) + b[c] * x[i, c] + offset[c]


def masked_affine(grad: Tensor, out: Tensor, x: Tensor, factors: Tensor) -> Tensor:
    _masked_affine(grad, out, x, *factors, result := empty(x.shape, x.dtype))
    return result


@parallel
def _unit_rows_backward(grad: Any, out: Any, length: Any, result: Any) -> None:
    for i in prange(len(out)):
        along, inverse = ZERO, ONE / length[i, 0]
        for c in range(out.shape[1]):
            along += grad[i, c] * out[i, c]
        for c in range(out.shape[1]):
            result[i, c] = (grad[i, c] - along * out[i, c]) * inverse


def unit_rows_backward(grad: Tensor, out: Tensor, length: Tensor) -> Tensor:
    _unit_rows_backward(grad, out, length, result := empty(grad.shape, grad.dtype))
    return result
