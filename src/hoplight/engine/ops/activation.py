"""What stands between two layers, in few passes over memory: batch norm, ReLU and dropout."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hoplight.engine.ops import backend
from hoplight.engine.ops.backend import at_least_float32, kernel
from hoplight.engine.ops.dropout import draw_mask, dropout

Total = Callable[[Tensor], Tensor]  # sums a tensor over everyone who holds rows of x


def activate(x: Tensor, norm: nn.BatchNorm1d | None, p: float, total: Total | None = None) -> Tensor:
    """dropout(relu(norm(x)), p). With `total`, the batch statistics span every holder's rows."""
    shared = total is not None and norm is not None and norm.training
    if not shared and backend.choose([x], 1 if x.requires_grad else 1 / 16) != "cpu":  # evaluation gains little
        if norm is not None:
            fresh = norm.training and len(x) > 1  # one row has no variance: use the running one
            x = F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, fresh, eps=norm.eps)
        return dropout(x, p).relu_() if p else x.relu()
    gamma, beta = (None, None) if norm is None else (norm.weight, norm.bias)
    return _Activate.apply(at_least_float32(x).contiguous(), gamma, beta, norm, p, total or (lambda t: t)).to(x.dtype)


def _statistics(x: Tensor, norm: Any, total: Total) -> tuple[Tensor, Tensor, int]:
    """The mean and variance to use, and how many rows they came from (0: the running ones)."""
    if norm.training:
        sums = total(F.pad(moments(x), (0, 1), value=len(x)))
        if (count := int(sums[0, -1])) > 1:
            mean, square = sums[:, :-1] / count
            variance = (square - mean * mean).clamp_(min=0)
            norm.running_mean.lerp_(mean.to(norm.running_mean), norm.momentum)
            norm.running_var.lerp_((variance * count / (count - 1)).to(norm.running_var), norm.momentum)
            return mean, variance, count
    return norm.running_mean.double(), norm.running_var.double(), 0


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gamma: Any, beta: Any, norm: Any, p: float, total: Total) -> Tensor:
        keep, gain = draw_mask(x, p) if p else (None, 1.0)
        scale, shift, ctx.norm = x.new_ones(x.size(1)), x.new_zeros(x.size(1)), None
        if norm is not None:
            mean, variance, count = _statistics(x, norm, total)
            inverse = (variance + norm.eps).rsqrt()
            scale, ctx.norm = gamma * inverse, (mean, inverse, count, total)
            shift = beta - mean * scale
        out = scale_relu_mask(x, (scale * gain).to(x), (shift * gain).to(x), keep)
        ctx.save_for_backward(x if norm is not None else out, out)  # out > 0 is both masks at once
        ctx.scale, ctx.gain = scale, gain
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, out), grad = ctx.saved_tensors, grad.contiguous()
        slope = offset = torch.zeros_like(ctx.scale)
        grad_gamma = grad_beta = None
        if ctx.norm is not None:
            mean, inverse, count, total = ctx.norm
            grad_beta, with_x = masked_moments(grad, out, x) * ctx.gain
            grad_gamma = (with_x - mean * grad_beta) * inverse
            if count:  # the statistics depend on x too
                all_beta, all_gamma = total(torch.stack([grad_beta, grad_gamma])) / count
                slope = -ctx.scale * inverse * all_gamma
                offset = -ctx.scale * all_beta - slope * mean
        grad_x = masked_affine(grad, out, x, torch.stack([ctx.scale * ctx.gain, slope, offset]).to(x))
        return grad_x, grad_gamma, grad_beta, None, None, None


@kernel
def moments(x: Tensor) -> Tensor:
    """Column sums of x and x², in float64: [2, C]."""
    x = x.double()
    return torch.stack([x.sum(0), x.square().sum(0)])


@kernel
def scale_relu_mask(x: Tensor, scale: Tensor, shift: Tensor, keep: Tensor | None) -> Tensor:
    out = torch.addcmul(shift, x, scale).relu_()
    return out if keep is None else out.mul_(keep)


@kernel
def masked_moments(grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    """Column sums of g and g·x, in float64, where g is `grad` wherever out > 0: [2, C]."""
    grad = grad * (out > 0)
    return torch.stack([grad.sum(0, dtype=torch.float64), (grad * x).sum(0, dtype=torch.float64)])


@kernel
def masked_affine(grad: Tensor, out: Tensor, x: Tensor, factors: Tensor) -> Tensor:
    """a·g + b·x + c by column, with g as above and `factors` = [a, b, c]."""
    return torch.addcmul(factors[2], x, factors[1]).addcmul_(grad * (out > 0), factors[0])
