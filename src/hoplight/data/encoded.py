"""The data as a model sees it: features encoded, transforms applied."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hoplight.data.attributes import Attribute
from hoplight.engine import ranks
from hoplight.engine.batch import Makers, Share
from hoplight.engine.graph import Graph
from hoplight.engine.ops.backend import moved
from hoplight.messages import UserError


@dataclass
class Encoded:
    """One graph whose items are its nodes or, with `graph_ptr`, many graphs that are the items."""

    x: Tensor
    graph: Graph
    y: Tensor
    graph_ptr: Tensor | None
    attributes: dict[str, Attribute]  # If `edge_index` is among them, models get these edges, not the graph's.
    item_ids: Tensor  # each item's number in the data set
    device: torch.device = torch.device("cpu")
    dtype: torch.dtype = torch.float32

    @cached_property
    def targets(self) -> np.ndarray:
        """How many each item has."""
        return count_targets(self.y).cpu().numpy()

    @property
    def graph_sizes(self) -> Tensor:
        return torch.tensor([len(self.y)]) if self.graph_ptr is None else self.graph_ptr.diff()

    def node_attributes(self) -> list[str]:
        fitting = [name for name, attribute in self.attributes.items() if attribute.has_rows(self.graph_sizes)]
        return [name for name in fitting if not name.startswith("edge_")]

    def with_inputs(self, names: list[str]) -> "Encoded":
        """With these node attributes as further columns of x."""
        if not names:
            return self
        if missing := [name for name in names if name not in self.node_attributes()]:
            raise UserError(
                f"--data.node_inputs names {missing[0]}, which is no node attribute of this data. "
                f"It has {', '.join(self.node_attributes()) or 'none'}."
            )
        columns = [self.attributes[name].values.reshape(len(self.x), -1).float() for name in names]
        return replace(self, x=torch.cat([self.x, *columns], dim=1))

    def with_labels_of(self, items: Tensor) -> "Encoded":
        """With every other item's label missing."""
        y = torch.full_like(self.y, -1 if self.y.dim() == 1 else torch.nan)
        return replace(self, y=y.index_copy_(0, items, self.y[items]))

    def to(self, device: torch.device, dtype: torch.dtype, sampled: bool = False) -> "Encoded":
        """If it is to be `sampled`, the features and the graph stay on the host, and each step sends its part."""
        x = self.x if sampled else moved(self.x, device, dtype)
        y, graph = self.labels_on(device, dtype), self.graph.to(torch.device("cpu") if sampled else device, dtype)
        return replace(self, x=x, y=y, graph=graph, device=device, dtype=dtype)

    def labels_on(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Targets are in float64 only where they need it, so that is kept."""
        return moved(self.y, device, torch.float64 if self.y.dtype == torch.float64 else dtype)

    def share(self, own: Tensor, items: Tensor) -> Share:
        """Of a step that predicts `items`, of which this rank has `own`."""
        targets, step_targets = (int(self.targets[part.numpy()].sum()) for part in (own, items))
        return Share(targets, step_targets, split=ranks.position()[1] > 1)

    def edge_makers(self, graph: Graph) -> Makers:
        """`edge_index` and its values, of the whole graph or a batch."""
        if "edge_index" in self.attributes:
            return {}
        names = ["edge_index", *graph.entries.keys() - {"count"}]
        return {name: partial(_edges, graph, name) for name in names}

    def attribute_makers(self, graphs: Tensor | int) -> Makers:
        """Every attribute, of a batch of graphs or of a single one."""
        return {name: partial(self._attribute, attribute, graphs) for name, attribute in self.attributes.items()}

    def node_makers(self, nodes: Tensor) -> Makers:
        """The attributes of some nodes of one large graph, and as in PyG their numbers, `n_id`."""

        def rows(name: str) -> Tensor:
            return moved(self.attributes[name].values[nodes.cpu()], self.device, self.dtype)

        makers: Makers = {name: partial(rows, name) for name in self.node_attributes()}
        return makers | {"n_id": partial(moved, nodes, self.device), "num_nodes": nodes.__len__}

    def _attribute(self, attribute: Attribute, graphs: Tensor | int) -> Any:
        values = attribute.of_graph(graphs) if isinstance(graphs, int) else attribute.of_batch(graphs)
        return moved(values, self.device, self.dtype)


def count_targets(y: Tensor) -> Tensor:
    """How many known targets each item has. A missing class is -1, and a missing value NaN."""
    return (y >= 0).long() if y.dim() == 1 else (~y.isnan()).sum(1)


def _edges(graph: Graph, name: str) -> Tensor:
    return graph.edges[name]
