"""The default model for one graph: the stack, a linear model and label propagation, trained as one sum of logits.

Each of the three is the best on some graphs, and training finds out how much to trust which.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import APPNP

from hoplight import UserError
from hoplight.graph import Graph
from hoplight.models import Linear, Stack, attribute

TRUST_SCALE = 10.0  # Adam moves a weight by about the learning rate a step, which is too slow for a factor of logits.


class NodeNet(Stack):
    """stack(x, labels) + Linear(x) + Σ_k trust_k · √(the mean of the known labels k hops away).

    Args:
        label_inputs: Show the model the labels of other training nodes.
    """

    def __init__(self, in_channels: int, out_channels: int, label_inputs: bool = True, **kwargs: Any) -> None:
        super().__init__(in_channels, out_channels, **kwargs)
        if self.pooling or self.stem is None:
            raise UserError("node-net needs the nodes of one graph, and --model.input_linear. Name another --model.")
        self.label_inputs = label_inputs  # It asks the data module for `known_labels`.
        self.linear = Linear(in_channels, out_channels, bias=False)
        self.embed_labels = nn.Linear(out_channels + 1, self.widths[0], bias=False)
        self.trust = nn.Parameter(torch.full([len(self.blocks)], 1 / TRUST_SCALE))
        self.spread = APPNP(K=1, alpha=0.0)  # This is Â x, edge by edge.
        nn.init.zeros_(self.linear.weight)
        nn.init.uniform_(self.embed_labels.weight, -1, 1)
        nn.init.zeros_(self.embed_labels.weight[:, -1])

    @property
    def inputs(self) -> set[str]:
        return super().inputs | {"edge_weight"}

    def forward(self, data: Data, embeddings: bool = False) -> Tensor:
        x, labels = attribute(data, "x"), attribute(data, "known_labels")
        if labels is None:
            labels = x.new_zeros(len(x), self.embed_labels.in_features)
        hidden, _, logits = self.pass_messages(data, (x, labels), embeddings)
        return hidden if embeddings else self.head(hidden) + logits

    def hop(self, index: int, x: Any, graph: Any, batch: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Three things travel from hop to hop: the stack's activations, the spreading labels, and the other logits."""
        prepared = isinstance(graph, Graph)
        if index == 0:
            features, labels = x
            hidden = self.prepare_input(features, graph) + self.embed_labels(labels)
            logits = self.linear(graph.sparse_if_possible(features) if prepared else features)
        else:
            hidden, labels, logits = x

        if prepared:
            labels, logits = graph.aggregate(labels, "gcn"), graph.targets(logits)
        else:
            labels = self.spread(labels, graph["edge_index"], graph.get("edge_weight"))
        mean_label = labels[:, :-1] / labels[:, -1:].clamp(min=1e-9)
        vote = mean_label / (mean_label.abs() + 1e-4).sqrt()  # The root lets a few votes count among many classes.
        logits = logits + TRUST_SCALE * self.trust[index] * vote
        return self.blocks[index](hidden, graph, batch), labels, logits
