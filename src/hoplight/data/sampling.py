"""Neighbour sampling for training, and exact layer-by-layer evaluation, for graphs that outgrow memory."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from hoplight.data.encoded import Encoded
from hoplight.data.loaders import Loader, Shuffle
from hoplight.engine import ranks
from hoplight.engine.batch import GraphData, Share
from hoplight.engine.graph import Graph
from hoplight.engine.ops.backend import moved
from hoplight.engine.ops.sparse import Sparsity, offsets, select_rows
from hoplight.engine.subgraph import Subgraph

Hop = Callable[[int, Any, Graph], Any]
HOST = torch.device("cpu")
CHUNK = 2**18  # entries to one step of layer-by-layer evaluation


def choose(sizes: Tensor, k: int) -> Tensor:
    """k distinct numbers below each size, every subset equally likely: [k, sizes].

    Floyd's algorithm, for all sizes at once. Its cost does not depend on the size, so hubs are free.
    """
    tops = sizes - k + torch.arange(k)[:, None]
    chosen = torch.randint(2**62, tops.shape) % (tops + 1)
    for step in range(1, k):
        taken = (chosen[:step] == chosen[step]).any(0)
        chosen[step] = torch.where(taken, tops[step], chosen[step])
    return chosen


class Sampler:
    """Cuts hops out of a graph on the host, and sends them to the device. A GPU meanwhile works on the step before."""

    def __init__(self, whole: Graph, device: torch.device = HOST) -> None:
        self.whole, self.device = whole, device
        self.local = torch.empty_like(whole.sparsity.ptr)  # scratch: each node's number in the current hop

    def hop(self, targets: Tensor, fanout: int = -1) -> tuple[Subgraph, Tensor]:
        """Up to `fanout` neighbours of each target (-1: all), and the hop's sources, targets first."""
        sparsity, boost = self.whole.sparsity, None
        if fanout < 0:
            ptr, _, entries = select_rows(sparsity.ptr, targets)
        else:
            starts = sparsity.ptr[targets]
            degree = sparsity.ptr[targets + 1] - starts - 1  # the self-loop's slot is always kept
            counts = degree.clamp(max=fanout) + 1
            ptr, row = offsets(counts), torch.repeat_interleave(counts)
            entries = (starts - ptr[:-1]).index_select(0, row).add_(torch.arange(len(row)))
            boost = torch.ones_like(entries, dtype=torch.float64)
            if len(over := (degree > fanout).nonzero()[:, 0]):
                slots = (ptr[over] + 1 + torch.arange(fanout)[:, None]).flatten()
                entries.index_copy_(0, slots, (starts[over] + 1 + choose(degree[over], fanout)).flatten())
                boost.index_copy_(0, slots, (degree[over].double() / fanout).repeat(fanout))
        col = sparsity.col.index_select(0, entries)
        sources = self.number(targets, col)
        renumbered = Sparsity(ptr, self.local.index_select(0, col), len(sources))
        return Subgraph(self.whole, renumbered.to(self.device), entries, boost), sources

    def neighbourhood(self, seeds: Tensor, fanouts: list[int]) -> tuple["Hops", Tensor]:
        """A hop for each layer, and the first layer's sources."""
        nodes, graphs = seeds, []
        for fanout in fanouts:  # This goes outwards from the seeds, so the last layer's hop comes first.
            graph, nodes = self.hop(nodes, fanout)
            graphs.append(graph)
        return Hops(graphs[::-1]), nodes

    def number(self, targets: Tensor, col: Tensor) -> Tensor:
        """Number the distinct nodes in `self.local`, targets first, in time that does not grow with the graph."""
        position = torch.arange(len(col))
        self.local.scatter_reduce_(0, col, position, "amin", include_self=False).index_fill_(0, targets, -1)
        sources = torch.cat([targets, col.masked_select(self.local.index_select(0, col) == position)])
        self.local.index_copy_(0, sources, torch.arange(len(sources)))
        return sources


class Hops:
    """A sampled neighbourhood: a graph for each layer, whose targets are the next one's sources."""

    def __init__(self, graphs: list[Subgraph]) -> None:
        self.graphs = graphs

    def run(self, layer: Hop, x: Any, depth: int) -> Any:
        for index, graph in enumerate(self.graphs[:depth]):
            x = layer(index, x, graph)
        return tree_map(lambda rows: rows[: self.graphs[-1].sparsity.num_rows], x)  # The seeds come first.


class NeighbourLoader(Loader):
    """Seed nodes with a sampled neighbourhood. Features stay on the host, and only the rows needed are read."""

    def __init__(
        self, data: Encoded, items: Tensor, batch_size: int, shuffle: Shuffle | None, fanout: list[int]
    ) -> None:
        super().__init__(data, items, batch_size, shuffle)
        self.fanout, self.hops = fanout, Sampler(data.graph, data.device)

    def __iter__(self) -> Iterator[GraphData]:
        for items, share in self.steps():
            yield self.build(torch.tensor(items), share)

    def build(self, seeds: Tensor, share: Share) -> GraphData:
        data = self.data
        hops, nodes = self.hops.neighbourhood(seeds, self.fanout)
        x, seeds = moved(data.x.index_select(0, nodes), data.device, data.dtype), moved(seeds, data.device)
        makers = {"x": lambda: x, "y": lambda: data.y[seeds], **data.node_makers(nodes)}
        return GraphData.lazy(makers, hops, seeds, share=share)


class Layerwise:
    """Exact outputs for some nodes: one layer at a time, in chunks, with activations kept on the host."""

    def __init__(self, data: Encoded, items: Tensor) -> None:
        self.data, self.items, self.hops = data, items, Sampler(data.graph, data.device)

    def run(self, layer: Hop, x: Any, depth: int) -> Any:
        sparsity, needed = self.data.graph.sparsity, [self.items.unique()]
        for _ in range(depth - 1):  # each layer computes only the rows that the next one reads
            reached = torch.zeros(sparsity.num_rows, dtype=torch.bool)
            for chunk in self.chunks(needed[-1]):
                reached[sparsity.col[select_rows(sparsity.ptr, chunk)[2]]] = True
            needed.append(reached.nonzero()[:, 0])
        for index, nodes in zip(range(depth), reversed(needed), strict=False):
            x = self.run_hop(partial(layer, index), x, nodes)
        return tree_map(lambda rows: rows[self.items].to(self.data.device), x)

    def run_hop(self, layer: Callable[[Any, Graph], Any], x: Any, nodes: Tensor) -> Any:
        """It has a row for every node, of which only those of `nodes` are filled in."""
        device, dtype, out = self.data.device, self.data.dtype, None
        for chunk in self.chunks(nodes):
            graph, sources = self.hops.hop(chunk)
            result = layer(tree_map(lambda rows, at=sources: moved(rows.index_select(0, at), device, dtype), x), graph)
            if out is None:
                out = tree_map(lambda rows: rows.new_empty(len(self.data.y), rows.size(1), device="cpu"), result)
            tree_map(lambda whole, rows, at=chunk: whole.index_copy_(0, at, rows.cpu()), out, result)
        return out

    def chunks(self, nodes: Tensor) -> tuple[Tensor, ...]:
        if not len(nodes):
            return (nodes,)
        ptr = self.data.graph.sparsity.ptr
        step = (ptr[nodes + 1] - ptr[nodes]).cumsum(0) // CHUNK
        return nodes.split(step.unique_consecutive(return_counts=True)[1].tolist())


def layerwise_batch(data: Encoded, items: Tensor) -> GraphData:
    rank, world = ranks.position()
    own = items.tensor_split(world)[rank]
    ids = moved(own, data.device)
    makers = {"x": lambda: data.x, "y": lambda: data.y[ids], **data.node_makers(torch.arange(len(data.y)))}
    return GraphData.lazy(makers, Layerwise(data, own), ids, share=data.share(own, items))
