"""The one network: layers with norm, ReLU and dropout between them, then pooling and a head."""

import inspect
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from hoplight.engine.ops.activation import activate
from hoplight.engine.ops.backend import at_least_float32
from hoplight.engine.ops.dropout import dropout
from hoplight.engine.ops.sparse import Csr
from hoplight.graph import Features, Graph
from hoplight.models.build import build_layer
from hoplight.models.layer import Layer, Linear

NormName = Literal["batch", "layer"]
Pooling = Literal["mean", "sum", "max"]


def pool(x: Tensor, batch: Tensor, size: int, how: Pooling) -> Tensor:
    """A row for each graph; zeros for one without nodes."""
    if how == "max":
        return scatter(x, batch, dim=0, dim_size=size, reduce="max")
    total = x.new_zeros(size, x.size(1)).index_add_(0, batch, x)
    return total if how == "sum" else total / batch.bincount(minlength=size).clamp_(min=1).unsqueeze(1)


class Block(nn.Module):
    """One hop: the layer and its residual, then (unless these are the logits) norm, ReLU and dropout."""

    def __init__(self, before: nn.Module | None, layer: nn.Module, skip: Linear | None, edge_features: bool) -> None:
        super().__init__()
        self.before, self.layer, self.skip = before, layer, skip
        self.norm: nn.Module | None = None
        self.dropout: float | None = None  # None: no activation either
        takes = inspect.signature(layer.forward).parameters
        self.edge_inputs = {"edge_weight", *["edge_attr"] * edge_features} & set(takes)

    def forward(self, x: Features, graph: Graph | Tensor, **edges: Tensor | None) -> Tensor:
        prepared = graph if isinstance(graph, Graph) else None
        if prepared and not isinstance(self.layer, Layer):
            graph, edges = prepared.edges["edge_index"], dict(prepared.edges)
        edges = edges and {name: edges[name] for name in self.edge_inputs if edges.get(name) is not None}
        out = self.layer(x if self.before is None else self.before(x), graph, **edges)
        if self.skip is not None:
            out = out + self.skip(prepared.targets(x) if prepared else x)
        if self.dropout is None:
            return out
        norm: Any = self.norm
        if isinstance(norm, nn.LayerNorm):
            out, norm = norm(out), None
        return activate(out, norm, self.dropout * self.training, prepared.total if prepared else None)


class Network(nn.Module):
    """Node features -> logits for each node or, with `pooling`, for each graph.

    `widths` are the hidden layers'. With neither pooling nor a head, one more layer gives the logits.
    """

    def __init__(
        self,
        layer: type[nn.Module],
        in_channels: int,
        widths: Sequence[int],
        out_channels: int,
        *,
        norm: NormName | None = None,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        input_linear: bool = False,
        residual: bool = False,
        pooling: Pooling | None = None,
        head: Sequence[int] | None = None,
        heads: int = 1,
        edge_dim: int = 0,
        layer_args: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.input_dropout, self.pooling = input_dropout, pooling
        self.stem = Linear(in_channels, widths[0]) if input_linear and widths else None
        headless = pooling is None and head is None
        self.widths = [in_channels if self.stem is None else widths[0], *widths, *[out_channels] * headless]

        self.blocks = nn.ModuleList()
        for depth, (width, out) in enumerate(pairwise(self.widths), start=1):
            last = depth == len(self.widths) - 1
            before, conv = build_layer(layer, width, out, last and headless, heads, edge_dim, layer_args or {})
            block = Block(before, conv, Linear(width, out) if residual else None, edge_dim > 0)
            if not (last and headless):
                block.norm = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}[norm](out) if norm else None
                block.dropout = 0.0 if last and pooling else dropout
            self.blocks.append(block)

        self.head = nn.Sequential()
        if not headless:
            sizes = [self.widths[-1], *(head or [])]
            for width, out in pairwise(sizes):
                self.head.extend([nn.Linear(width, out), nn.ReLU(), nn.Dropout(dropout)])
            self.head.append(nn.Linear(sizes[-1], out_channels))

    @property
    def layer(self) -> Any:
        return self.blocks[0].layer

    @property
    def edge_inputs(self) -> Any:
        """Which of edge_weight and edge_attr reach the layers."""
        return self.blocks[0].edge_inputs

    @property
    def sparse_input(self) -> bool:
        return self.stem is not None or getattr(self.layer, "sparse_input", False)

    def forward(
        self,
        x: Features,
        edge_index: Tensor | Graph | list[Graph],
        batch: Tensor | None = None,
        batch_size: int | None = None,
        embeddings: bool = False,
        **edges: Tensor | None,
    ) -> Tensor:
        """Logits, or with `embeddings` what the classifier sees.

        `edge_index` is PyG's, a prepared graph, or a prepared graph for each layer. `batch` gives each
        node's graph, as in PyG. `edges` may hold `edge_weight` and `edge_attr`.
        """
        for index in range(self.depth(embeddings)):
            x = self.hop(index, x, edge_index[index] if isinstance(edge_index, list) else edge_index, **edges)
        assert isinstance(x, Tensor)
        return self.readout(x, batch, batch_size, embeddings)

    def depth(self, embeddings: bool = False) -> int:
        return len(self.blocks) - (embeddings and not self.head)

    def readout(self, x: Tensor, batch: Tensor | None, batch_size: int | None, embeddings: bool) -> Tensor:
        if self.pooling:
            batch = x.new_zeros(len(x), dtype=torch.long) if batch is None else batch
            x = pool(
                at_least_float32(x), batch, int(batch.max()) + 1 if batch_size is None else batch_size, self.pooling
            )
        return x if embeddings else self.head(x)

    def hop(self, index: int, x: Features, graph: Graph | Tensor, **edges: Tensor | None) -> Tensor:
        if index == 0:
            if isinstance(graph, Graph) and x is graph.constant and self.sparse_input:
                x = graph.sparse_constant or x
            if p := self.input_dropout * self.training:
                x = Csr(x.sparsity, dropout(x.values, p)) if isinstance(x, Csr) else dropout(x, p)
            if self.stem is not None:
                x = self.stem(x)
        return self.blocks[index](x, graph, **edges)
