"""Full-batch training: the whole graph, or this rank's part of it, is one step."""

import inspect
from pathlib import Path

import torch
from torch import Tensor

from hoplight.data.cache import cached, digest
from hoplight.data.loaders import Batch, Placed
from hoplight.engine import ranks
from hoplight.engine.graph import Graph
from hoplight.engine.locality import local_order, renumbered
from hoplight.engine.ops.sparse import Csr
from hoplight.engine.part import Part
from hoplight.engine.partition import partition


def own_part(whole: Graph, data_hash: str, device: torch.device) -> tuple[Graph, Tensor]:
    """This rank's graph, and the node in each of its rows."""
    order, world = local_order(whole.sparsity), ranks.position()[1]
    if world == 1:
        return renumbered(whole, order).to(device), order
    key = digest([data_hash, world, Path(inspect.getfile(partition))])
    owner = ranks.from_first(lambda: cached("partition", key, lambda: partition(whole.sparsity, world)))
    part = Part(whole, owner, order, device)
    return part, part.own


def mark_constant(graph: Graph, x: Tensor, all_nodes: int) -> None:
    graph.constant = x
    if x.size(1) > 128 and ranks.sum_over_ranks(x.count_nonzero()) < 0.1 * all_nodes * x.size(1):  # bags of words
        graph.sparse_constant = Csr.from_dense(x)


def full_batch(data: Placed, items: Tensor) -> list[Batch]:
    assert data.nodes is not None
    total = int(data.known[items.numpy()].sum())
    rows = torch.full((len(data.y),), -1).index_copy_(0, data.nodes, torch.arange(len(data.nodes)))[items]
    items, rows = items[rows >= 0].to(data.device), rows[rows >= 0].to(data.device)
    return [Batch(data.x, data.graph, items, data.y[items], total, rows)]
