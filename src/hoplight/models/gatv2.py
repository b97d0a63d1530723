import torch
from torch import Tensor, nn
from torch_geometric.nn.inits import glorot

from hoplight.engine.ops.dropout import Dropout
from hoplight.graph import Graph
from hoplight.models.layer import Layer, Linear


class GATv2Layer(Layer):
    """Brody et al., 2022: Σ_j softmax_j(a · LeakyReLU(W_r x_i + W_l x_j)) W_l x_j + b.

    j runs over i's neighbours and i itself. [nodes, in_channels] -> [nodes, heads * out_channels],
    or [nodes, out_channels] with the heads averaged. The weights have the names that they have in PyG's GATv2Conv.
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
        super().__init__()
        self.heads, self.concat, self.slope = heads, concat, negative_slope
        self.lin_l, self.lin_r = Linear(in_channels, heads * out_channels), Linear(in_channels, heads * out_channels)
        self.att = nn.Parameter(torch.empty(1, heads, out_channels))
        self.bias = nn.Parameter(torch.zeros(heads * out_channels if concat else out_channels))
        self.dropout = Dropout(dropout)
        for weight in self.lin_l.weight, self.lin_r.weight, self.att:
            glorot(weight)

    def forward(self, x: Tensor, edge_index: Tensor | Graph) -> Tensor:
        edges = self.edges(x, edge_index, self_loops=True)
        sources, targets = edges.sources(x, through=self.lin_l), self.lin_r(edges.targets(x))
        alpha = edges.softmax(edges.additive_scores(targets, sources, self.att, self.slope))  # [edges, heads]
        out = edges.weighted_sum(self.dropout(alpha), sources)
        return (out if self.concat else out.unflatten(1, (self.heads, -1)).mean(1)).add_(self.bias)
