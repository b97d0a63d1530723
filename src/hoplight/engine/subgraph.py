"""A piece of a prepared graph: a batch of molecules, a sampled hop, or one rank's part."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from hoplight.engine.graph import Graph, Norm
from hoplight.engine.ops.backend import moved
from hoplight.engine.ops.sparse import Sparsity


class Subgraph(Graph):
    """The `chosen` entries of a whole graph, renumbered. Their values still come from the whole graph's degrees.

    The whole graph may be on the host.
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
        return False

    @cached_property
    def num_edges(self) -> int:
        return int(self._pick(self.whole.per_entry("count")).sum())

    def per_entry(self, name: str) -> Tensor:
        if ("entries", name) not in self._kept:
            with torch.inference_mode(False):  # Training may reuse what an evaluation computed.
                self._kept["entries", name] = moved(self._pick(self.whole.per_entry(name)), self.sparsity.col.device)
        return self._kept["entries", name]

    def _normalise(self, norm: Norm, dtype: torch.dtype) -> Tensor:
        values = self._pick(self.whole.values(norm, dtype))
        return moved(values if self.boost is None else values * self.boost.to(values), self.sparsity.col.device)

    def _pick(self, values: Tensor) -> Tensor:
        return values[self.chosen] if isinstance(self.chosen, slice) else values.index_select(0, self.chosen)


class Slice(Subgraph):
    """A batch: consecutive graphs of a `whole` that is many. All that it has is a slice of what the whole has."""

    def __init__(
        self,
        whole: Graph,
        nodes: slice,
        entries: slice,
        find_edges: Callable[[], slice],
        symmetric: bool,
        has_empty_graph: bool,
    ) -> None:
        self.nodes, self.find_edges, self.has_empty_graph = nodes, find_edges, has_empty_graph
        super().__init__(whole, self._cut(whole.sparsity, entries), entries, symmetric=symmetric)

    @property
    def is_closed(self) -> bool:
        return True

    @cached_property
    def edges(self) -> dict[str, Tensor]:
        chosen, whole = self.find_edges(), self.whole.edges
        with torch.inference_mode(False):  # Training may reuse what an evaluation computed.
            edges = {name: values[chosen] for name, values in whole.items() if name != "edge_index"}
            return {"edge_index": whole["edge_index"][:, chosen] - self.nodes.start, **edges}

    @cached_property
    def edge_sparsity(self) -> Sparsity:
        with torch.inference_mode(False):
            return self._cut(self.whole.edge_sparsity, self.find_edges())

    def _cut(self, whole: Sparsity, entries: slice) -> Sparsity:
        ptr = whole.ptr[self.nodes.start : self.nodes.stop + 1] - entries.start
        return Sparsity(ptr, whole.col[entries] - self.nodes.start, self.nodes.stop - self.nodes.start)
