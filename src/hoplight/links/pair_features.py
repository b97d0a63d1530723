"""What is known of a pair without any training: its common neighbours, and how alike its two nodes' features are."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hoplight.data.spec import Spec
from hoplight.engine.ops.backend import moved
from hoplight.engine.ops.pairs import shared_columns
from hoplight.engine.ops.sparse import Csr, Sparsity
from hoplight.links.rows import Rows
from hoplight.links.vectors import Vectors, node_vectors

NAMES = ("common neighbours", "Adamic-Adar", "resource allocation", "feature similarity")
INPUTS = 9  # columns that `PairFeatures.as_inputs` gives


class Surroundings:
    """The edges that a step may see, and the nodes' features if there are any."""

    def __init__(self, neighbours: Rows, vectors: Vectors | None) -> None:
        self.neighbours, self.vectors = neighbours, vectors

    @classmethod
    def of(cls, x: Tensor, edge_index: Tensor, spec: Spec) -> "Surroundings":
        vectors = None if spec["about"].get("degree_features") else node_vectors(x)
        return cls(Rows.of_edges(edge_index.cpu(), len(x)), vectors)

    @cached_property
    def smoothed(self) -> Any:
        return self.vectors and self.vectors.smoothed(self.neighbours)


class PairFeatures:
    """Of some pairs, in one graph. Each part is computed when it is first needed."""

    def __init__(self, pairs: Tensor, surroundings: Surroundings) -> None:
        self.pairs, self.surroundings, self.neighbours = pairs, surroundings, surroundings.neighbours

    @cached_property
    def common(self) -> Sparsity:
        """A row for each pair, which lists the common neighbours."""
        sparsity = self.neighbours.sparsity
        return Sparsity(*shared_columns(self.pairs, sparsity), sparsity.num_cols)

    @cached_property
    def cosines(self) -> Tensor:
        """[pairs, 3]: of the two ends, of one end with the other's neighbourhood, and of the two neighbourhoods."""
        if self.surroundings.vectors is None:
            return torch.zeros(self.pairs.size(1), 3)
        return self.surroundings.vectors.cosines(self.pairs, self.surroundings.smoothed)

    @cached_property
    def heuristics(self) -> Tensor:
        """[pairs, NAMES]. The sums are in float64, so that equal ones tie whatever the order of their terms."""
        degree = self.neighbours.sizes.double()
        terms = torch.stack([torch.ones_like(degree), 1 / degree.clamp(min=2).log(), 1 / degree.clamp(min=1)], dim=1)
        sums = terms.new_zeros(self.pairs.size(1), 3).index_add_(0, self.common.row(), terms[self.common.col])
        return torch.cat([sums.float(), self.cosines[:, :1]], dim=1)

    def as_inputs(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """The logarithms of the three sums, the three cosines, and the ends' degrees."""
        degrees = self.neighbours.sizes[self.pairs]
        lower, higher = torch.minimum(*degrees), torch.maximum(*degrees)
        of_ends = torch.stack([lower.log1p(), higher.log1p(), (lower == 0).float()], dim=1)
        inputs = [self.heuristics[:, :3].log1p(), self.cosines, of_ends]
        return moved(torch.cat(inputs, dim=1), device, dtype)

    def common_matrix(self, nodes: Tensor | None, device: torch.device, dtype: torch.dtype) -> Csr:
        """It sums the common neighbours' rows, over the root of their number. `nodes` have rows, if not all do."""
        common = self.common
        if nodes is not None:
            common = Sparsity(common.ptr, torch.searchsorted(nodes, common.col), len(nodes))
        values = common.ptr.diff().to(dtype).rsqrt()[common.row()]
        return Csr(common.to(device), moved(values, device))
