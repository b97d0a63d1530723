"""L2-normalised rows, as `F.normalize` gives them, with a backward pass that reads memory once."""

import inspect
from typing import Any

import torch
from torch import Tensor

from hoplight.engine.ops.backend import at_least_float32, kernel


def unit_rows_(x: Tensor) -> Tensor:
    """Overwrites x."""
    if torch.compiler.is_compiling():
        return torch.nn.functional.normalize(x, dim=1)
    return _UnitRows.apply(at_least_float32(x))[0].to(x.dtype)


class _UnitRows(torch.autograd.Function):
    """Also returns the rows' lengths, through which the gradient depends on x."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        length = torch.linalg.vector_norm(x, dim=1, keepdim=True).clamp_(min=1e-12)
        ctx.mark_dirty(x.div_(length))
        ctx.save_for_backward(x, length)
        ctx.set_materialize_grads(False)
        return x, length

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, grad_length: Tensor | None) -> Tensor:
        out, length = ctx.saved_tensors
        grad = torch.zeros_like(out) if grad is None else grad.contiguous()
        backward = inspect.unwrap(unit_rows_backward) if torch.is_grad_enabled() else unit_rows_backward
        grad_x = backward(grad, out, length)
        return grad_x if grad_length is None else grad_x + grad_length * out


@kernel
def unit_rows_backward(grad: Tensor, out: Tensor, length: Tensor) -> Tensor:
    return torch.addcmul(grad, out, (grad * out).sum(1, keepdim=True), value=-1) / length
