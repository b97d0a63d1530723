"""GIN as Xu et al. (2019) published it: batch norm inside each MLP, and a prediction from every layer."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch
from torch_geometric.nn import GINConv, global_add_pool


class PaperGIN(nn.Module):
    """The sum over layers of Linear(the sum of a graph's rows). The first layer sees no edges.

    Args:
        hidden_channels: The width of every layer.
        num_layers: Rounds of message passing.
        dropout: On each layer's logits.
    """

    def __init__(
        self, in_channels: int, out_channels: int, hidden_channels: int = 32, num_layers: int = 4, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.first = _mlp(in_channels, hidden_channels)
        self.convs = nn.ModuleList(GINConv(_mlp(hidden_channels, hidden_channels)) for _ in range(num_layers))
        self.head = nn.ModuleList(nn.Linear(hidden_channels, out_channels) for _ in range(num_layers + 1))
        self.dropout = nn.Dropout(dropout)

    def forward(self, data: Batch) -> Tensor:
        layers = [self.first(data.x)]
        for conv in self.convs:
            layers.append(conv(layers[-1], data.edge_index))
        pooled = [global_add_pool(x, data.batch, data.num_graphs) for x in layers]
        return torch.stack([self.dropout(head(x)) for head, x in zip(self.head, pooled, strict=True)]).sum(0)


def _mlp(in_width: int, width: int) -> nn.Module:
    first = nn.Linear(in_width, width), nn.BatchNorm1d(width), nn.ReLU()
    return nn.Sequential(*first, nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU())
