from typing import Optional

import torch
from torch import Tensor, nn

from hoplight.engine.ops.linear import linear
from hoplight.graph import Graph
from hoplight.models.layer import Layer, Linear


class GINLayer(Layer):
    """Xu et al., 2019: MLP((1 + ε) x_i + Σ_j x_j), where the MLP is Linear, ReLU, Linear.

    [nodes, in_channels] -> [nodes, out_channels]. With `edge_dim`, a message is ReLU(x_j + W e_ij + b),
    as in GINE (Hu et al., 2020).
    """

    def __init__(
        self, in_channels: int, out_channels: int, train_eps: bool = False, edge_dim: int | None = None
    ) -> None:
        super().__init__(aggr="sum")
        hidden = max(out_channels, 32)  # a ReLU only as wide as two classes often dies
        self.lin_in, self.lin_out = Linear(in_channels, hidden), Linear(hidden, out_channels)
        self.lin_edge = Linear(edge_dim, in_channels) if edge_dim else None
        self.eps = nn.Parameter(torch.zeros(())) if train_eps else 0.0
        self.narrowing = hidden < in_channels

    @property
    def sparse_input(self) -> bool:
        return self.narrowing and self.lin_edge is None

    def forward(self, x: Tensor, edge_index: Tensor | Graph, edge_attr: Tensor | None = None) -> Tensor:
        if not isinstance(graph := edge_index, Graph):
            out = self.lin_in(self.own(x) + self.propagate(edge_index, x=x, edge_attr=edge_attr))
        elif self.lin_edge is not None:
            messages = self.edges(x, graph).relu_sum(graph.sources(x), self.lin_edge)
            out = self.lin_in(messages.add_(self.own(graph.targets(x))))
        elif self.narrowing:  # sums commute with the first Linear, so take them after it
            x = linear(x, self.lin_in.weight)
            out = graph.aggregate(x, "sum", plus=self.own(graph.targets(x))) + self.lin_in.bias
        else:
            out = self.lin_in(graph.aggregate(x, "sum", plus=self.own(graph.targets(x))))
        return self.lin_out(out.relu_())

    def own(self, x: Tensor) -> Tensor:
        return (1 + self.eps) * x if isinstance(self.eps, Tensor) else x

    def message(self, x_j: Tensor, edge_attr: Optional[Tensor]) -> Tensor:
        return x_j if self.lin_edge is None else (x_j + self.lin_edge(edge_attr)).relu()
