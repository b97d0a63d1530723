"""Keeps hand-written backward passes differentiable, which a gradient penalty needs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


def linear_map(x: Tensor, apply: Map, transpose: Map) -> Tensor:
    """`apply(x)`, differentiable any number of times, for a linear function whose transpose is known."""
    return _LinearMap.apply(x, apply, transpose)


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, apply: Map, transpose: Map) -> Tensor:
        ctx.reverse = transpose, apply
        return apply(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return linear_map(grad, *ctx.reverse), None, None


def by_autograd(out: Tensor, inputs: Sequence[Tensor | None], grad: Tensor) -> list[Tensor | None]:
    """The inputs' gradients through a plain torch formula for `out`. It is slower than a kernel, but has a graph."""
    needed = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
    found = dict(zip(needed, torch.autograd.grad(out, needed, grad, create_graph=True), strict=True))
    return [None if tensor is None else found.get(tensor) for tensor in inputs]


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether someone watches or alters the module's calls, so that a kernel must not stand in for it."""
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)
