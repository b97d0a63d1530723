"""Batch norm that can span ranks, and its fusion with ReLU and dropout on large tensors."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hoplight.engine.ops import backend
from hoplight.engine.ops.activation import masked_affine, masked_moments, moments, scale_relu_mask
from hoplight.engine.ops.backend import at_least_float32
from hoplight.engine.ops.dropout import Dropout, draw_mask
from hoplight.engine.ops.gradients import by_autograd, has_hooks
from hoplight.engine.ranks import sum_over_ranks


class BatchNorm(nn.BatchNorm1d):
    """`nn.BatchNorm1d` that also takes a batch of one row, or one whose rows lie on several ranks."""

    spans_ranks = False  # Like `training`, the training loop switches this on and off.

    def forward(self, x: Tensor) -> Tensor:
        if self.training and self.spans_ranks:
            rows = x.movedim(1, -1).flatten(0, -2)
            out = self.by_formula(rows, update=True)
            return out.view(x.movedim(1, -1).shape).movedim(-1, 1)
        if self.training and self.track_running_stats and x.numel() == self.num_features:
            # One row has no variance, so the running statistics stand in.
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        if torch.compiler.is_exporting() and self.track_running_stats and x.dim() == 2:
            # torch's own asks whether x is empty, which an export cannot know after pooling.
            mean, variance = self.running_statistics()
            out = (x - mean.to(x.dtype)) * (variance + self.eps).rsqrt().to(x.dtype)
            return out * self.weight + self.bias if self.affine else out
        return super().forward(x)

    def by_formula(self, x: Tensor, update: bool) -> Tensor:
        exact = x.double()
        mean, variance, _ = self.statistics(torch.stack([exact.sum(0), exact.square().sum(0)]), len(x), update)
        out = ((exact - mean) * (variance + self.eps).rsqrt()).to(x.dtype)
        return out * self.weight + self.bias if self.affine else out

    def statistics(self, sums: Tensor, rows: int, update: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and variance, from the column sums of x and x², and one row's share in them.

        With a single row the running statistics stand in, and its share is 0. No branch tests that, as it would
        wait for a GPU.
        """
        sums = self.over_batch(F.pad(sums, (0, 1), value=rows))
        count = sums[0, -1].detach()
        share = 1 / count.clamp(min=1)
        mean, square = sums[:, :-1] * share
        variance = (square - mean * mean).clamp(min=0)
        if not self.track_running_stats:
            return mean, variance, share
        has_variance, running = count > 1, self.running_statistics()
        mean, variance = mean.where(has_variance, running[0]), variance.where(has_variance, running[1])
        if update:
            unbiased = variance * (count / (count - 1)).where(has_variance, 1)
            self._update(mean.detach(), unbiased.detach(), has_variance)
        return mean, variance, share.where(has_variance, 0)

    def running_statistics(self: Any) -> tuple[Tensor, Tensor]:
        return self.running_mean.double(), self.running_var.double()

    def over_batch(self, sums: Tensor) -> Tensor:
        return sum_over_ranks(sums) if self.spans_ranks else sums

    def _update(self: Any, mean: Tensor, variance: Tensor, counts: Tensor) -> None:
        self.num_batches_tracked += counts
        seen = self.num_batches_tracked.clamp(min=1).to(self.running_mean) if self.momentum is None else None
        share = self.momentum if seen is None else 1 / seen
        self.running_mean.lerp_(mean.to(self.running_mean), share)
        self.running_var.lerp_(variance.to(self.running_var), share)


def adopt_batch_norms(model: nn.Module) -> list[BatchNorm]:
    """Turn each `nn.BatchNorm1d` in the model into ours, which has the same state and settings, and list them."""
    for module in model.modules():
        if type(module) is nn.BatchNorm1d:
            module.__class__ = BatchNorm
    return [module for module in model.modules() if isinstance(module, BatchNorm)]


def should_fuse(x: Tensor, norm: nn.Module, activation: nn.Module, dropout: nn.Module) -> bool:
    """Whether `norm_relu_dropout` is quicker than these modules and computes the same."""
    if torch.compiler.is_compiling():  # The compiler fuses them itself.
        return False
    gain = 1 if x.requires_grad else 1 / 16  # Evaluation gains little, so it takes a larger tensor to repay Numba.
    # Ranks must all take one path, whatever the size of their share, or their collectives would not match.
    worthwhile = backend.choose([x], gain) == "cpu" or isinstance(norm, BatchNorm) and norm.spans_ranks
    if not worthwhile or has_hooks(activation) or has_hooks(dropout):
        return False
    return type(activation) is nn.ReLU and type(dropout) is Dropout and dropout.p < 1


def norm_relu_dropout(x: Tensor, norm: nn.Module, dropout: Any) -> Tensor:
    """`dropout(relu(norm(x)))` in few passes over memory."""
    p = dropout.p if dropout.training else 0.0
    if type(norm) is BatchNorm and norm.affine and norm.track_running_stats and not has_hooks(norm):
        return _Fused.apply(at_least_float32(x).contiguous(), norm.weight, norm.bias, norm, p).to(x.dtype)
    return _Fused.apply(at_least_float32(norm(x)).contiguous(), None, None, None, p).to(x.dtype)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gamma: Any, beta: Any, norm: BatchNorm | None, p: float) -> Tensor:
        keep, gain = draw_mask(x, p) if p else (None, 1.0)
        scale, shift = x.new_ones(x.size(1)), x.new_zeros(x.size(1))
        if norm is not None:
            if norm.training:
                ctx.mean, variance, ctx.share = norm.statistics(moments(x), len(x), update=True)
            else:
                ctx.mean, variance, ctx.share = *norm.running_statistics(), None
            ctx.inverse_std = (variance + norm.eps).rsqrt()
            scale = gamma * ctx.inverse_std
            shift = beta - ctx.mean * scale
        out = scale_relu_mask(x, (scale * gain).to(x), (shift * gain).to(x), keep)
        ctx.save_for_backward(out if norm is None else x, out, gamma, beta)  # `out > 0` is both masks at once.
        ctx.norm, ctx.scale, ctx.gain = norm, scale, gain
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, out, gamma, beta = ctx.saved_tensors
        if torch.is_grad_enabled():  # The caller wants to differentiate this gradient.
            grad = grad * (out > 0) * ctx.gain
            if ctx.norm is None:
                return grad, None, None, None, None
            if ctx.share is not None:
                normed = ctx.norm.by_formula(x, update=False)
            else:
                normed = ((x - ctx.mean) * ctx.inverse_std).to(x) * gamma + beta
            return *by_autograd(normed, [x, gamma, beta], grad), None, None

        grad = grad.contiguous()
        slope = offset = torch.zeros_like(ctx.scale)
        grad_gamma = grad_beta = None
        if ctx.norm is not None:
            grad_beta, with_x = masked_moments(grad, out, x) * ctx.gain
            grad_gamma = (with_x - ctx.mean * grad_beta) * ctx.inverse_std
            if ctx.share is not None:  # The batch's statistics depend on x too.
                mean_beta, mean_gamma = ctx.norm.over_batch(torch.stack([grad_beta, grad_gamma])) * ctx.share
                slope = -ctx.scale * ctx.inverse_std * mean_gamma
                offset = -ctx.scale * mean_beta - slope * ctx.mean
        grad_x = masked_affine(grad, out, x, torch.stack([ctx.scale * ctx.gain, slope, offset]).to(x))
        return grad_x, grad_gamma, grad_beta, None, None
