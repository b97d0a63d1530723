"""The prepared graph: what a layer aggregates and attends over.

The whole graph, a batch of molecules, a sampled hop and one rank's part all look alike here.
Messages flow from sources to targets, and the targets are always the first sources.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from hoplight.engine.ops.attention import attend
from hoplight.engine.ops.backend import moved, not_compiled
from hoplight.engine.ops.linear import linear
from hoplight.engine.ops.sparse import Csr, Sparsity, offsets
from hoplight.messages import UserError

Norm = Literal["sum", "mean", "mean.T", "gcn"]
Features = Tensor | Csr


def mirror(norm: Norm) -> Norm:
    """On an undirected graph, the norm whose matrix is this one's transpose."""
    return "mean.T" if norm == "mean" else norm


class Graph:
    """One sparse row a target. Each row starts with a slot for its self-loop, so every norm shares one sparsity.

    `entries` holds a value for each entry: "count" (how many real edges it stands for: 0 for an unused
    slot) and, where the data has them, "edge_weight" and "edge_attr". `constant` is an input that is the same
    in every step, and so is aggregated only once.
    """

    def __init__(
        self, sparsity: Sparsity, entries: dict[str, Tensor], symmetric: bool = False, constant: Tensor | None = None
    ) -> None:
        self.sparsity, self.entries, self.symmetric, self.constant = sparsity, entries, symmetric, constant
        self._constant_version = None if constant is None else constant._version  # Writing into it raises this.
        self._kept: dict[tuple[Any, ...], Any] = {}

    @staticmethod
    def from_edges(
        edge_index: Tensor, num_nodes: int, edge_weight: Tensor | None = None, edge_attr: Tensor | None = None
    ) -> "Graph":
        """Prepare PyG's `edge_index` as it is: nothing is merged or mirrored."""
        source, target = edge_index
        if edge_weight is not None and len(edge_weight) != len(source):
            raise UserError("edge_index was edited, but not edge_weight. Keep the same edges in both.")
        if edge_attr is not None and len(edge_attr) != len(source):
            edge_attr = None  # Code that drops edges often leaves it behind. A layer that needs it will say so.
        nodes, loop = torch.arange(num_nodes, device=source.device), source == target
        rows, columns = torch.cat([nodes, target[~loop]]), torch.cat([nodes, source[~loop]])
        sparsity, order = Sparsity.of(rows, columns, num_nodes, num_nodes)
        count = torch.cat([source[loop].bincount(minlength=num_nodes), torch.ones_like(source[~loop])])
        entries = {"count": count.int()[order]}
        for name, values, unused in ("edge_weight", edge_weight, 1), ("edge_attr", edge_attr, 0):
            if values is not None:
                slots = values.new_full((num_nodes, *values.shape[1:]), unused)
                slots[source[loop]] = values[loop]
                entries[name] = torch.cat([slots, values[~loop]])[order]
        return Graph(sparsity, entries)

    def run(self, hop: Callable[[int, Any, Any], Any], x: Any, hops: int) -> Any:
        """`x = hop(index, x, graph)` for each hop. Sampled neighbourhoods have this method too.

        x has a row for each node, or is a tuple of such tensors.
        """
        for index in range(hops):
            x = hop(index, x, self)
        return x

    @not_compiled
    def aggregate(self, x: Features, norm: Norm, weight: Tensor | None = None, plus: Tensor | None = None) -> Tensor:
        """A x Wᵀ + plus, with the sparse product at the narrower of the two widths.

        A sums or averages each target's neighbours; for "gcn" it is D^-½ (A + I) D^-½ with edge weights.
        """
        if weight is not None and not self._aggregate_first(x, weight):
            x, weight = linear(x, weight), None
        assert isinstance(x, Tensor), "sparse features need a weight"
        out = self._constant_product(x, norm) if self.is_constant(x) else self.product(x, norm)
        if weight is not None:
            return linear(out, weight, plus)
        if plus is not None:
            return out + plus
        return out.clone() if self.is_constant(x) else out  # The caller may write into it.

    @not_compiled
    def attend(self, x: Tensor, source: Tensor, target: Tensor, slope: float = 0.2, dropout: float = 0.0) -> Tensor:
        """Softmax attention over each target's neighbours and itself.

        `x` [sources, heads * channels] and `source` [sources, heads] have a row for each of `sources(...)`.
        """
        if not len(x) == len(source) == self.sparsity.num_cols or len(target) != self.sparsity.num_rows:
            raise ValueError("attend needs graph.sources(...) rows in x and source, and graph.targets(...) in target")
        return attend(self.sparsity, x, source, target, slope, dropout)

    def sources(self, x: Any, through: Callable[[Any], Tensor] | None = None) -> Tensor:
        """A row for every source, optionally passed `through` a `Linear`."""
        return x if through is None else through(x)

    def targets(self, x: Any) -> Any:
        """The rows of the nodes that the layer must return."""
        return x[: self.sparsity.num_rows] if isinstance(x, Tensor) and len(x) > self.sparsity.num_rows else x

    @property
    def is_closed(self) -> bool:
        """Whether it holds every neighbour of its nodes, so that any PyG layer can run on its `edges`."""
        return True

    @cached_property
    def has_neighbours(self) -> Tensor:
        return (self.sparsity.ptr.diff() > 1) | (self.per_entry("count")[self.sparsity.ptr[:-1]] > 0)

    @cached_property
    def edges(self) -> dict[str, Tensor]:
        """The real edges as PyG takes them: `edge_index`, and `edge_weight` and `edge_attr` if there are any."""
        with torch.inference_mode(False):  # Training may reuse what an evaluation computed.
            edges = {name: self.per_entry(name).index_select(0, self._real) for name in self.entries.keys() - {"count"}}
            return {"edge_index": torch.stack([self.edge_sparsity.col, self.edge_sparsity.row()]), **edges}

    @cached_property
    def edge_sparsity(self) -> Sparsity:
        """With an entry for each of `edges`, and no unused slot."""
        with torch.inference_mode(False):
            ptr = offsets(self.per_entry("count"))[self.sparsity.ptr]
            return Sparsity(ptr, self.sparsity.col.index_select(0, self._real), self.sparsity.num_cols)

    @property
    def _real(self) -> Tensor:
        """The entry of each real edge."""
        return torch.repeat_interleave(self.per_entry("count").long(), output_size=self.num_edges)

    @cached_property
    def num_edges(self) -> int:
        return int(self.per_entry("count").sum())

    def per_entry(self, name: str) -> Tensor:
        return self.entries[name]

    def values(self, norm: Norm, dtype: torch.dtype) -> Tensor:
        """The matrix's value at each entry."""
        if (norm, dtype) not in self._kept:
            self._kept[norm, dtype] = self._normalise(norm, dtype)
        return self._kept[norm, dtype]

    def _normalise(self, norm: Norm, dtype: torch.dtype) -> Tensor:
        values = self.entries["count"].to(dtype)
        if norm == "sum":
            return values
        if norm == "gcn":
            values = self.entries.get("edge_weight", torch.ones_like(values)).to(dtype)
        row = self.sparsity.row()
        degree = (Csr(self.sparsity, values) @ values.new_ones(self.sparsity.num_cols, 1))[:, 0]
        if norm != "gcn":
            return values / degree.clamp(min=1)[row if norm == "mean" else self.sparsity.col]
        inverse_root = degree.rsqrt().nan_to_num(posinf=0)
        return values * (inverse_root[row] * inverse_root[self.sparsity.col])

    def product(self, x: Tensor, norm: Norm) -> Tensor:
        dtype = torch.promote_types(x.dtype, torch.float32)
        if (key := ("matrix", norm, dtype)) not in self._kept:
            mirrored = self.values(mirror(norm), dtype) if self.symmetric else None
            self._kept[key] = Csr(self.sparsity, self.values(norm, dtype), mirrored)
        return self._kept[key] @ x

    def _aggregate_first(self, x: Features, weight: Tensor) -> bool:
        if not isinstance(x, Tensor):
            return False
        few_targets = len(x) > 2 * self.sparsity.num_rows  # a sampled hop: the dense product is the cost
        return x is self.constant or few_targets or weight.size(1) <= weight.size(0)

    @not_compiled
    def sparse_if_possible(self, x: Tensor) -> Features:
        """The constant input as a sparse matrix if it is mostly zeros, as bags of words are. Otherwise x."""
        return (self._sparse_constant or x) if self.is_constant(x) else x

    @cached_property
    def _sparse_constant(self) -> Csr | None:
        assert self.constant is not None
        with torch.inference_mode(False):
            is_sparse = self.constant.size(1) > 128 and self._density(self.constant) < 0.1
            return Csr.from_dense(self.constant) if is_sparse else None

    def _density(self, x: Tensor) -> float:
        return float(x.count_nonzero() / x.numel())

    def is_constant(self, x: Tensor) -> bool:
        return x is self.constant and x._version == self._constant_version

    def _constant_product(self, x: Tensor, norm: Norm) -> Tensor:
        if ("constant", norm) not in self._kept:
            with torch.inference_mode(False):  # Training may reuse what an evaluation computed.
                self._kept["constant", norm] = self.product(x, norm)
        return self._kept["constant", norm]

    def degrees(self) -> Tensor:
        """How many edges lead to each node."""
        return self.sparsity.ptr.diff() - 1 + self.per_entry("count")[self.sparsity.ptr[:-1]]

    def keeping(self, kept: Tensor) -> "Graph":
        """With just these entries. Every self-loop's slot must be among them and, if it is symmetric, every reverse."""
        device = self.sparsity.col.device  # `kept` may be on the host, and then nothing waits for a GPU.
        chosen, ptr = moved(kept.nonzero()[:, 0], device), moved(offsets(kept), device)[self.sparsity.ptr]
        sparsity = Sparsity(ptr, self.sparsity.col.index_select(0, chosen), self.sparsity.num_cols)
        entries = {name: values.index_select(0, chosen) for name, values in self.entries.items()}
        if self.constant is None or self._sparse_constant is None:
            return Graph(sparsity, entries, self.symmetric)
        graph = Graph(sparsity, entries, self.symmetric, self.constant)
        graph._sparse_constant = self._sparse_constant  # Finding it again would take longer than a step.
        return graph

    def to(self, device: torch.device, dtype: torch.dtype, constant: Tensor | None = None) -> "Graph":
        entries = {name: moved(values, device, dtype) for name, values in self.entries.items()}
        return Graph(self.sparsity.to(device), entries, self.symmetric, constant)
