"""Multi-head graph attention with no edges-by-features tensor, forward or backward.

Shapes: S sources, T targets, E entries, H heads, C channels a head.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import scatter, softmax

from hoplight.engine.ops.backend import at_least_float32
from hoplight.engine.ops.dropout import dropout
from hoplight.engine.ops.edges import costly, edge_dots
from hoplight.engine.ops.gradients import by_autograd
from hoplight.engine.ops.sparse import Sparsity, spmm


def attend(sparsity: Sparsity, x: Tensor, source: Tensor, target: Tensor, slope: float, p: float) -> Tensor:
    """out[i] = Σ_j dropout(softmax_j(leaky_relu(source[j] + target[i]))) x[j]; [S, H·C] -> [T, H·C]"""
    x, source, target = (at_least_float32(t).contiguous() for t in (x, source, target))
    return _Attention.apply(x, source, target, sparsity, slope, p)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, source: Tensor, target: Tensor, sparsity: Sparsity, slope: float, p: float
    ) -> Tensor:
        alpha = edge_softmax(sparsity, source, target, slope)
        weights = dropout(alpha, p)
        ctx.save_for_backward(x, source, target, alpha, weights)
        ctx.sparsity, ctx.slope = sparsity, slope
        return side_by_side(spmm_heads(sparsity, weights, by_head(x, source.size(1))))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, source, target, alpha, weights = ctx.saved_tensors
        sparsity, heads = ctx.sparsity, source.size(1)
        if torch.is_grad_enabled():  # The caller wants to differentiate this gradient.
            inputs = [tensor.view_as(tensor) for tensor in (x, source, target)]  # The scores may come from x.
            mask = (weights / alpha).nan_to_num()
            return *by_autograd(_edge_by_edge(sparsity, ctx.slope, mask, *inputs), inputs, grad), None, None, None
        grad = by_head(grad.contiguous(), heads)
        grad_x, grad_weights = spmm_heads_backward(sparsity, weights, by_head(x, heads), grad)
        grad_log = grad_weights.mul_(weights)  # The gradient by log(alpha). This also applies the dropout mask.
        grad_scores = edge_softmax_backward(sparsity, source, target, ctx.slope, alpha, grad_log)
        return side_by_side(grad_x), *grad_scores, None, None, None


def _edge_by_edge(sparsity: Sparsity, slope: float, mask: Tensor, x: Tensor, source: Tensor, target: Tensor) -> Tensor:
    row = sparsity.row()
    alpha = softmax(F.leaky_relu(_scores(sparsity, row, source, target), slope), row, num_nodes=len(target))
    messages = (alpha * mask).repeat_interleave(x.size(1) // source.size(1), dim=1) * x[sparsity.col]
    return scatter(messages, row, dim_size=len(target))


def by_head(x: Tensor, heads: int) -> Tensor:
    """[N, H·C] -> [N, H, C]"""
    return x.unflatten(1, (heads, -1))


def side_by_side(heads: Tensor) -> Tensor:
    """[N, H, C] -> [N, H·C], but not as a view: autograd and callers may then add to it in place."""
    return heads.resize_(heads.size(0), heads.size(1) * heads.size(2))


def _scores(sparsity: Sparsity, row: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return source.index_select(0, sparsity.col).add_(target.index_select(0, row))


def _sums(sparsity: Sparsity, per_entry: Tensor, by_column: bool = False) -> Tensor:
    """Sum [E, H] over each row or column, as a sparse product so that no atomics are needed."""
    if "sums" not in sparsity.plans:
        size, (columns, order) = len(sparsity.col), sparsity.transposed
        entries = torch.arange(size, device=order.device)
        sparsity.plans["sums"] = Sparsity(sparsity.ptr, entries, size), Sparsity(columns.ptr, order, size)
    return spmm(sparsity.plans["sums"][by_column], per_entry.new_ones(len(per_entry)), per_entry)


@costly
def edge_softmax(sparsity: Sparsity, source: Tensor, target: Tensor, slope: float) -> Tensor:
    """The attention of each entry, [E, H]."""
    row = sparsity.row()
    scores = F.leaky_relu_(_scores(sparsity, row, source, target), slope)
    peak = torch.zeros_like(target).scatter_reduce_(
        0, row[:, None].expand_as(scores), scores, "amax", include_self=False
    )
    alpha = scores.sub_(peak.index_select(0, row)).exp_()
    return alpha.div_(_sums(sparsity, alpha).index_select(0, row))


@costly
def edge_softmax_backward(
    sparsity: Sparsity, source: Tensor, target: Tensor, slope: float, alpha: Tensor, grad_log: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of the source and target scores. Overwrites `grad_log`."""
    row = sparsity.row()
    grad = grad_log.addcmul_(alpha, _sums(sparsity, grad_log).index_select(0, row), value=-1)
    grad = torch.where(_scores(sparsity, row, source, target) > 0, grad, grad * slope)
    return _sums(sparsity, grad, by_column=True), _sums(sparsity, grad)


@costly
def spmm_heads(sparsity: Sparsity, weights: Tensor, x: Tensor) -> Tensor:
    """One sparse product a head: [E, H] and [S, H, C] -> [T, H, C]."""
    return torch.stack([spmm(sparsity, w, x[:, h]) for h, w in enumerate(weights.T.contiguous())], dim=1)


@costly
def spmm_heads_backward(sparsity: Sparsity, weights: Tensor, x: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of x and of the weights."""
    transposed, order = sparsity.transposed
    return spmm_heads(transposed, weights.index_select(0, order), grad), edge_dots(sparsity, grad, x)
