from torch import Tensor

from hoplight.engine.ops.dropout import Dropout
from hoplight.graph import Graph
from hoplight.models.layer import Layer, Linear


class TransformerLayer(Layer):
    """Shi et al., 2021: W_skip x_i + Σ_j softmax_j(W_query x_i · W_key x_j / √out_channels) W_value x_j.

    j runs over i's neighbours. [nodes, in_channels] -> [nodes, heads * out_channels], or [nodes, out_channels]
    with the heads averaged. The weights have the names that they have in PyG's TransformerConv.
    """

    sparse_input = True

    def __init__(
        self, in_channels: int, out_channels: int, heads: int = 1, concat: bool = True, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.heads, self.concat, self.scale = heads, concat, out_channels**-0.5
        self.lin_query, self.lin_key, self.lin_value = (Linear(in_channels, heads * out_channels) for _ in range(3))
        self.lin_skip = Linear(in_channels, heads * out_channels if concat else out_channels)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, edge_index: Tensor | Graph) -> Tensor:
        edges = self.edges(x, edge_index)
        own = edges.targets(x)
        keys, values = edges.sources(x, through=self.lin_key), edges.sources(x, through=self.lin_value)
        alpha = edges.softmax(edges.dot_scores(self.lin_query(own), keys, self.heads).mul_(self.scale))
        out = edges.weighted_sum(self.dropout(alpha), values)
        return self.lin_skip(own, onto=out if self.concat else out.unflatten(1, (self.heads, -1)).mean(1))
