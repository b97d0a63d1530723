"""Chooses who runs a kernel: its definition in torch, Numba (`cpu/`) or Triton (`gpu.py`)."""

import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
R = TypeVar("R")

LARGE = 2**18  # elements; below this, loading Numba costs more than it saves
_use_triton = False  # Off by default, because the kernels have never run on a GPU.


def not_compiled(function: Callable[P, R]) -> Callable[P, R]:
    """torch.compile leaves this function as it is, and compiles the code around its calls."""
    shielded = torch.compiler.disable(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return shielded(*args, **kwargs) if torch.compiler.is_compiling() else function(*args, **kwargs)

    return call


@contextmanager
def triton_kernels(enabled: bool) -> Iterator[None]:
    """Within this context, a GPU runs our Triton kernels."""
    global _use_triton
    before, _use_triton = _use_triton, enabled
    try:
        yield
    finally:
        _use_triton = before


def choose(args: Sequence[Any], cost: float = 1) -> str | None:
    for arg in args:
        tensor = getattr(arg, "col", arg)  # a sparse sparsity is as large as its entries
        if isinstance(tensor, Tensor):
            if not tensor.is_cpu:
                return "gpu" if _use_triton else None
            if tensor.numel() * cost >= LARGE:
                return "cpu"
    return None


def kernel(definition: Callable[P, R], cost: int = 1) -> Callable[P, R]:
    """Run the chosen backend's function of the same name where there is one, else the definition.

    A definition that `cost`s more an element hands over to Numba on smaller tensors.
    """

    @functools.wraps(definition)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> R:
        if (backend := choose(args, cost)) is None:
            return definition(*args, **kwargs)
        module = importlib.import_module(f"hoplight.engine.ops.{backend}")
        return getattr(module, definition.__name__, definition)(*args, **kwargs)

    return dispatch


def at_least_float32(x: Tensor) -> Tensor:
    """At least float32: a half-precision sum over a hub's neighbours overflows."""
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def moved(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Any:
    """On the device and, if they are floating-point numbers, in that precision. The host does not wait for a GPU."""
    if not isinstance(values, Tensor):
        return values
    return values.to(device, dtype if values.is_floating_point() else None, non_blocking=values.is_cpu)
