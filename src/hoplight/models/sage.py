from typing import Optional

from torch import Tensor
from torch_geometric.utils import scatter

from hoplight.engine.ops.unit import unit_rows_
from hoplight.graph import Graph
from hoplight.models.layer import Layer, Linear


class SAGELayer(Layer):
    """Hamilton et al., 2017: W_l x_i + b_l + mean over neighbours j of (W_r x_j + b_r), L2-normalised.

    [nodes, in_channels] -> [nodes, out_channels]. A node without neighbours gets W_l x_i + b_l alone.
    """

    sparse_input = True

    def __init__(self, in_channels: int, out_channels: int, normalize: bool = True, bias: bool = True) -> None:
        super().__init__(aggr=None)
        self.lin_l = Linear(in_channels, out_channels, bias=bias)
        self.lin_r = Linear(in_channels, out_channels, bias=bias)
        self.normalize = normalize

    def forward(self, x: Tensor, edge_index: Tensor | Graph) -> Tensor:
        if isinstance(graph := edge_index, Graph):
            out = self.lin_l(graph.targets(x), onto=graph.aggregate(x, "mean", self.lin_r.weight))
            if self.lin_r.bias is not None:  # the mean of b_r is b_r, if there is anything to average
                out.addr_(graph.has_neighbours.to(out.dtype), self.lin_r.bias.to(out.dtype))
        else:
            out = self.lin_l(x) + self.propagate(edge_index, x=self.lin_r(x))
        return unit_rows_(out) if self.normalize else out

    def message(self, x_j: Tensor) -> Tensor:
        return x_j  # [edges, out_channels]: W_r x_j + b_r of each edge's source

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: Optional[int] = None) -> Tensor:
        return scatter(inputs, index, dim=0, dim_size=dim_size, reduce="mean")
