"""Steps through items, and batches of small graphs cut from one prepared graph."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hoplight.data.dataset import Dataset
from hoplight.engine import ranks
from hoplight.engine.graph import Graph
from hoplight.engine.ops.sparse import Sparsity, select_rows
from hoplight.engine.subgraph import Subgraph

GATHER = 2**20  # feature values gathered at once


class Batch(NamedTuple):
    """One rank's share of a step."""

    x: Tensor
    graph: Any  # a `Graph`, one for each layer, or `Layerwise`
    items: Tensor  # the nodes or graphs to predict
    y: Tensor
    total: int  # targets in this step on all ranks together
    rows: Tensor | None = None  # the items' rows in the output, if not all
    batch: Tensor | None = None  # each node's graph


@dataclass
class Placed:
    """The data where a run needs it: encoded, and as much of it on the device as its mode wants."""

    dataset: Dataset
    x: Tensor
    graph: Graph
    device: torch.device
    dtype: torch.dtype
    nodes: Tensor | None = None  # in full-batch training, the node in each row of x

    def __post_init__(self) -> None:
        self.y, self.known = self.dataset.y.to(self.device), self.dataset.known().numpy()


class Steps:
    """Batches built once. Lightning would take a plain list for a list of loaders."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self.batches = list(batches)

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)


class Loader:
    """Steps through items. The batch size is global and every rank takes every step, so ranks change no result."""

    def __init__(self, data: Placed, items: Tensor, batch_size: int, epoch: Callable[[], int] | None = None) -> None:
        self.data, self.items, self.batch_size, self.epoch = data, items, batch_size, epoch
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0))

    def __len__(self) -> int:
        return -(-len(self.items) // self.batch_size)

    def steps(self) -> list[tuple[np.ndarray, int]]:
        """This rank's items in each step, and the step's number of targets on all ranks."""
        order, (rank, world) = self.items.numpy(), ranks.position()
        if self.epoch:  # shuffled by the epoch, so a resumed run sees the same batches
            order = np.random.default_rng([self.seed, self.epoch()]).permutation(order)
        steps = (order[start : start + self.batch_size] for start in range(0, len(order), self.batch_size))
        return [(step[rank::world], int(self.data.known[step].sum())) for step in steps]


class GraphLoader(Loader):
    """Batches of graphs. Many steps are gathered at once on the device, and each is then a slice."""

    def __iter__(self) -> Iterator[Batch]:
        steps = self.steps()
        at_once = max(1, GATHER * len(self.data.y) // (self.data.x.numel() * self.batch_size))
        for start in range(0, len(steps), at_once):
            yield from self.gather(steps[start : start + at_once])

    def gather(self, steps: list[tuple[np.ndarray, int]]) -> Iterator[Batch]:
        data, whole = self.data, self.data.graph
        assert data.dataset.graph_ptr is not None
        items = torch.from_numpy(np.concatenate([items for items, _ in steps]))
        node_ptr, batch, nodes = select_rows(data.dataset.graph_ptr, items)
        items, batch, nodes = items.to(data.device), batch.to(data.device), nodes.to(data.device)
        ptr, row, entries = select_rows(whole.sparsity.ptr, nodes)
        moved = torch.arange(len(nodes), device=data.device).sub_(nodes)
        col = whole.sparsity.col.index_select(0, entries).add_(moved.index_select(0, row))
        x, y = data.x.index_select(0, nodes), data.y.index_select(0, items)

        item_cuts = np.cumsum([0, *(len(items) for items, _ in steps)])
        node_cuts = node_ptr[item_cuts]
        cuts = pairwise(zip(item_cuts.tolist(), node_cuts.tolist(), ptr[node_cuts].tolist(), strict=True))
        for ((i, n, e), (j, m, f)), (_, total) in zip(cuts, steps, strict=True):  # items, nodes, entries: from, to
            graph = Subgraph(
                whole, Sparsity(ptr[n : m + 1] - e, col[e:f] - n, m - n), entries[e:f], None, whole.symmetric
            )
            graph.total = ranks.total_if_shared()
            yield Batch(x[n:m], graph, items[i:j], y[i:j], total, batch=batch[n:m] - i)
