"""Kernels on pairs of rows, as torch defines them. `pairs` is [2, pairs]."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from hoplight.engine.ops.backend import kernel
from hoplight.engine.ops.sparse import Sparsity, offsets, select_rows

costly = partial(kernel, cost=8)


def pair_product(first: Tensor, second: Tensor, pairs: Tensor) -> Tensor:
    """first[pairs[0]] * second[pairs[1]], without keeping either factor for the backward pass."""
    return _PairProduct.apply(first.contiguous(), second.contiguous(), pairs.contiguous())


class _PairProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, pairs: Tensor) -> Tensor:
        ctx.save_for_backward(first, second, pairs)
        return gathered_product(pairs, first, second)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first, second, pairs = ctx.saved_tensors
        scatter: Any = scattered_product.__wrapped__ if torch.is_grad_enabled() else scattered_product  # type: ignore[attr-defined]
        grad = grad.contiguous()
        return scatter(pairs, grad, second, len(first)), scatter(pairs.flip(0), grad, first, len(second)), None


@kernel
def gathered_product(pairs: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return first.index_select(0, pairs[0]).mul_(second.index_select(0, pairs[1]))


@kernel
def scattered_product(pairs: Tensor, grad: Tensor, other: Tensor, rows: int) -> Tensor:
    """out[pairs[0]] += grad * other[pairs[1]]"""
    return grad.new_zeros(rows, grad.size(1)).index_add_(0, pairs[0], grad * other.index_select(0, pairs[1]))


@costly
def crossed_dots(pairs: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """[pairs, 3]: x_u · x_v, the mean of x_u · y_v and y_u · x_v, and y_u · y_v."""
    found = []
    for chunk in pairs.split(max(1, 2**17 // x.size(1)), dim=1):  # So many rows stay in the cache.
        (x_u, x_v), (y_u, y_v) = x[chunk], y[chunk]
        found.append(torch.stack([x_u * x_v, (x_u * y_v + y_u * x_v) / 2, y_u * y_v], dim=1).sum(2))
    return torch.cat(found)


@costly
def shared_columns(pairs: Tensor, sparsity: Sparsity) -> tuple[Tensor, Tensor]:
    """The `ptr` and `col` of a matrix that lists what both rows of each pair hold. Every row must be ascending."""
    sizes = sparsity.ptr.diff()[pairs]
    shorter, longer = torch.where(sizes[0] > sizes[1], pairs.flip(0), pairs)  # Then hubs are cheap.
    _, pair, entry = select_rows(sparsity.ptr, shorter)
    col, keys = sparsity.col[entry], sparsity.row() * sparsity.num_cols + sparsity.col
    shared = torch.isin(longer[pair] * sparsity.num_cols + col, keys)
    return offsets(pair[shared].bincount(minlength=pairs.size(1))), col[shared]
