"""A piece of a prepared graph: a batch of molecules, a sampled hop, or one rank's part."""

import torch
from torch import Tensor

from hoplight.engine.graph import Graph, Norm
from hoplight.engine.ops.sparse import Sparsity


class Subgraph(Graph):
    """Some entries of a whole graph, renumbered. Their values still come from the whole graph's degrees."""

    def __init__(
        self, whole: Graph, sparsity: Sparsity, chosen: Tensor, boost: Tensor | None = None, symmetric: bool = False
    ) -> None:
        super().__init__(sparsity, whole.entries, symmetric)
        self.whole, self.chosen = whole, chosen
        self.boost = boost  # 1 / the chance that the entry was sampled, which keeps sums unbiased

    def per_entry(self, name: str) -> Tensor:
        return self._pick(self.whole.per_entry(name))

    def _normalise(self, norm: Norm, dtype: torch.dtype) -> Tensor:
        values = self._pick(self.whole.values(norm, dtype))
        return values if self.boost is None else values * self.boost.to(values)

    def _pick(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.chosen).to(self.sparsity.col.device)
