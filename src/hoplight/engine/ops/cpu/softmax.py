"""Attention scores and their gradients."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from hoplight.engine.ops.cpu.loops import ONE, ZERO, parallel, shares_of
from hoplight.engine.ops.memory import empty
from hoplight.engine.ops.sparse import Sparsity


@parallel
def _shifted_scores(shares: Any, ptr: Any, col: Any, source: Any, target: Any, slope: Any, scores: Any) -> None:
    for share in prange(len(shares) - 1):
        for i in range(shares[share], shares[share + 1]):
            for h in range(target.shape[1]):
                own, peak = target[i, h], np.float32(-np.inf)
                for e in range(ptr[i], ptr[i + 1]):
                    score = source[col[e], h] + own
                    scores[e, h] = score = max(score, ZERO) + slope[0] * min(score, ZERO)
                    peak = max(peak, score)
                for e in range(ptr[i], ptr[i + 1]):
                    scores[e, h] -= peak


@parallel
def _normalise(shares: Any, ptr: Any, alpha: Any) -> None:
    for share in prange(len(shares) - 1):
        for i in range(shares[share], shares[share + 1]):
            for h in range(alpha.shape[1]):
                total = ZERO
                for e in range(ptr[i], ptr[i + 1]):
                    total += alpha[e, h]
                inverse = ONE / total
                for e in range(ptr[i], ptr[i + 1]):
                    alpha[e, h] *= inverse


def edge_softmax(sparsity: Sparsity, source: Tensor, target: Tensor, slope: float) -> Tensor:
    alpha, rows = empty((len(sparsity.col), source.size(1)), source.dtype), (shares_of(sparsity), sparsity.ptr)
    _shifted_scores(*rows, sparsity.col, source, target, source.new_full((1,), slope), alpha)
    _normalise(*rows, alpha.exp_())  # torch's exp is vectorised, Numba's is not
    return alpha


@parallel
def _score_gradients(
    shares: Any, ptr: Any, col: Any, source: Any, target: Any, slope: Any, alpha: Any, grad: Any, sums: Any
) -> None:
    for share in prange(len(shares) - 1):
        for i in range(shares[share], shares[share + 1]):
            for h in range(target.shape[1]):
                own, falling, total, result = target[i, h], slope[0], ZERO, ZERO
                for e in range(ptr[i], ptr[i + 1]):
                    total += grad[e, h]
                for e in range(ptr[i], ptr[i + 1]):
                    grad[e, h] = (grad[e, h] - alpha[e, h] * total) * (ONE if source[col[e], h] + own > 0 else falling)
                    result += grad[e, h]
                sums[i, h] = result


def edge_softmax_backward(
    sparsity: Sparsity, source: Tensor, target: Tensor, slope: float, alpha: Tensor, grad_log: Tensor
) -> tuple[Tensor, Tensor]:
    grad_target, (transposed, order) = empty(target.shape, target.dtype), sparsity.transposed
    scores = source, target, source.new_full((1,), slope)
    _score_gradients(shares_of(sparsity), sparsity.ptr, sparsity.col, *scores, alpha, grad_log, grad_target)
    return torch.embedding_bag(grad_log, order, transposed.ptr, False, 0, False, None, True)[0], grad_target


@parallel
def _less_peak(shares: Any, ptr: Any, scores: Any, out: Any) -> None:
    for share in prange(len(shares) - 1):
        for i in range(shares[share], shares[share + 1]):
            for h in range(scores.shape[1]):
                peak = np.float32(-np.inf)
                for e in range(ptr[i], ptr[i + 1]):
                    peak = max(peak, scores[e, h])
                for e in range(ptr[i], ptr[i + 1]):
                    out[e, h] = scores[e, h] - peak


def row_softmax(sparsity: Sparsity, scores: Tensor) -> Tensor:
    out, rows = empty(scores.shape, scores.dtype), (shares_of(sparsity), sparsity.ptr)
    _less_peak(*rows, scores, out)
    _normalise(*rows, out.exp_())
    return out


@parallel
def _row_softmax_backward(shares: Any, ptr: Any, out: Any, grad: Any, result: Any) -> None:
    for share in prange(len(shares) - 1):
        for i in range(shares[share], shares[share + 1]):
            for h in range(out.shape[1]):
                mean = ZERO
                for e in range(ptr[i], ptr[i + 1]):
                    mean += out[e, h] * grad[e, h]
                for e in range(ptr[i], ptr[i + 1]):
                    result[e, h] = out[e, h] * (grad[e, h] - mean)


def row_softmax_backward(sparsity: Sparsity, out: Tensor, grad: Tensor) -> Tensor:
    _row_softmax_backward(shares_of(sparsity), sparsity.ptr, out, grad, result := empty(out.shape, out.dtype))
    return result
