from typing import Optional

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn.inits import glorot
from torch_geometric.utils import add_self_loops, remove_self_loops, scatter, softmax

from hoplight.engine.ops.linear import linear
from hoplight.graph import Graph
from hoplight.models.layer import Layer, Linear


class GATLayer(Layer):
    """Veličković et al., 2018: Σ_j softmax_j(LeakyReLU(a_src · W x_j + a_dst · W x_i)) W x_j + b.

    j runs over i's neighbours and i itself. [nodes, in_channels] -> [nodes, heads * out_channels],
    or [nodes, out_channels] with the heads averaged. `dropout` drops attention coefficients.
    """

    sparse_input = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(aggr=None, node_dim=0)
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
        self.concat, self.slope, self.dropout = concat, negative_slope, dropout
        self.lin = Linear(in_channels, heads * out_channels, bias=False)
        self.att_src = nn.Parameter(torch.empty(heads, out_channels))
        self.att_dst = nn.Parameter(torch.empty(heads, out_channels))
        self.bias = nn.Parameter(torch.zeros(heads * out_channels if concat else out_channels))
        for weight in self.lin.weight, self.att_src, self.att_dst:
            glorot(weight)

    def forward(self, x: Tensor, edge_index: Tensor | Graph) -> Tensor:
        if isinstance(graph := edge_index, Graph):
            x, source, target = self.score(graph.sources(x, through=self.lin))
            dropout = self.dropout if self.training else 0.0
            out = graph.attend(x, source, graph.targets(target), self.slope, dropout)
        else:
            x, source, target = self.score(self.lin(x))
            edge_index, _ = add_self_loops(remove_self_loops(edge_index)[0], num_nodes=len(x))
            alpha = self.edge_updater(edge_index, score=(source, target))
            out = self.propagate(edge_index, x=x, alpha=alpha)
        return (out if self.concat else out.unflatten(1, self.att_src.shape).mean(1)).add_(self.bias)

    def score(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """W x, and each node's scores as a source and as a target: [nodes, heads] each."""
        vectors = torch.cat([torch.block_diag(*self.att_src), torch.block_diag(*self.att_dst)])
        source, target = linear(x, vectors).chunk(2, dim=1)  # one pass over x for all heads
        return x, source, target

    def edge_update(self, score_j: Tensor, score_i: Tensor, index: Tensor, dim_size: Optional[int]) -> Tensor:
        return softmax(F.leaky_relu(score_j + score_i, self.slope), index, num_nodes=dim_size)  # [edges, heads]

    def message(self, x_j: Tensor, alpha: Tensor) -> Tensor:
        return F.dropout(alpha, self.dropout, self.training).repeat_interleave(self.att_src.size(1), dim=1) * x_j

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: Optional[int] = None) -> Tensor:
        return scatter(inputs, index, dim=0, dim_size=dim_size, reduce="sum")
