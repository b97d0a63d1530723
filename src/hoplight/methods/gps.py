"""GPS (Rampášek et al., 2022): a whole model and a transform. It imports nothing of hoplight's."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GINConv, GINEConv, global_add_pool
from torch_geometric.utils import to_dense_adj, to_dense_batch

MAX_NODES = 5000  # Walks and attention both need a nodes-by-nodes matrix.


class RandomWalks:
    """Adds `returns` [nodes, steps]: the chance that a random walk is back at its start after 1, 2, ... steps."""

    def __init__(self, steps: int = 16) -> None:
        self.steps = steps

    def __call__(self, data: Data) -> Data:
        if data.num_nodes > MAX_NODES:
            raise ValueError(f"GPS is for graphs of up to {MAX_NODES:,} nodes, and this has {data.num_nodes:,}")
        adjacency = to_dense_adj(data.edge_index, max_num_nodes=data.num_nodes)[0]
        step = adjacency / adjacency.sum(1, keepdim=True).clamp(min=1)
        walk, returns = torch.eye(data.num_nodes), []
        for _ in range(self.steps):
            walk = walk @ step
            returns.append(walk.diagonal())
        data.returns = torch.stack(returns, dim=1)
        return data


class GPSLayer(nn.Module):
    """Message passing and attention side by side, then an MLP. Each has a residual and a batch norm."""

    def __init__(self, channels: int, heads: int, dropout: float, edge_dim: int | None) -> None:
        super().__init__()
        update = nn.Sequential(nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, channels))
        self.local = GINEConv(update, edge_dim=edge_dim) if edge_dim else GINConv(update)
        self.attention = nn.MultiheadAttention(channels, heads, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(channels, 2 * channels), nn.ReLU(), nn.Linear(2 * channels, channels))
        self.local_norm, self.attention_norm, self.mlp_norm = (nn.BatchNorm1d(channels) for _ in range(3))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, data: Data) -> Tensor:
        edge_inputs = [data.edge_attr] if isinstance(self.local, GINEConv) else []
        near = self.local(x, data.edge_index, *edge_inputs)
        near = self.local_norm(x + self.dropout(near))

        # Each graph is a row of [graphs, nodes, channels], so that attention stays within it.
        padded, is_node = to_dense_batch(x, data.batch)
        padding = ~is_node & is_node.any(1, keepdim=True)  # Masking all of a graph without nodes would give NaN.
        far, _ = self.attention(padded, padded, padded, key_padding_mask=padding, need_weights=False)
        far = self.attention_norm(x + self.dropout(far[is_node]))

        x = near + far
        return self.mlp_norm(x + self.dropout(self.mlp(x)))


class GPS(nn.Module):
    """A graph transformer whose nodes know their surroundings from `RandomWalks`.

    Args:
        hidden_channels: The width of every layer.
        num_layers: How many GPS layers.
        heads: Attention heads, which share the width.
        dropout: On each branch of a layer.
        walk_channels: How much of the first layer's width encodes the random walks.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        edge_dim: int | None = None,
        hidden_channels: int = 64,
        num_layers: int = 3,
        heads: int = 4,
        dropout: float = 0.1,
        walk_channels: int = 16,
    ) -> None:
        super().__init__()
        self.embed_nodes = nn.Linear(in_channels, hidden_channels - walk_channels)
        self.embed_walks = nn.LazyLinear(walk_channels)  # It takes any number of steps.
        self.layers = nn.ModuleList(GPSLayer(hidden_channels, heads, dropout, edge_dim) for _ in range(num_layers))
        self.head = nn.Sequential(
            nn.Linear(hidden_channels, hidden_channels), nn.ReLU(), nn.Linear(hidden_channels, out_channels)
        )

    def forward(self, data: Data, embeddings: bool = False) -> Tensor:
        x = torch.cat([self.embed_nodes(data.x), self.embed_walks(data.returns)], dim=1)
        for layer in self.layers:
            x = layer(x, data)
        if data.batch is not None:
            x = global_add_pool(x, data.batch, data.num_graphs)
        return x if embeddings else self.head(x)
