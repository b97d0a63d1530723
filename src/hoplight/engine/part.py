"""One rank's part of a graph. It fetches boundary rows from the other ranks, so layers need not know."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from hoplight.engine import ranks
from hoplight.engine.graph import Graph, Norm, mirror
from hoplight.engine.ops.backend import at_least_float32, not_compiled
from hoplight.engine.ops.gradients import linear_map
from hoplight.engine.ops.sparse import Csr, Sparsity, select_rows
from hoplight.engine.subgraph import Subgraph


class Part(Subgraph):
    """Targets: the rank's own nodes. Sources: those, then the halo, their neighbours on other ranks.

    Layers give it, and get back, rows for the own nodes only.
    """

    def __init__(self, whole: Graph, owner: Tensor, own: Tensor, x: Tensor) -> None:
        """`owner` is each node's rank, `own` lists this rank's nodes, and `x` has their features."""
        rank, world = ranks.position()
        device = x.device
        ptr, _, entries = select_rows(whole.sparsity.ptr, own)
        col = whole.sparsity.col[entries]
        halo = col[owner[col] != rank].unique()
        halo = halo[owner[halo].argsort(stable=True)]  # in the order in which the rows arrive
        sources = torch.cat([own, halo])
        local = torch.empty_like(owner).index_copy_(0, sources, torch.arange(len(sources)))
        super().__init__(whole, Sparsity(ptr, local[col], len(sources)).to(device), entries, constant=x)
        self.bytes_sent = 0

        # Tell each rank which of its rows we need.
        wanted = owner[halo].bincount(minlength=world).to(device)
        dist.all_to_all_single(asked := torch.empty_like(wanted), wanted)
        self.receives, self.sends = wanted.tolist(), asked.tolist()
        self.boundary = local.to(device)[self.swap(halo.to(device), back=True)()]

    def swap(self, rows: Tensor, back: bool = False) -> Callable[[], Tensor]:
        """Start sending boundary rows to halos, or `back`. Call the result to wait for what arrives."""
        sends, receives = (self.receives, self.sends) if back else (self.sends, self.receives)
        arrived = rows.new_empty(sum(receives), *rows.shape[1:])
        work = dist.all_to_all_single(arrived, rows.contiguous(), receives, sends, async_op=True)
        self.bytes_sent += rows.nbytes

        def wait() -> Tensor:
            work.wait()
            return arrived

        return wait

    def sources(self, x: Any, through: Callable[[Any], Tensor] | None = None) -> Tensor:
        weight = getattr(through, "weight", None)
        if through is not None and isinstance(x, Tensor) and weight is not None and weight.size(1) < weight.size(0):
            return through(self._with_halo(x))  # The rows are exchanged at the narrower width.
        return self._with_halo(super().sources(x, through))

    def product(self, x: Tensor, norm: Norm) -> Tensor:
        x = at_least_float32(x)
        if (key := ("split", norm, x.dtype)) not in self._kept:
            self._kept[key] = self._split(norm, x.dtype)
        inner, outer, rows = self._kept[key]

        def multiply(x: Tensor) -> Tensor:
            halo = self.swap(x.index_select(0, self.boundary))  # The rows travel during the inner product.
            return (inner @ x).index_add_(0, rows, outer @ halo())

        def transpose(grad: Tensor) -> Tensor:
            returned = self.swap(outer.T @ grad.index_select(0, rows), back=True)
            return self._add_returned(inner.T @ grad, returned())

        return linear_map(x, multiply, transpose)

    def _split(self, norm: Norm, dtype: torch.dtype) -> tuple[Csr, Csr, Tensor]:
        """The matrix as own-to-own and halo-to-own blocks. The latter has only the rows that need it."""
        row, col, size = self.sparsity.row(), self.sparsity.col, self.sparsity.num_rows
        values, near = self._normalise(norm, dtype), col < size
        mirrored = self._normalise(mirror(norm), dtype)[near] if self.whole.symmetric else None
        inner = Csr(Sparsity.of(row[near], col[near], size, size)[0], values[near], mirrored)
        rows, compact = row[~near].unique(return_inverse=True)
        outer = Sparsity.of(compact, col[~near] - size, len(rows), self.sparsity.num_cols - size)[0]
        return inner, Csr(outer, values[~near]), rows

    @not_compiled
    def _with_halo(self, x: Tensor) -> Tensor:
        size = self.sparsity.num_rows

        def fetch(x: Tensor) -> Tensor:
            return torch.cat([x, self.swap(x.index_select(0, self.boundary))()])

        def give_back(grad: Tensor) -> Tensor:
            returned = self.swap(grad[size:], back=True)
            return self._add_returned(grad[:size].clone(), returned())

        return linear_map(x, fetch, give_back)

    def _add_returned(self, grad: Tensor, returned: Tensor) -> Tensor:
        """Rank by rank: within one rank's rows no index repeats, so the sum has a fixed order on a GPU too."""
        for rows, values in zip(self.boundary.split(self.sends), returned.split(self.sends), strict=True):
            grad.index_add_(0, rows, values)
        return grad

    def _density(self, x: Tensor) -> float:
        """Of all ranks' rows, because ranks that chose differently would exchange rows of different widths."""
        nonzero, size = ranks.sum_over_ranks(torch.tensor([int(x.count_nonzero()), x.numel()], device=x.device))
        return float(nonzero / size)
