"""The peer's layers in DGL, which is optional: pip install --no-deps dgl==1.1.3. Each is called as PyG's are."""

import dgl
import torch.nn.functional as F
from dgl import nn as layers
from torch import nn


class Transformer(nn.Module):
    """PyG's TransformerConv in DGL's fused operations."""

    def __init__(self, inputs, width, heads):
        super().__init__()
        self.shape = heads, width
        self.query, self.key, self.value, self.skip = (nn.Linear(inputs, heads * width) for _ in range(4))

    def forward(self, graph, x):
        query, key, value = (lin(x).unflatten(1, self.shape) for lin in (self.query, self.key, self.value))
        alpha = dgl.ops.edge_softmax(graph, dgl.ops.u_dot_v(graph, key, query) * self.shape[1] ** -0.5)
        return dgl.ops.u_mul_e_sum(graph, value, alpha).flatten(1) + self.skip(x)


class Conv(nn.Module):
    def __init__(self, model, inputs, width, heads, unit_rows):
        super().__init__()
        if model == "gcn":
            self.layer = layers.GraphConv(inputs, width, allow_zero_in_degree=True)  # That skips a check in each step.
        elif model == "sage":
            self.layer = layers.SAGEConv(inputs, width, "mean", norm=F.normalize if unit_rows else None)
        elif model == "transformer":
            self.layer = Transformer(inputs, width // heads, heads)
        else:
            attention = layers.GATConv if model == "gat" else layers.GATv2Conv
            self.layer = attention(inputs, width // heads, heads, allow_zero_in_degree=True)

    def forward(self, x, graph):
        return self.layer(graph, x).flatten(1)


def prepare(edge_index, num_nodes, model):
    graph = dgl.graph(tuple(edge_index.int()), num_nodes=num_nodes)
    if model in ("gcn", "gat", "gatv2"):
        graph = graph.remove_self_loop().add_self_loop()
    graph.create_formats_()
    return graph
