"""The few collectives that data and metrics need. On one rank each does nothing."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics.utilities.distributed import gather_all_tensors

from hoplight.engine.ops.gradients import linear_map


def position() -> tuple[int, int]:
    """This rank, and how many there are."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def sum_over_ranks(values: Tensor) -> Tensor:
    """The sum of every rank's values. Gradients flow back to all of them."""
    return values if position()[1] == 1 else linear_map(values, _all_reduce, _all_reduce)


def sum_numbers(numbers: list[float], device: torch.device) -> list[float]:
    if position()[1] == 1:
        return numbers
    return _all_reduce(torch.tensor(numbers, dtype=torch.float64, device=device)).tolist()


def _all_reduce(values: Tensor) -> Tensor:
    total = values.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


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
