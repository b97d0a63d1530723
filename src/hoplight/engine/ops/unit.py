"""L2-normalised rows, as `F.normalize` gives them, with a backward pass that reads memory once."""

from typing import Any

import torch
from torch import Tensor

from hoplight.engine.ops.backend import at_least_float32, kernel


def unit_rows_(x: Tensor) -> Tensor:
    """Overwrites x."""
    return _UnitRows.apply(at_least_float32(x)).to(x.dtype)


class _UnitRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=1, keepdim=True).clamp_(min=1e-12)
        ctx.mark_dirty(x.div_(length))
        ctx.save_for_backward(x, length)
        return x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return unit_rows_backward(grad.contiguous(), *ctx.saved_tensors)


@kernel
def unit_rows_backward(grad: Tensor, out: Tensor, length: Tensor) -> Tensor:
    return torch.addcmul(grad, out, (grad * out).sum(1, keepdim=True), value=-1).div_(length)
