"""Batches of small graphs, cut from one prepared graph."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from hoplight.data.encoded import Encoded
from hoplight.data.loaders import Loader
from hoplight.engine.batch import GraphBatch, GraphData, Makers, Share
from hoplight.engine.graph import Graph
from hoplight.engine.ops.sparse import Sparsity, select_rows
from hoplight.engine.subgraph import Slice, Subgraph

GATHER = 2**20  # feature values gathered at once


class Gathered:
    """Some graphs laid end to end on the device, so that any run of them is a slice."""

    def __init__(self, data: Encoded, items: Tensor) -> None:
        assert data.graph_ptr is not None
        self.data, self.items, whole = data, items, data.graph
        self.node_ptr, batch, nodes = (part.to(data.device) for part in select_rows(data.graph_ptr, items))
        entry_ptr, row, entries = select_rows(whole.sparsity.ptr, nodes)
        shift = torch.arange(len(nodes), device=data.device) - nodes
        col = whole.sparsity.col.index_select(0, entries).add_(shift.index_select(0, row))
        self.graph = Subgraph(whole, Sparsity(entry_ptr, col, len(nodes)), entries)
        self.x, self.batch = data.x.index_select(0, nodes), batch
        self.y = data.y.index_select(0, items.to(data.device))
        self.item_ids = data.item_ids[items].to(data.device)
        self.first_node = self.node_ptr.tolist()
        self.first_entry = entry_ptr[self.node_ptr].tolist()

    @cached_property
    def first_edge(self) -> list[int]:
        return self.graph.edge_sparsity.ptr[self.node_ptr].tolist()

    def cut(self, start: int, stop: int) -> tuple[Makers, Graph]:
        """The attributes and the prepared graph of the graphs `start:stop`."""
        nodes = slice(self.first_node[start], self.first_node[stop])
        entries = slice(self.first_entry[start], self.first_entry[stop])
        num_nodes, has_empty_graph = (
            nodes.stop - nodes.start,
            len(set(self.first_node[start : stop + 1])) <= stop - start,
        )

        def find_edges() -> slice:
            return slice(self.first_edge[start], self.first_edge[stop])

        graph = Slice(self.graph, nodes, entries, find_edges, self.data.graph.symmetric, has_empty_graph)
        makers: Makers = {"x": lambda: self.x[nodes], "y": lambda: self.y[start:stop], "num_nodes": lambda: num_nodes}
        return makers | self.data.edge_makers(graph), graph

    def as_batch(self, start: int, stop: int, share: Share = Share()) -> GraphBatch:  # noqa: B008
        makers, graph = self.cut(start, stop)
        makers["batch"] = lambda: self.batch[self.first_node[start] : self.first_node[stop]] - start
        makers["ptr"] = lambda: self.node_ptr[start : stop + 1] - self.first_node[start]
        if self.data.attributes:
            makers |= self.data.attribute_makers(self.items[start:stop])
        return GraphBatch.lazy(makers, graph, self.item_ids[start:stop], share=share)


class GraphLoader(Loader):
    """Gathers the graphs of many steps at once, which is much quicker than a step at a time."""

    def __iter__(self) -> Iterator[GraphBatch]:
        steps = self.steps()
        values_a_step = max(1, self.data.x.numel()) * self.batch_size / len(self.data.y)
        at_once = max(1, int(GATHER / values_a_step))
        for first in range(0, len(steps), at_once):
            group = steps[first : first + at_once]
            gathered = Gathered(self.data, torch.from_numpy(np.concatenate([items for items, _ in group])))
            start = 0
            for items, share in group:
                stop = start + len(items)
                yield gathered.as_batch(start, stop, share)
                start = stop


def single_graphs(data: Encoded, items: Tensor) -> Iterator[GraphData]:
    """These graphs one by one or, if the data is one graph, the whole of it."""
    if data.graph_ptr is None:
        makers: Makers = {"x": lambda: data.x, "y": lambda: data.y, "num_nodes": partial(len, data.x)}
        yield GraphData.lazy(makers | data.edge_makers(data.graph) | data.attribute_makers(0), data.graph)
        return
    gathered = Gathered(data, items)
    for position, item in enumerate(items.tolist()):
        makers, graph = gathered.cut(position, position + 1)
        yield GraphData.lazy(makers | data.attribute_makers(item), graph)
