"""Full-batch training: the whole graph, or this rank's part of it, is one step."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from hoplight.data.cache import cached, digest
from hoplight.data.encoded import Encoded
from hoplight.data.loaders import Loader, Shuffle
from hoplight.engine import ranks
from hoplight.engine.batch import GraphData, Makers
from hoplight.engine.graph import Graph
from hoplight.engine.locality import local_order, renumbered
from hoplight.engine.ops.backend import moved
from hoplight.engine.part import Part
from hoplight.engine.partition import partition


class FullGraph:
    """This rank's nodes on its device. With `renumber`, neighbours lie close in memory."""

    def __init__(self, data: Encoded, device: torch.device, dtype: torch.dtype, data_hash: str, renumber: bool) -> None:
        (rank, world), whole = ranks.position(), data.graph
        # Other attributes, such as `edge_type` or `face`, are tied to the old numbers.
        renumber = renumber and len(data.node_attributes()) == len(data.attributes)
        self.nodes = local_order(whole.sparsity) if renumber else torch.arange(len(data.x))
        if world > 1:
            key = digest([data_hash, world, Path(inspect.getfile(partition))])
            owner = ranks.from_first(lambda: cached("partition", key, lambda: partition(whole.sparsity, world)))
            self.nodes = self.nodes[owner[self.nodes] == rank]
        x = data.x.index_select(0, self.nodes).to(device, dtype)
        graph: Graph
        if world > 1:
            graph = Part(whole.to(torch.device("cpu"), dtype), owner, self.nodes, x)
        else:
            graph = (renumbered(whole, self.nodes) if renumber else whole).to(device, dtype, constant=x)
        self.data = replace(data, x=x, graph=graph, y=data.labels_on(device, dtype), device=device, dtype=dtype)
        self.makers: Makers = {"x": lambda: x} | self.data.node_makers(self.nodes)
        if world == 1:
            self.makers |= self.data.edge_makers(graph)
        if world == 1 and not renumber:
            self.makers |= self.data.attribute_makers(0)

    def batch(self, items: Tensor, split: dict[str, Tensor]) -> GraphData:
        """The step that predicts these nodes. It shows no other node's label."""
        data, device = self.data, self.data.device
        row_of = torch.full((len(data.y),), -1).index_copy_(0, self.nodes, torch.arange(len(self.nodes)))
        own = items[row_of[items] >= 0]
        share = data.share(own, items)
        ids, rows = moved(own, device), moved(row_of[own], device)
        makers = self.makers | {"y": lambda: data.y[ids]}
        for stage, members in split.items():
            makers[f"{stage}_mask"] = partial(self._mask, members)
        return GraphData.lazy(makers, data.graph, ids, rows, share)

    def _mask(self, members: Tensor) -> Tensor:
        return torch.isin(self.nodes, members).to(self.data.device)


class PartsLoader(Loader):
    """Steps on the whole graph, each of which predicts only some of the items."""

    def __init__(
        self, whole: FullGraph, items: Tensor, batch_size: int, shuffle: Shuffle | None, split: dict[str, Tensor]
    ) -> None:
        super().__init__(whole.data, items, batch_size, shuffle)
        self.whole, self.split = whole, split

    def __iter__(self) -> Iterator[GraphData]:
        for items in self.batches_of_items():
            yield self.whole.batch(torch.from_numpy(items), self.split)
