"""The built-in model: a stack of layers with norm, activation and dropout between them, then pooling and a head."""

from functools import partial
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from hoplight.engine.batch import EDGES, GraphData, attribute
from hoplight.engine.norm import BatchNorm
from hoplight.engine.ops.dropout import Dropout
from hoplight.graph import Features, Graph
from hoplight.messages import UserError
from hoplight.models.block import Block
from hoplight.models.build import build_layer, gives_unit_rows
from hoplight.models.layer import Linear
from hoplight.models.pooling import pool
from hoplight.names import resolve_class

NORMS = {"batch": BatchNorm, "layer": nn.LayerNorm, None: nn.Identity}
ACTIVATIONS = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "prelu": nn.PReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}
MAX_LAYERS, MAX_WIDTH = 1024, 2**15


class Stack(nn.Module):
    """Layers of one kind, from node features to logits for each node or graph.

    Args:
        layer: The layer's import path. `--model` sets it.
        hidden_channels: One width, or a list with one for each hidden layer.
        num_layers: Message-passing layers; by default as many as the list calls for, else 3.
        norm: What follows each hidden layer.
        activation: After the norm, and in the head.
        dropout: After the activation, except just before pooling.
        input_dropout: On the input features.
        graph_dropout: On the features of whole graphs, such as descriptors.
        input_linear: Begin with a Linear to the first width.
        residual: Add to each layer's output a Linear of its input (true), or the input itself where the widths agree.
        pooling: How a graph's nodes become one vector. Unused on node-level data.
        head: Hidden widths of a final MLP; [] is one Linear. With null, a node-level network ends in a layer.
        heads: Attention heads, which share a layer's width. A layer that gives logits has one.
        edge_features: Give the data's edge features to the layers. With auto, if it has any.
        layer_args: Further arguments of the layer's class.
        unit_rows: Let a layer that scales its rows to length 1, as GraphSAGE does, do so.
        unit_logits: Let it do so to the logits too.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        edge_dim: int | None = None,
        graph_dim: int = 0,
        level: Literal["node", "graph"] = "node",
        layer: str = "hoplight.models.GCNLayer",
        hidden_channels: int | list[int] = 64,
        num_layers: int | None = None,
        norm: Literal["batch", "layer"] | None = None,
        activation: Literal["relu", "leaky_relu", "prelu", "elu", "gelu", "silu", "tanh"] = "relu",
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        input_linear: bool = False,
        residual: bool | Literal["identity"] = False,
        pooling: Literal["mean", "sum", "max", "sum_and_mean"] = "mean",
        head: list[int] | None = None,
        heads: int = 4,
        edge_features: bool | Literal["auto"] = False,
        layer_args: dict[str, Any] | None = None,
        unit_logits: bool = False,
        unit_rows: bool = True,
        graph_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        _check_rates(dropout=dropout, input_dropout=input_dropout, graph_dropout=graph_dropout)
        _check_sizes(MAX_WIDTH, hidden_channels=hidden_channels, head=head, heads=heads)
        _check_sizes(MAX_LAYERS, num_layers=num_layers)
        uses_edges = bool(edge_dim) if edge_features == "auto" else bool(edge_features)
        if uses_edges and not edge_dim:
            raise UserError("--model.edge_features is on, but the data has no edge features. Turn it off.")
        layer_class, layer_args = resolve_class(layer, nn.Module, "layer"), layer_args or {}
        if not unit_rows and gives_unit_rows(layer_class, layer_args):
            layer_args = layer_args | {"normalize": False}
        self.pooling = pooling if level == "graph" else None
        self.graph_dim = graph_dim
        has_head = level == "graph" or head is not None
        hidden = _hidden_widths(hidden_channels, num_layers, has_head)

        def block(in_width: int, out_width: int, heads: int, arguments: dict[str, Any], *after: nn.Module) -> Block:
            used_edge_dim = edge_dim if uses_edges and edge_dim else 0
            before, conv = build_layer(layer_class, in_width, out_width, heads, used_edge_dim, arguments)
            return Block(before, conv, _skip(residual, in_width, out_width), uses_edges, *after)

        self.input_dropout, self.graph_dropout = Dropout(input_dropout), Dropout(graph_dropout)
        self.stem = Linear(in_channels, hidden[0]) if input_linear and hidden else None
        self.widths = [in_channels if self.stem is None else hidden[0], *hidden]
        self.blocks: Any = nn.ModuleList()
        for depth, (in_width, out_width) in enumerate(pairwise(self.widths), start=1):
            before_pooling = self.pooling and depth == len(hidden)
            after = NORMS[norm](out_width), ACTIVATIONS[activation](), Dropout(0.0 if before_pooling else dropout)
            self.blocks.append(block(in_width, out_width, layer_args.get("heads", heads), layer_args, *after))

        self.head = nn.Sequential()
        if has_head:
            pooled_width = 2 * self.widths[-1] if self.pooling == "sum_and_mean" else self.widths[-1]
            sizes = [pooled_width + graph_dim, *(head or [])]
            for in_width, out_width in pairwise(sizes):
                self.head.extend([nn.Linear(in_width, out_width), ACTIVATIONS[activation](), nn.Dropout(dropout)])
            self.head.append(nn.Linear(sizes[-1], out_channels))
        else:
            if not unit_logits and gives_unit_rows(layer_class, layer_args):
                layer_args = layer_args | {"normalize": False}
            self.blocks.append(block(self.widths[-1], out_channels, 1, layer_args))
            self.widths.append(out_channels)
        if residual == "identity" and all(block.skip is None for block in self.blocks):
            raise UserError("--model.residual identity needs a layer that keeps its width. Give one hidden width.")

    @property
    def hops(self) -> int | None:
        """How many hops to sample, or None if the layers cannot work on a piece of the graph."""
        return len(self.blocks) if self.blocks[0].works_on_pieces() else None

    @property
    def inputs(self) -> set[str]:
        """What it reads besides x and edge_index."""
        return self.blocks[0].inputs | {"graph_features"}

    def forward(self, data: Data, embeddings: bool = False) -> Tensor:
        """The logits or, with `embeddings`, what the layers give to the classifier."""
        x = self.pass_messages(data, attribute(data, "x"), embeddings)
        if self.pooling:
            x = pool(x, attribute(data, "batch"), getattr(data, "num_graphs", None), self.pooling)
        if embeddings:
            return x
        if self.graph_dim:
            x = torch.cat([x, self.graph_dropout(attribute(data, "graph_features").to(x))], dim=1)
        return self.head(x)

    def pass_messages(self, data: Data, x: Any, embeddings: bool) -> Any:
        """Every hop, on the prepared graph if there is one, and otherwise edge by edge."""
        depth = len(self.blocks) - 1 if embeddings and not self.head else len(self.blocks)
        hop = partial(self.hop, batch=attribute(data, "batch"))
        if isinstance(data, GraphData) and data.prepared is not None and not _learns_edge_weights(data):
            return data.graph.run(hop, x, depth)
        edges = {name: getattr(data, name) for name in EDGES}
        for index in range(depth):
            x = hop(index, x, edges)
        return x

    def hop(self, index: int, x: Any, graph: Graph | dict[str, Tensor], batch: Tensor | None) -> Any:
        if index == 0:
            x = self.prepare_input(x, graph)
        return self.blocks[index](x, graph, batch)

    def prepare_input(self, x: Any, graph: Graph | dict[str, Tensor]) -> Features:
        if isinstance(graph, Graph) and graph.is_constant(x) and (self.stem or self.blocks[0].takes_sparse_input()):
            x = graph.sparse_if_possible(x)
        x = self.input_dropout(x)
        return x if self.stem is None else self.stem(x)


def _learns_edge_weights(data: GraphData) -> bool:
    return data.edited("edge_weight") and getattr(data.edge_weight, "requires_grad", False)


def _skip(residual: bool | str, in_width: int, out_width: int) -> nn.Module | None:
    if residual == "identity":
        return nn.Identity() if in_width == out_width else None
    return Linear(in_width, out_width) if residual else None


def _hidden_widths(hidden: int | list[int], num_layers: int | None, has_head: bool) -> list[int]:
    """A width for each layer but one that gives logits. A list is cut, or its last width repeated, to fit."""
    if isinstance(hidden, int):
        hidden, num_layers = [hidden], num_layers or 3
    if not hidden:
        raise UserError("--model.hidden_channels is empty. Give a width, or a list of them.")
    if num_layers is None:
        return hidden
    count = num_layers if has_head else num_layers - 1
    return (hidden + [hidden[-1]] * count)[:count]


def _check_rates(**rates: float) -> None:
    for name, rate in rates.items():
        if not 0 <= rate < 1:
            raise UserError(f"--model.{name} is {rate}. Give at least 0 and less than 1.")


def _check_sizes(most: int, **options: int | list[int] | None) -> None:
    for name, value in options.items():
        sizes = value if isinstance(value, list) else [value]
        if not all(size is None or 1 <= size <= most for size in sizes):
            raise UserError(f"--model.{name} is {value}. Give 1 to {most:,}.")
