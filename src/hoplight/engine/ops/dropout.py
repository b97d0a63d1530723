"""Dropout with a fast mask. On the CPU, torch draws its masks one element at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hoplight.engine.ops.memory import empty
from hoplight.engine.ops.sparse import Csr

LEVELS = 2**16  # so p is met to within 1e-5
PIECE = 2**17  # elements drawn at once, which stay in the cache
_source = np.random.SFC64()  # given a new state for each mask, which is quicker than making one
_state: Any = _source.state
_seed = torch.from_numpy(_state["state"]["state"].view(np.int64))  # shares that state's memory


def draw_mask(like: Tensor, p: float) -> tuple[Tensor, float]:
    """A byte for each element, 1 to keep it, and the gain that restores the mean. Follows torch's seed."""
    if not like.is_cpu:
        return torch.empty_like(like, dtype=torch.uint8).bernoulli_(1 - p), 1 / (1 - p)
    dropped, keep = min(round(p * LEVELS), LEVELS - 1), empty(like.shape, torch.uint8)
    _fill(keep.numpy().reshape(-1).view(bool), dropped)
    return keep, LEVELS / (LEVELS - dropped)


def _fill(flat: np.ndarray, dropped: int) -> None:
    _seed.random_(-(2**63), None)
    _source.state = _state
    for start in range(0, len(flat), PIECE):
        piece = flat[start : start + PIECE]
        np.greater_equal(_source.random_raw(-(-len(piece) // 4)).view(np.uint16)[: len(piece)], dropped, out=piece)


def dropout(x: Tensor, p: float) -> Tensor:
    if p == 0:
        return x
    if torch.compiler.is_compiling():
        return torch.nn.functional.dropout(x, p)
    keep, gain = draw_mask(x, p)
    return x * keep.to(x.dtype).mul_(gain)


class Dropout(nn.Dropout):
    """`nn.Dropout` with the fast mask. It also takes sparse features."""

    def forward(self, x: Any) -> Any:
        if not self.training or self.p == 0:
            return x
        if isinstance(x, Csr):
            return Csr(x.sparsity, self.forward(x.values))
        return dropout(x, self.p) if self.p < 1 else x * 0
