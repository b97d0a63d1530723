"""From a row for each node to a row for each graph."""

from typing import Literal

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from hoplight.engine.ops.backend import at_least_float32

Pooling = Literal["mean", "sum", "max"]


def pool(x: Tensor, batch: Tensor | None, num_graphs: int | None, how: str) -> Tensor:
    """`batch` is each node's graph, as in PyG. A graph without nodes gets zeros."""
    x = at_least_float32(x)
    if batch is None:
        batch, num_graphs = x.new_zeros(len(x), dtype=torch.long), 1
    if num_graphs is None:
        num_graphs = int(batch.max()) + 1
    if how == "max":
        return scatter(x, batch, dim=0, dim_size=num_graphs, reduce="max")
    sums = x.new_zeros(num_graphs, x.size(1)).index_add_(0, batch, x)
    if how == "sum":
        return sums
    sizes = x.new_zeros(num_graphs).index_add_(0, batch, x.new_ones(len(x)))  # On a GPU, bincount would wait for it.
    means = sums / sizes.clamp_(min=1).unsqueeze(1)
    return means if how == "mean" else torch.cat([sums, means], dim=1)
