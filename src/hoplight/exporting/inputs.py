"""The exported model's first steps: it cleans the edges and encodes the features, as the data module does."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hoplight.data.columns import Columns, Encoding, feature_names
from hoplight.data.dataset import MAX_DEGREE


class Encoder(nn.Module):
    """From numbers as they were read and one-hot blocks or, where the source had those, from integer categories."""

    mean: Tensor
    std: Tensor
    column: Tensor
    code: Tensor

    def __init__(self, encoding: Encoding) -> None:
        super().__init__()
        self.encoding, self.scales = encoding, bool(encoding["mean"])
        categories = encoding["categories"]
        self.takes_codes = not encoding["numbers"] and all(name.startswith(("node ", "edge ")) for name in categories)
        unscaled = len(feature_names(encoding)) - len(encoding["mean"])
        self.register_buffer("mean", torch.tensor(encoding["mean"] + [0.0] * unscaled))
        self.register_buffer("std", torch.tensor(encoding["std"] + [1.0] * unscaled))
        if self.takes_codes:
            self.register_buffer(
                "column", torch.tensor([i for i, block in enumerate(categories.values()) for _ in block])
            )
            self.register_buffer("code", torch.tensor([int(value) for block in categories.values() for value in block]))

    def forward(self, values: Tensor) -> Tensor:
        if self.takes_codes:
            return (values[:, self.column] == self.code).to(self.mean.dtype)
        return ((values - self.mean) / self.std).masked_fill(values.isnan(), 0) if self.scales else values

    def raw(self, columns: Columns) -> Tensor:
        """A data set's columns in the form that `forward` takes."""
        if not self.takes_codes:
            return columns.encode({**self.encoding, "mean": [], "std": []}).to(self.mean.dtype)
        assert columns.codes is not None
        blocks = zip(columns.categories.values(), columns.codes.T, strict=True)
        return torch.stack([torch.tensor([*map(int, values)])[codes] for values, codes in blocks], dim=1)


def clean_edges(edge_index: Tensor, nodes: Any, directed: bool, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """`merge_edges` in operations that ONNX has: distinct edges, and the row that is kept for each."""
    rows = torch.arange(edge_index.size(1))
    no_row = torch.zeros_like(rows) + edge_index.size(1)
    if not directed:
        edge_index = torch.cat([edge_index, torch.stack([edge_index[1], edge_index[0]])], dim=1)
        rows, no_row = torch.cat([rows, rows]), torch.cat([no_row, no_row])
    keys, order = (edge_index[1] * nodes + edge_index[0]).sort()
    rows, is_first = rows[order], keys != F.pad(keys, (1, 0), value=-1)[:-1]
    edge = is_first.long().cumsum(0) - 1
    if weight is not None:  # Only the heaviest copy of an edge may be kept.
        heaviest = torch.zeros_like(weight[rows]).scatter_reduce(0, edge, weight[rows], "amax")
        rows = torch.where(weight[rows] == heaviest[edge], rows, no_row)
    kept = no_row.scatter_reduce(0, edge, rows, "amin")[edge]
    firsts = is_first.nonzero()[:, 0]
    return edge_index.index_select(1, order[firsts]), kept[firsts]


def degree_columns(edge_index: Tensor, nodes: Any, dtype: torch.dtype) -> Tensor:
    """`degree_features`, before they are scaled."""
    degree = edge_index.new_zeros(nodes).scatter_add(0, edge_index[1], torch.ones_like(edge_index[1]))[:, None]
    one_hot = degree.clamp(max=MAX_DEGREE) == torch.arange(MAX_DEGREE + 1)
    return torch.cat([degree.to(dtype).log1p(), one_hot.to(dtype)], dim=1)
