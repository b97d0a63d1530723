"""The dense product of a layer, for dense or sparse features."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hoplight.engine.ops import memory
from hoplight.engine.ops.sparse import Csr


def linear(x: Tensor | Csr, weight: Tensor, plus: Tensor | None = None, onto: Tensor | None = None) -> Tensor:
    """x Wᵀ + plus, where `plus` is a bias or a whole matrix. With `onto`, it is added to that in place."""
    if isinstance(x, Csr):
        out = x @ weight.T if plus is None else (x @ weight.T).add_(plus)
    elif (
        x.is_cpu
        and not torch.compiler.is_compiling()
        and 4 * x.shape[0] * max(weight.shape) >= memory.SMALLEST
        and x.dim() == 2
        and not torch.is_autocast_enabled("cpu")
    ):
        return _Recycled.apply(x, weight, plus, onto)
    else:
        out = F.linear(x, weight, plus)
    return out if onto is None else onto.add_(out)


class _Recycled(torch.autograd.Function):
    """The same, writing its large results into recycled memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, plus: Tensor | None, onto: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        if onto is not None:
            ctx.mark_dirty(onto.addmm_(x, weight.T))
            return onto if plus is None else onto.add_(plus)
        out = memory.empty((len(x), len(weight)), x.dtype)
        return torch.mm(x, weight.T, out=out) if plus is None else torch.addmm(plus, x, weight.T, out=out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_plus, needs_onto = ctx.needs_input_grad
        grad_x = None
        if needs_x:  # A gradient that is itself differentiated cannot be written into given memory.
            grad_x = torch.mm(grad, weight, out=None if torch.is_grad_enabled() else memory.empty(x.shape, x.dtype))
        grad_weight = grad.T @ x if needs_weight else None
        return grad_x, grad_weight, grad if needs_plus else None, grad if needs_onto else None
