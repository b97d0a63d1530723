"""The dense product of a layer, for dense or sparse features."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hoplight.engine.ops import dense, memory
from hoplight.engine.ops.sparse import Csr

NARROWING = 8  # Only a product that is this much narrower than its input is cheaper to copy than to repeat.
MANY_ROWS = 4096  # oneDNN prepares itself for each new number of rows, which a small batch does not repay.


class Linear(nn.Linear):
    """`nn.Linear` that also takes sparse features, and can add its result `onto` a tensor in place."""

    def forward(self, x: Tensor | Csr, onto: Tensor | None = None) -> Tensor:
        return linear(x, self.weight, self.bias, onto)


def linear(x: Tensor | Csr, weight: Tensor, plus: Tensor | None = None, onto: Tensor | None = None) -> Tensor:
    """x Wᵀ + plus, where `plus` is a bias or a whole matrix. With `onto`, it is added to that in place."""
    if isinstance(x, Csr):
        out = x @ weight.T if plus is None else (x @ weight.T).add_(plus)
    elif _is_large(x, weight):
        return _Large.apply(x, weight, plus, onto)
    else:
        out = F.linear(x, weight, plus)
    return out if onto is None else onto.add_(out)


def _is_large(x: Tensor, weight: Tensor) -> bool:
    if not x.is_cpu or torch.compiler.is_compiling() or x.dim() != 2 or torch.is_autocast_enabled("cpu"):
        return False
    return 4 * len(x) * max(weight.shape) >= memory.SMALLEST or dense.ONEDNN and len(x) >= MANY_ROWS


class _Large(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, plus: Tensor | None, onto: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        if onto is not None:
            ctx.mark_dirty(onto)
        for_inference = x.is_inference() or torch.is_inference_mode_enabled()  # Training cannot use such a tensor.
        if x.requires_grad or for_inference or x.size(1) < NARROWING * len(weight):
            return dense.product(x, weight, plus, onto)
        out = dense.shared_product(x, weight)
        out = out if plus is None else out.add_(plus)
        return out if onto is None else onto.add_(out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_plus, needs_onto = ctx.needs_input_grad
        differentiated = torch.is_grad_enabled()  # The caller wants to differentiate this gradient.
        grad_x = grad_weight = None
        if needs_x:
            grad_x = grad @ weight if differentiated else dense.product(grad, weight.T)
        if needs_weight:
            grad_weight = grad.T @ x if differentiated else dense.weight_gradient(grad, x, weight)
        return grad_x, grad_weight, grad if needs_plus else None, grad if needs_onto else None
