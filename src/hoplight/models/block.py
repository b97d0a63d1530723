"""One hop of the stack."""

from typing import Any

import torch
from torch import Tensor, nn

from hoplight.engine.norm import norm_relu_dropout, should_fuse
from hoplight.engine.ops.gradients import has_hooks
from hoplight.graph import Graph
from hoplight.messages import UserError
from hoplight.models.layer import Layer, forward_arguments


class Block(nn.Module):
    """dropout(activation(norm(layer(x) + skip(x)))). The block that gives logits has none of the first three."""

    def __init__(
        self,
        before: nn.Module | None,
        layer: nn.Module,
        skip: nn.Module | None,
        edge_features: bool,
        norm: nn.Module | None = None,
        activation: nn.Module | None = None,
        dropout: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.before, self.layer, self.skip = before, layer, skip
        self.norm = norm or nn.Identity()
        self.activation = activation or nn.Identity()
        self.dropout = dropout or nn.Identity()
        offered = {"edge_weight", "batch", "edge_attr"} if edge_features else {"edge_weight", "batch"}
        self.inputs = offered & forward_arguments(layer).keys()

    def forward(self, x: Any, graph: Graph | dict[str, Tensor], batch: Tensor | None = None) -> Tensor:
        """`graph` is the prepared graph, or PyG's `edge_index`, `edge_weight` and `edge_attr` by name."""
        out = self.convolve(x if self.before is None else self.before(x), graph, batch)
        if self.skip is not None:
            out = out + self.skip(graph.targets(x) if isinstance(graph, Graph) else x)
        norm, activation, dropout = self.norm, self.activation, self.dropout
        if should_fuse(out, norm, activation, dropout):
            return norm_relu_dropout(out, norm, dropout)
        return dropout(activation(norm(out)))

    def convolve(self, x: Any, graph: Any, batch: Tensor | None) -> Tensor:
        layer = self.layer
        if "edge_attr" in self.inputs and getattr(graph, "entries", graph).get("edge_attr") is None:
            raise UserError("The model needs edge_attr, with a row for each edge. Keep it in step with edge_index.")
        if "batch" in self.inputs and batch is None:  # All nodes belong to one graph.
            batch = torch.zeros(len(x), dtype=torch.long, device=x.device)
        if isinstance(graph, Graph) and isinstance(layer, Layer):
            return layer(x, graph, batch=batch) if "batch" in self.inputs else layer(x, graph)
        given = {**(graph.edges if isinstance(graph, Graph) else graph), "batch": batch}
        return layer(x, given["edge_index"], **{key: given[key] for key in self.inputs if given.get(key) is not None})

    def takes_graph(self) -> bool:
        return isinstance(self.layer, Layer) and self.layer.can_fuse()

    def works_on_pieces(self) -> bool:
        """A layer that takes `batch` looks at its whole graph."""
        return self.takes_graph() and "batch" not in self.inputs

    def takes_sparse_input(self) -> bool:
        adds_its_input = isinstance(self.skip, nn.Identity)
        watched = has_hooks(self) or has_hooks(self.layer)
        return self.works_on_pieces() and bool(self.layer.sparse_input) and not adds_its_input and not watched
