"""The operations from which most layers are made, as they are defined: edge by edge, in plain torch.

`FusedEdges` computes the same on a prepared graph. An edge leads from a source j to a target i.
Shapes: S sources, T targets, E edges, H heads, C channels a head.
Heads lie side by side in a row, as [nodes, H·C].
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.utils import scatter, softmax


class Edges:
    """A value for each edge is in the order of `edge_index`. `on_messages` lets an explainer mask the messages."""

    def __init__(
        self,
        edge_index: Tensor,
        num_targets: int,
        edge_attr: Tensor | None = None,
        on_messages: Callable[[Tensor, int], Tensor] | None = None,
    ) -> None:
        self.edge_index, self.edge_attr = edge_index, edge_attr
        self.num_targets, self.on_messages = num_targets, on_messages

    def sources(self, x: Any, through: Callable[[Any], Tensor] | None = None) -> Tensor:
        """A row for every source, optionally passed `through` a `Linear`."""
        return x if through is None else through(x)

    def targets(self, x: Any) -> Any:
        """The rows of the nodes that the layer must return."""
        return x

    def dot_scores(self, targets: Tensor, sources: Tensor, heads: int = 1) -> Tensor:
        """targets[i] · sources[j], for each head: [T, H·C] and [S, H·C] -> [E, H]"""
        j, i = self.edge_index[0], self.edge_index[1]
        return (targets[i] * sources[j]).unflatten(1, (heads, -1)).sum(-1)

    def additive_scores(self, targets: Tensor, sources: Tensor, vector: Tensor, slope: float = 0.2) -> Tensor:
        """vector · LeakyReLU(targets[i] + sources[j]), as in GATv2: [T, H·C], [S, H·C] and [H, C] -> [E, H]"""
        j, i = self.edge_index[0], self.edge_index[1]
        both = F.leaky_relu(targets[i] + sources[j], slope)
        return (vector * both.unflatten(1, vector.shape[-2:])).sum(-1)

    def softmax(self, scores: Tensor) -> Tensor:
        """Over each target's edges: [E, H] -> [E, H]"""
        return softmax(scores, self.edge_index[1], num_nodes=self.num_targets)

    def weighted_sum(self, weights: Tensor, sources: Tensor) -> Tensor:
        """Σ_j weights[edge] sources[j]: [E, H] and [S, H·C] -> [T, H·C]"""
        by_head = sources.unflatten(1, (weights.size(1), -1))[self.edge_index[0]]
        return self._sum((weights[:, :, None] * by_head).flatten(1))

    def max(self, sources: Tensor) -> Tensor:
        """max_j sources[j], or 0 for a target without edges: [S, C] -> [T, C]"""
        messages, i = self._watched(sources[self.edge_index[0]]), self.edge_index[1]
        lowest = messages.new_full((self.num_targets, messages.size(1)), -torch.inf)
        out = lowest.scatter_reduce(0, i[:, None].expand_as(messages), messages, "amax")
        return out.masked_fill(out == -torch.inf, 0)

    def relu_sum(self, sources: Tensor, edge_linear: nn.Linear) -> Tensor:
        """Σ_j ReLU(sources[j] + edge_linear(edge_attr[edge])), as in GINE: [S, C] -> [T, C]"""
        return self._sum((sources[self.edge_index[0]] + edge_linear(self.edge_attr)).relu())

    def _sum(self, messages: Tensor) -> Tensor:
        return scatter(self._watched(messages), self.edge_index[1], dim_size=self.num_targets)

    def _watched(self, messages: Tensor) -> Tensor:
        return messages if self.on_messages is None else self.on_messages(messages, self.num_targets)
