"""The few collectives that data and metrics need. On one rank each does nothing."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics.utilities.distributed import gather_all_tensors


def position() -> tuple[int, int]:
    """This rank, and how many there are."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def sum_over_ranks(values: Tensor) -> Tensor:
    if position()[1] > 1:
        dist.all_reduce(values := values.clone())
    return values


def total_if_shared() -> Callable[[Tensor], Tensor] | None:
    return sum_over_ranks if position()[1] > 1 else None


def gather(rows: Tensor) -> Tensor:
    """Every rank's rows, each once: nothing is padded."""
    return torch.cat(gather_all_tensors(rows.contiguous())) if position()[1] > 1 else rows


def from_first(make: Callable[[], Any]) -> Any:
    """What rank 0 makes, on every rank."""
    rank, world = position()
    box = [make() if rank == 0 else None]
    if world > 1:
        dist.broadcast_object_list(box)
    return box[0]
