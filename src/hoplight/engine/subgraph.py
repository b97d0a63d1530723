"""A piece of a prepared graph: a batch of molecules, a sampled hop, or one rank's part."""

import torch
from torch import Tensor

from hoplight.engine.graph import Graph, Norm
from hoplight.engine.ops.sparse import Sparsity


class Subgraph(Graph):
    """The `chosen` entries of a whole graph, renumbered. Their values still come from the whole graph's degrees.

    `boost` is 1 over the chance that an entry was sampled, which keeps sums unbiased.
    """

    def __init__(
        self,
        whole: Graph,
        sparsity: Sparsity,
        chosen: Tensor | slice,
        boost: Tensor | None = None,
        symmetric: bool = False,
        constant: Tensor | None = None,
    ) -> None:
        super().__init__(sparsity, whole.entries, symmetric, constant)
        self.whole, self.chosen, self.boost = whole, chosen, boost

    @property
    def is_closed(self) -> bool:
        return isinstance(self.chosen, slice)  # Only a batch of whole graphs is a slice.

    def per_entry(self, name: str) -> Tensor:
        if ("entries", name) not in self._kept:
            with torch.inference_mode(False):  # Training may reuse what an evaluation computed.
                self._kept["entries", name] = self._pick(self.whole.per_entry(name))
        return self._kept["entries", name]

    def _normalise(self, norm: Norm, dtype: torch.dtype) -> Tensor:
        values = self._pick(self.whole.values(norm, dtype))
        return values if self.boost is None else values * self.boost.to(values)

    def _pick(self, values: Tensor) -> Tensor:
        if isinstance(self.chosen, slice):
            return values[self.chosen]
        return values.index_select(0, self.chosen).to(self.sparsity.col.device)
