"""Triton versions of the sparse products. Each is specified by its namesake in torch.

Rows are cut into pieces, so a hub does not hold up the rest, and a second launch sums a hub's pieces:
no atomics, so a seed repeats exactly. Checked in Triton's interpreter; never run on a GPU.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from hoplight.engine.ops.sparse import Sparsity, offsets

PIECE = 128  # entries
PIECES, COLUMNS = 16, 64  # to one program


@triton.jit
def _pieces(  # type: ignore[no-untyped-def]  # Triton would try to compile a return annotation.
    starts: tl.tensor, lengths: tl.tensor, rows: tl.tensor, slots: tl.tensor, col: tl.tensor, weights: tl.tensor,
    x: tl.tensor, out: tl.tensor, other: tl.tensor, dots: tl.tensor, count: tl.tensor, heads: tl.tensor,
    width: tl.tensor, PIECES: tl.constexpr, COLUMNS: tl.constexpr, DOTS: tl.constexpr,
):  # fmt: skip
    """out[slot] = Σ_e weights[e] x[col[e]] over a piece, for one head and a block of columns.

    With DOTS, also each entry's x[col[e]] · other[row] over those columns.
    """
    piece = tl.program_id(0).to(tl.int64) * PIECES + tl.arange(0, PIECES)
    head, block = tl.program_id(1), tl.program_id(2)
    column = block * COLUMNS + tl.arange(0, COLUMNS)
    real, inside = piece < count, (column < width)[None, :]
    start, length = tl.load(starts + piece, real, 0), tl.load(lengths + piece, real, 0)
    within = (head * width + column)[None, :]
    total = tl.zeros((PIECES, COLUMNS), out.dtype.element_ty)
    if DOTS:
        row = tl.load(rows + piece, real, 0)
        own = tl.load(other + row[:, None] * heads * width + within, real[:, None] & inside, 0)
    step, longest = 0, tl.max(length)
    while step < longest:
        live, entry = step < length, start + step
        source = tl.load(col + entry, live, 0)  # int64, so offsets may pass 2^31
        values = tl.load(x + source[:, None] * heads * width + within, live[:, None] & inside, 0).to(total.dtype)
        total += tl.load(weights + entry * heads + head, live, 0).to(total.dtype)[:, None] * values
        if DOTS:
            tl.store(dots + (entry * heads + head) * tl.num_programs(2) + block, tl.sum(values * own, 1), live)
        step += 1
    slot = tl.load(slots + piece, real, 0)
    tl.store(out + slot[:, None] * heads * width + within, total, real[:, None] & inside)


def _plan(sparsity: Sparsity) -> tuple[list[Tensor], Tensor, Sparsity]:
    """The pieces (start, length, row, slot), longest first; the hubs; and which slots make up each hub.

    A row of one piece is its own slot. Hubs' pieces take slots after the last row.
    """
    if "pieces" not in sparsity.plans:
        counts = (-(-sparsity.ptr.diff() // PIECE)).clamp(min=1)
        row = torch.repeat_interleave(counts)
        start = sparsity.ptr[row] + PIECE * (torch.arange(len(row), device=row.device) - offsets(counts)[row])
        length = (sparsity.ptr[row + 1] - start).clamp(max=PIECE)
        partial, hubs = counts[row] > 1, (counts > 1).nonzero()[:, 0]
        slot = torch.where(partial, sparsity.num_rows + partial.cumsum(0) - 1, row)
        order = length.argsort(descending=True, stable=True)
        join = Sparsity(offsets(counts[hubs]), slot[partial], sparsity.num_rows + int(partial.sum()))
        sparsity.plans["pieces"] = [t[order] for t in (start, length, row, slot)], hubs, join
    return sparsity.plans["pieces"]


def _product(sparsity: Sparsity, weights: Tensor, x: Tensor, other: Tensor | None = None) -> tuple[Tensor, Tensor]:
    pieces, hubs, join = _plan(sparsity)
    count, (heads, width) = len(pieces[0]), x.shape[1:]
    grid = triton.cdiv(count, PIECES), heads, triton.cdiv(width, COLUMNS)
    out = x.new_empty(join.num_cols, heads, width, dtype=torch.promote_types(x.dtype, torch.float32))
    dots = out.new_empty(0 if other is None else len(sparsity.col), heads, grid[2])
    if count:
        tensors = *pieces, sparsity.col, weights.contiguous(), x.contiguous(), out, x if other is None else other, dots
        _pieces[grid](*tensors, count, heads, width, PIECES, COLUMNS, other is not None)
    if len(hubs):
        out[hubs] = _product(join, out.new_ones(len(join.col), heads), out)[0]
    return out.resize_(sparsity.num_rows, heads, width), dots.sum(2)  # not a view: callers write into it


def spmm(sparsity: Sparsity, values: Tensor, x: Tensor) -> Tensor:
    return _product(sparsity, values[:, None], x[:, None])[0].squeeze_(1)


def spmm_heads(sparsity: Sparsity, weights: Tensor, x: Tensor) -> Tensor:
    return _product(sparsity, weights, x)[0]


def spmm_heads_backward(sparsity: Sparsity, weights: Tensor, x: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    transposed, order = sparsity.transposed
    grad_x, dots = _product(transposed, weights.index_select(0, order), grad, x)
    return grad_x, torch.empty_like(dots).index_copy_(0, order, dots)
