"""The kernels of a fused batch norm, ReLU and dropout, as torch defines them."""

import torch
from torch import Tensor

from hoplight.engine.ops.backend import kernel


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
