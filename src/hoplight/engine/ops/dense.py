"""Large dense products on the CPU, written into recycled memory.

torch's own products use MKL, which leaves AVX-512 unused on AMD's processors. There oneDNN, which torch also
ships, is up to twice as fast.
"""

import weakref
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from hoplight.engine.ops import memory

SLAB = 2**20  # elements: a few MB, which stay in the cache
_cpu = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
ONEDNN = "AMD" in _cpu and torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()


def product(x: Tensor, weight: Tensor, plus: Tensor | None = None, onto: Tensor | None = None) -> Tensor:
    """x Wᵀ + plus, where `plus` is a bias or a whole matrix. With `onto`, it is added to that in place."""
    if not (ONEDNN and x.dtype == torch.float32):
        if onto is not None:
            return onto.addmm_(x, weight.T) if plus is None else onto.addmm_(x, weight.T).add_(plus)
        out = memory.empty((len(x), len(weight)), x.dtype)
        return torch.mm(x, weight.T, out=out) if plus is None else torch.addmm(plus, x, weight.T, out=out)

    bias, matrix = (plus, None) if plus is None or plus.dim() == 1 else (None, plus)
    weight, step = weight.contiguous(), max(1, SLAB // len(weight))
    if len(x) <= step and matrix is None and onto is None:
        return _onednn(x, weight, bias)
    out = memory.empty((len(x), len(weight)), x.dtype) if onto is None else onto
    for start in range(0, len(x), step):  # oneDNN cannot write into given memory.
        rows = slice(start, start + step)
        part = _onednn(x[rows], weight, bias)
        if matrix is not None:
            part += matrix[rows]
        if onto is None:
            out[rows] = part
        else:
            out[rows] += part
    return out


def weight_gradient(grad: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """gradᵀ x"""
    if not (ONEDNN and x.dtype == torch.float32 and x.size(1) >= 128):  # On narrower rows its copies cost the gain.
        return grad.T @ x
    total, step = torch.zeros(weight.shape), max(1, SLAB // 2 // max(weight.shape))
    for grad_rows, rows in zip(grad.split(step), x.split(step), strict=True):
        total += torch.mkldnn_linear_backward_weights(grad_rows.to_mkldnn(), rows.to_mkldnn(), weight, False)[0]
    return total


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _Kept(NamedTuple):
    x: weakref.ref[Tensor]
    version: int  # Writing into x raises this.
    weight: Tensor  # a copy
    out: Tensor


_kept = WeakTensorKeyDictionary()  # by weight


def shared_product(x: Tensor, weight: Tensor) -> Tensor:
    """x Wᵀ. A validation and the next step have the same weights, so on the data's features it is computed once."""
    kept = _kept.pop(weight, None)
    if kept and kept.x() is x and kept.version == x._version and torch.equal(kept.weight, weight):
        return kept.out
    out = product(x, weight)
    _kept[weight] = _Kept(weakref.ref(x), x._version, weight.detach().clone(), out.clone())
    return out
