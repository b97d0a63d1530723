"""The kernels behind `FusedEdges`, in torch. They gather a bounded number of rows at a time.

A sparsity's rows are called own and its columns other, because a backward pass swaps sources and targets.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hoplight.engine.ops.backend import kernel
from hoplight.engine.ops.sparse import Sparsity

CHUNK = 2**22  # elements gathered at once
costly = partial(kernel, cost=256)  # many small operations: Numba repays its loading on a batch of molecules


def _chunks(sparsity: Sparsity, like: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Some entries at a time, with their rows and columns."""
    row, step = sparsity.row(), max(1, CHUNK // like.shape[1:].numel())
    for start in range(0, max(1, len(row)), step):
        entries = slice(start, start + step)
        yield entries, row[entries], sparsity.col[entries]


def _row_sums(sparsity: Sparsity, like: Tensor, message: Callable[[slice, Tensor, Tensor], Tensor]) -> Tensor:
    out = like.new_zeros(sparsity.num_rows, *like.shape[1:])
    for entries, row, col in _chunks(sparsity, like):
        out.index_add_(0, row, message(entries, row, col).to(out.dtype))
    return out


@costly
def edge_dots(sparsity: Sparsity, own: Tensor, other: Tensor) -> Tensor:
    return torch.cat([own[row].mul_(other[col]).sum(-1) for _, row, col in _chunks(sparsity, own)])


@costly
def additive_scores(sparsity: Sparsity, own: Tensor, other: Tensor, vector: Tensor, slope: float) -> Tensor:
    sums = (own[row].add_(other[col]) for _, row, col in _chunks(sparsity, own))
    return torch.cat([F.leaky_relu_(part, slope).mul_(vector).sum(-1) for part in sums])


@costly
def sloped_sums(sparsity: Sparsity, weights: Tensor, own: Tensor, other: Tensor, slope: float) -> Tensor:
    """Over each row's entries: the weight times LeakyReLU's slope at own + other."""

    def message(entries: slice, row: Tensor, col: Tensor) -> Tensor:
        weight = weights[entries, :, None]
        return torch.where(own[row] + other[col] > 0, weight, slope * weight)

    return _row_sums(sparsity, own, message)


@kernel
def take_rows(values: Tensor, order: Tensor) -> Tensor:
    return values.index_select(0, order)


@kernel
def column_dots(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(0)


@costly
def row_softmax(sparsity: Sparsity, scores: Tensor) -> Tensor:
    row, by_row = sparsity.row(), scores.new_zeros(sparsity.num_rows, scores.size(1))
    peak = by_row.scatter_reduce(0, row[:, None].expand_as(scores), scores, "amax", include_self=False)
    out = (scores - peak[row]).exp_()
    return out.div_(by_row.index_add_(0, row, out)[row])


@costly
def row_softmax_backward(sparsity: Sparsity, out: Tensor, grad: Tensor) -> Tensor:
    row, weighted = sparsity.row(), out * grad
    return weighted - out * out.new_zeros(sparsity.num_rows, out.size(1)).index_add_(0, row, weighted)[row]


@costly
def row_max(sparsity: Sparsity, other: Tensor) -> Tensor:
    out = other.new_full((sparsity.num_rows, other.size(1)), -torch.inf)
    for _, row, col in _chunks(sparsity, other):
        out.scatter_reduce_(0, row[:, None].expand(-1, other.size(1)), other[col], "amax")
    return out.masked_fill_(out == -torch.inf, 0)


@costly
def matching_sums(sparsity: Sparsity, own: Tensor, other: Tensor, values: Tensor) -> Tensor:
    """Over each row's entries: the column's `values` wherever own equals other."""
    return _row_sums(sparsity, own, lambda _, row, col: values[col].where(own[row] == other[col], 0))


@costly
def relu_sum(sparsity: Sparsity, counts: Tensor, features: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    def message(entries: slice, _: Tensor, col: Tensor) -> Tensor:
        return counts[entries, None] * (x[col] + F.linear(features[entries], weight, bias)).relu()

    with torch.autocast(x.device.type, enabled=False):  # The backward pass must find the same signs.
        return _row_sums(sparsity, x, message)


@costly
def relu_sum_backward(
    by_source: Sparsity, counts: Tensor, features: Tensor, x: Tensor, weight: Tensor, bias: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of x and of the weight."""
    grad_weight = torch.zeros_like(weight)

    def message(entries: slice, source: Tensor, target: Tensor) -> Tensor:
        is_on = x[source] + F.linear(features[entries], weight, bias) > 0
        passed = (counts[entries, None] * grad[target]).where(is_on, 0)
        grad_weight.addmm_(passed.T, features[entries])
        return passed

    return _row_sums(by_source, x, message), grad_weight
