"""Looks up edges, and the largest values of long rows."""

import torch
from torch import Tensor

from hoplight.engine.ops.sparse import Sparsity, offsets

GROUP = 64  # columns, in `largest`


class Rows:
    """Its entries are in ascending order of `keys`, which are row * columns + column."""

    def __init__(self, keys: Tensor, row: Tensor, col: Tensor, num_rows: int, num_cols: int) -> None:
        self.keys, self.row = keys, row
        self.sizes = row.bincount(minlength=num_rows)
        self.sparsity = Sparsity(offsets(self.sizes), col, num_cols)

    @classmethod
    def of(cls, row: Tensor, col: Tensor, num_rows: int, num_cols: int) -> "Rows":
        keys = (row * num_cols + col).unique()
        return cls(keys, keys // num_cols, keys % num_cols, num_rows, num_cols)

    @classmethod
    def of_edges(cls, edge_index: Tensor, num_nodes: int) -> "Rows":
        """Each node's neighbours, whichever way an edge points. A node is not its own neighbour."""
        source, target = edge_index[:, edge_index[0] != edge_index[1]]
        return cls.of(torch.cat([source, target]), torch.cat([target, source]), num_nodes, num_nodes)

    def keeping(self, kept: Tensor) -> "Rows":
        entries, sparsity = kept.nonzero()[:, 0], self.sparsity
        keys, row, col = (values.index_select(0, entries) for values in (self.keys, self.row, sparsity.col))
        return Rows(keys, row, col, sparsity.num_rows, sparsity.num_cols)

    def find(self, row: Tensor, col: Tensor) -> Tensor:
        """The number of each entry, or -1 if there is none."""
        return position_among(self.keys, row * self.sparsity.num_cols + col)


def position_among(ascending: Tensor, values: Tensor) -> Tensor:
    """Where each value is, or -1."""
    if not len(ascending):
        return torch.full_like(values, -1)
    position = torch.searchsorted(ascending, values).clamp_(max=len(ascending) - 1)
    return position.masked_fill_(ascending[position] != values, -1)


def pair_keys(pairs: Tensor, num_nodes: int) -> Tensor:
    """A number for each pair that is the same in either direction."""
    return torch.minimum(*pairs) * num_nodes + torch.maximum(*pairs)


def largest(values: Tensor, count: int) -> Tensor:
    """The columns of each row's largest values, as `topk` gives them but several times as fast on long rows."""
    groups = values.size(1) // GROUP
    if groups <= count:
        return values.topk(count).indices
    # Column c is in group c mod groups. The largest values must lie in the groups that have the largest maxima.
    peaks = values[:, : groups * GROUP].unflatten(1, (GROUP, groups)).amax(1)
    members = groups * torch.arange(GROUP, device=values.device)
    columns = (peaks.topk(count, sorted=False).indices[:, :, None] + members).flatten(1)
    rest = torch.arange(groups * GROUP, values.size(1), device=values.device).expand(len(values), -1)
    columns = torch.cat([columns, rest], dim=1)
    return columns.gather(1, values.gather(1, columns).topk(count).indices)
