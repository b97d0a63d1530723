"""One rank's part of a graph. It fetches boundary rows from the other ranks, so layers need not know."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from hoplight.engine import ranks
from hoplight.engine.graph import Graph, Norm, mirror
from hoplight.engine.ops.backend import at_least_float32
from hoplight.engine.ops.sparse import Csr, Sparsity, select_rows
from hoplight.engine.subgraph import Subgraph


class Part(Subgraph):
    """Targets: the rank's own nodes. Sources: those, then the halo, their neighbours on other ranks.

    Layers give it, and get back, rows for the own nodes only.
    """

    def __init__(self, whole: Graph, owner: Tensor, order: Tensor, device: torch.device) -> None:
        rank, world = ranks.position()
        self.own = order[owner[order] == rank]
        ptr, _, entries = select_rows(whole.sparsity.ptr, self.own)
        col = whole.sparsity.col[entries]
        halo = col[owner[col] != rank].unique()
        halo = halo[owner[halo].argsort(stable=True)]  # in the order in which the rows arrive
        sources = torch.cat([self.own, halo])
        local = torch.empty_like(owner).index_copy_(0, sources, torch.arange(len(sources)))
        super().__init__(whole, Sparsity(ptr, local[col], len(sources)).to(device), entries)
        self.total, self.bytes_sent = ranks.sum_over_ranks, 0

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
            return through(_WithHalo.apply(x, self))  # exchange at the narrower width
        return _WithHalo.apply(super().sources(x, through), self)

    def product(self, x: Tensor, norm: Norm) -> Tensor:
        x = at_least_float32(x)
        if (key := ("split", norm, x.dtype)) not in self._kept:
            self._kept[key] = self._split(norm, x.dtype)
        return _Product.apply(x, self, *self._kept[key])

    def _split(self, norm: Norm, dtype: torch.dtype) -> tuple[Csr, Csr, Tensor]:
        """The matrix as own-to-own and halo-to-own blocks. The latter has only the rows that need it."""
        row, col, size = self.sparsity.row(), self.sparsity.col, self.sparsity.num_rows
        values, near = self._normalise(norm, dtype), col < size
        mirrored = self._normalise(mirror(norm), dtype)[near] if self.whole.symmetric else None
        inner = Csr(Sparsity.of(row[near], col[near], size, size)[0], values[near], mirrored)
        rows, compact = row[~near].unique(return_inverse=True)
        outer = Sparsity.of(compact, col[~near] - size, len(rows), self.sparsity.num_cols - size)[0]
        return inner, Csr(outer, values[~near]), rows


class _Product(torch.autograd.Function):
    """Multiplies by the inner block while the boundary rows travel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, part: Part, inner: Csr, outer: Csr, rows: Tensor) -> Tensor:
        ctx.blocks = part, inner, outer, rows
        halo = part.swap(x.index_select(0, part.boundary))
        return (inner @ x).index_add_(0, rows, outer @ halo())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        part, inner, outer, rows = ctx.blocks
        returned = part.swap(outer.T @ grad.index_select(0, rows), back=True)
        return _add_returned(inner.T @ grad, part, returned()), None, None, None, None


class _WithHalo(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, part: Part) -> Tensor:
        ctx.part = part
        return torch.cat([x, part.swap(x.index_select(0, part.boundary))()])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        size = ctx.part.sparsity.num_rows
        returned = ctx.part.swap(grad[size:], back=True)
        return _add_returned(grad[:size].clone(), ctx.part, returned()), None


def _add_returned(grad: Tensor, part: Part, returned: Tensor) -> Tensor:
    """Rank by rank: within one rank's rows no index repeats, so the sum has a fixed order on a GPU too."""
    for rows, values in zip(part.boundary.split(part.sends), returned.split(part.sends), strict=True):
        grad.index_add_(0, rows, values)
    return grad
