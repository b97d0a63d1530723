"""The steps of link prediction: some pairs to score, on a graph that does not hold them."""

from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor

from hoplight.data.dataset import degree_features
from hoplight.data.encoded import Encoded
from hoplight.data.sampling import Hops, Layerwise, Sampler
from hoplight.data.spec import Spec
from hoplight.engine.batch import GraphData, Makers, Share
from hoplight.engine.ops.backend import moved
from hoplight.links.pair_features import PairFeatures, Surroundings


class MessageGraph:
    """The graph that a step may see, on the model's device, and all that is computed from it."""

    def __init__(self, data: Encoded, surroundings: Surroundings, spec: Spec, fanout: list[int] | None) -> None:
        self.data, self.surroundings, self.spec, self.fanout = data, surroundings, spec, fanout
        self.neighbours = surroundings.neighbours

    @classmethod
    def of(
        cls, data: Encoded, spec: Spec, fanout: list[int] | None, device: torch.device, dtype: torch.dtype
    ) -> "MessageGraph":
        surroundings = Surroundings.of(data.x, data.graph.edges["edge_index"], spec)
        node_attributes = {name: data.attributes[name] for name in data.node_attributes()}
        placed = replace(data, attributes=node_attributes).to(device, dtype, sampled=bool(fanout))
        if not fanout:
            placed.graph = placed.graph.to(device, dtype, constant=placed.x)
        return cls(placed, surroundings, spec, fanout)

    def without(self, edges: Tensor) -> "MessageGraph":
        """With neither direction of these edges."""
        found = self.neighbours.find(*torch.cat([edges, edges.flip(0)], dim=1))
        kept = torch.ones(len(self.neighbours.keys) + 1, dtype=torch.bool)  # The last one stands for the self-loops.
        kept[found[found >= 0]] = False
        graph = self.data.graph.keeping(kept[self._neighbour_of_entry])
        x = self.data.x
        if self.spec["about"].get("degree_features") and "widths" not in self.spec:
            x = degree_features(graph.degrees().cpu()).encode(self.spec["nodes"]).to(x)
        data = replace(self.data, x=x, graph=graph)
        surroundings = Surroundings(self.neighbours.keeping(kept[:-1]), self.surroundings.vectors)
        return MessageGraph(data, surroundings, self.spec, self.fanout)

    def step(self, candidates: Tensor, items: Tensor | None, share: Share, train: bool) -> GraphData:
        """`candidates` are [2, items, 1 + negatives]."""
        data, pairs = self.data, candidates.flatten(1)
        features = PairFeatures(pairs, self.surroundings)
        makers: Makers = {"x": lambda: data.x, **data.node_makers(torch.arange(len(data.x)))}
        prepared: object = data.graph
        rows = None  # the nodes that get a row in the encoder's output, if not all
        if self.fanout:
            rows = torch.cat([pairs.flatten(), features.common.col]).unique()
            prepared = Layerwise(data, rows)
            if train:
                prepared, makers = self._sample(rows)
        else:
            makers |= data.edge_makers(data.graph)
        index = pairs if rows is None else torch.searchsorted(rows, pairs.contiguous())
        makers |= {
            "edge_label_index": partial(moved, index, data.device),
            "pair_features": partial(features.as_inputs, data.device, data.dtype),
            "common_neighbours": partial(features.common_matrix, rows, data.device, data.dtype),
            "y": partial(first_is_true, candidates.shape[1:], data.device),
        }
        return GraphData.lazy(makers, prepared, items, share=share)

    def _sample(self, seeds: Tensor) -> tuple[Hops, Makers]:
        data = self.data
        hops, nodes = self._sampler.neighbourhood(seeds, self.fanout or [])
        x = moved(data.x.index_select(0, nodes), data.device, data.dtype)
        return hops, {"x": lambda: x, **data.node_makers(nodes)}

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.data.graph, self.data.device)

    @cached_property
    def _neighbour_of_entry(self) -> Tensor:
        sparsity = self.data.graph.sparsity
        return self.neighbours.find(sparsity.row().cpu(), sparsity.col.cpu())


def first_is_true(shape: torch.Size, device: torch.device | None = None) -> Tensor:
    """The labels of each edge and its negatives."""
    y = torch.zeros(shape, device=device)
    y[:, 0] = 1
    return y
