"""Compressed sparse rows that keep their transpose, and their product with a dense matrix."""

import warnings
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hoplight.engine.ops.backend import at_least_float32, kernel, moved, not_compiled


def offsets(counts: Tensor) -> Tensor:
    """[2, 0, 3] -> [0, 2, 2, 5]"""
    return F.pad(counts.cumsum(0), (1, 0))


def select_rows(ptr: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Lay the spans `ptr[r]:ptr[r + 1]` of some rows end to end: (new ptr, new row, old position)."""
    starts = ptr.index_select(0, rows)
    counts = ptr[1:].index_select(0, rows) - starts
    new_ptr, row = offsets(counts), torch.repeat_interleave(counts)
    shift = (starts - new_ptr[:-1]).index_select(0, row)
    return new_ptr, row, shift.add_(torch.arange(len(row), device=row.device))


class Sparsity:
    """Where the entries are: row i has the columns `col[ptr[i]:ptr[i + 1]]`."""

    def __init__(self, ptr: Tensor, col: Tensor, num_cols: int) -> None:
        self.ptr, self.col = ptr, col
        self.num_rows, self.num_cols = ptr.shape[0] - 1, num_cols
        self.plans: dict[str, Any] = {}  # what a backend works out once for this sparsity

    @classmethod
    def of(cls, row: Tensor, col: Tensor, num_rows: int, num_cols: int) -> tuple["Sparsity", Tensor]:
        """The sparsity of some entries, and the order in which it holds them."""
        order = row.argsort(stable=True)
        sizes = row.new_zeros(num_rows).index_add_(0, row, torch.ones_like(row))  # On a GPU, bincount would wait.
        return cls(offsets(sizes), col.index_select(0, order), num_cols), order

    def row(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.ptr.diff(), output_size=len(self.col))

    @cached_property
    def transposed(self) -> tuple["Sparsity", Tensor]:
        return Sparsity.of(self.col, self.row(), self.num_cols, self.num_rows)

    def to(self, device: torch.device) -> "Sparsity":
        return Sparsity(moved(self.ptr, device), moved(self.col, device), self.num_cols)


class Csr:
    """A constant sparse matrix. `matrix @ x` is differentiable in x.

    Where the sparsity is symmetric, give the transpose's values as `mirrored`, and nothing needs sorting.
    """

    def __init__(self, sparsity: Sparsity, values: Tensor, mirrored: Tensor | None = None) -> None:
        self.sparsity, self.values = sparsity, values
        self._transpose = None if mirrored is None else Csr(sparsity, mirrored)

    @classmethod
    def from_dense(cls, x: Tensor) -> "Csr":
        row, col = x.nonzero(as_tuple=True)
        return cls(Sparsity.of(row, col, *x.shape)[0], x[row, col])

    def rows(self, which: slice) -> "Csr":
        ptr = self.sparsity.ptr[which.start : which.stop + 1]
        if len(ptr) == len(self.sparsity.ptr):
            return self
        entries = slice(int(ptr[0]), int(ptr[-1]))
        return Csr(Sparsity(ptr - ptr[0], self.sparsity.col[entries], self.sparsity.num_cols), self.values[entries])

    @property
    def T(self) -> "Csr":
        if self._transpose is None:
            sparsity, order = self.sparsity.transposed
            self._transpose = Csr(sparsity, self.values.index_select(0, order))
        return self._transpose

    @not_compiled
    def __matmul__(self, x: Tensor) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            return _Product.apply(x, self)
        return spmm(self.sparsity, self.values, x)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Csr) -> Tensor:
        ctx.matrix = matrix
        return spmm(matrix.sparsity, matrix.values, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.T @ grad, None


@kernel
def spmm(sparsity: Sparsity, values: Tensor, x: Tensor) -> Tensor:
    """out[i] = sum over row i's entries e of values[e] * x[col[e]], summed in float32 at least."""
    x = at_least_float32(x).contiguous()
    # Apple's GPUs have no sparse rows, and cuSPARSE refuses more entries than cells, which repeated edges can give.
    if x.is_mps or x.is_cuda and len(sparsity.col) > sparsity.num_rows * sparsity.num_cols:
        messages = x.index_select(0, sparsity.col) * values.to(x)[:, None]
        return x.new_zeros(sparsity.num_rows, x.size(1)).index_add_(0, sparsity.row(), messages)
    return bag_product(sparsity.ptr, sparsity.col, values, x) if x.is_cpu else csr_product(sparsity, values.to(x), x)


def bag_product(ptr: Tensor, col: Tensor, values: Tensor, x: Tensor) -> Tensor:
    """On the CPU, several times as fast as torch's own sparse product."""
    return torch.embedding_bag(x.detach(), col, ptr, False, 0, False, values.to(x.dtype), True)[0]


def csr_product(sparsity: Sparsity, values: Tensor, x: Tensor) -> Tensor:
    """torch's own sparse product: cuSPARSE on a GPU."""
    with warnings.catch_warnings(action="ignore"), torch.autocast(x.device.type, enabled=False):
        shape = (sparsity.num_rows, sparsity.num_cols)
        return torch.sparse_csr_tensor(sparsity.ptr, sparsity.col, values, shape, check_invariants=False) @ x
