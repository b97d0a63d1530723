"""Link prediction as a task: any model embeds the nodes, and a decoder scores pairs of them."""

import copy
from typing import Any, Literal

import torch
from torch import Tensor, nn

from hoplight.data import GraphDataModule
from hoplight.engine.ops.backend import at_least_float32
from hoplight.engine.ops.pairs import pair_product
from hoplight.links.decoders import DECODERS
from hoplight.links.module import LinkDataModule
from hoplight.links.pair_features import PairFeatures, Surroundings
from hoplight.messages import UserError
from hoplight.models import attribute
from hoplight.models.whole import call_model
from hoplight.tasks import Task
from hoplight.tasks.inputs import as_graph_data

CHUNK = 2**13  # Pairs are decoded this many at a time in evaluation, which keeps them in the cache.


class LinkTask(Task):
    """`out` and `batch.y` have a row for each edge to predict: the edge itself, then its negatives.

    Args:
        decoder: What scores a pair: the dot product, an MLP too, or also common neighbours and feature similarity.
        width: Of the nodes' embeddings, which are the model's out_channels.
        node_embeddings: Learned inputs for each node. By default 32 if the nodes have no features, else none.
        negatives: For each training edge.
        near_negatives: How many of those are drawn by a short random walk, and not from the whole graph.
        similar_negatives: How many are drawn from the nodes with the most similar features.
    """

    def __init__(
        self,
        *args: Any,
        decoder: Literal["dot", "mlp", "ncn"] = "ncn",
        width: int = 64,
        node_embeddings: int | None = None,
        negatives: int = 6,
        near_negatives: int = 0,
        similar_negatives: int = 0,
        **kwargs: Any,
    ) -> None:
        if min(width, negatives) < 1 or min(near_negatives, similar_negatives, node_embeddings or 0) < 0:
            raise UserError("Give --task.width and --task.negatives of 1 or more, and the other counts of 0 or more.")
        if near_negatives + similar_negatives > negatives:
            raise UserError("--task.near_negatives and .similar_negatives are part of --task.negatives. Raise that.")
        self.width, self.node_embeddings = width, node_embeddings
        super().__init__(*args, **kwargs)
        about = self.spec["about"]
        self.decoder = DECODERS[decoder](width, symmetric=not self.spec["directed"])
        self.embeddings = None
        if self.embedded_width():
            self.embeddings = nn.Parameter(0.1 * torch.randn(about["num_nodes"], self.embedded_width()))

    @classmethod
    def data_for(cls, source: GraphDataModule, options: Any) -> GraphDataModule:
        counts = (options.get(f"{kind}negatives", 0) for kind in ("", "near_", "similar_"))
        return LinkDataModule(source, tuple(counts))

    def embedded_width(self) -> int:
        if self.node_embeddings is None:
            return 32 if self.spec["about"].get("degree_features") else 0
        return self.node_embeddings

    def model_sizes(self) -> dict[str, Any]:
        sizes = super().model_sizes()
        return sizes | {"inputs": sizes["inputs"] + self.embedded_width(), "outputs": self.width, "level": "node"}

    def forward(self, batch: Any, *args: Any, embeddings: bool = False, **kwargs: Any) -> Tensor:
        """The logits of the pairs in `edge_label_index`, or without that of the edges. Or each node's embedding."""
        batch = as_graph_data("node", batch, *args, **kwargs)
        nodes = self.encode(batch)
        if embeddings:
            return nodes
        pairs = attribute(batch, "edge_label_index" if "edge_label_index" in batch else "edge_index")
        logits = self.decode(
            at_least_float32(self.decoder.as_source(nodes)), nodes, pairs, *self.pair_inputs(batch, pairs, nodes)
        )
        return logits if batch.original("y") is None else logits.view(batch.original("y").shape)

    def encode(self, batch: Any) -> Tensor:
        if self.embeddings is not None:
            batch, x, numbers = copy.copy(batch), attribute(batch, "x"), attribute(batch, "n_id")
            if numbers is None and len(x) != len(self.embeddings):
                raise UserError(f"The model has learned {len(self.embeddings):,} nodes. Give those, or their n_id.")
            learned = self.embeddings if numbers is None else self.embeddings.index_select(0, numbers)
            batch.x = torch.cat([x, learned.to(x)], dim=1)
        nodes = at_least_float32(call_model(self.network, batch))
        if nodes.size(1) != self.width:
            raise UserError(
                f"The model gives {nodes.size(1)} columns for each node. Return out_channels ({self.width})."
            )
        return nodes

    def decode(self, sources: Tensor, nodes: Tensor, pairs: Tensor, common: Any, features: Tensor | None) -> Tensor:
        """`sources` are the `nodes` as the decoder takes the first end of a pair."""
        size, logits = max(1, pairs.size(1)) if torch.is_grad_enabled() else CHUNK, []
        for start in range(0, max(1, pairs.size(1)), size):
            rows = slice(start, start + size)
            product = pair_product(sources, nodes, pairs[:, rows])
            extra = (None, None) if features is None else (common.rows(rows), features[rows])
            logits.append(self.decoder(product, nodes, *extra))
        return at_least_float32(torch.cat(logits))

    def pair_inputs(self, batch: Any, pairs: Tensor, nodes: Tensor) -> tuple[Any, Any]:
        """Our loaders bring them. For a caller's own tensors they are computed here."""
        if not self.decoder.uses_pair_features:
            return None, None
        if "pair_features" in batch:
            return attribute(batch, "common_neighbours"), attribute(batch, "pair_features")
        features = PairFeatures(pairs.cpu(), Surroundings.of(batch.x, batch.edge_index, self.spec))
        return features.common_matrix(None, nodes.device, nodes.dtype), features.as_inputs(nodes.device, nodes.dtype)
