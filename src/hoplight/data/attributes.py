"""Attributes of PyG graphs besides features and labels, such as `pos` or `edge_type`, and how they are batched."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from hoplight.engine.ops.sparse import offsets, select_rows
from hoplight.messages import UserError


@dataclass
class Attribute:
    """Every graph's value. Tensors lie end to end; anything else is a list with an element for each graph."""

    values: Any  # The axis along which PyG joins the tensors comes first.
    sizes: Tensor  # each graph's length along that axis
    axis: int = 0  # where that axis belongs
    increments: Tensor | None = None  # For node numbers: by how much each graph shifts those of the graphs after it.

    def __post_init__(self) -> None:
        self._ptr = offsets(self.sizes)

    def of_batch(self, graphs: Tensor) -> Any:
        """As PyG's `Batch` would hold it."""
        if isinstance(self.values, list):
            return [self.values[graph] for graph in graphs.tolist()]
        _, position, rows = select_rows(self._ptr, graphs)
        values = self.values.index_select(0, rows)
        if self.increments is not None:
            shift = offsets(self.increments[graphs])[position]
            values = values + shift.view(-1, *[1] * (values.dim() - 1)).to(values.dtype)
        return values.movedim(0, self.axis).contiguous()

    def of_graph(self, graph: int) -> Any:
        if isinstance(self.values, list):
            return self.values[graph]
        return self.values[self._ptr[graph] : self._ptr[graph + 1]].movedim(0, self.axis).contiguous()

    def has_rows(self, sizes: Tensor) -> bool:
        """Whether it is plain values with so many rows in each graph: one for each node, say."""
        return isinstance(self.values, Tensor) and self.increments is None and torch.equal(self.sizes, sizes)

    def plain(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def collect(graphs: Sequence[Data], names: Iterable[str], origin: object) -> dict[str, Attribute]:
    attributes = {}
    for name in sorted(names):
        try:
            attributes[name] = _collect(graphs, name)
        except (KeyError, RuntimeError, IndexError):
            raise UserError(f"{origin}: the graphs do not agree on the shape of {name}. Give each the same.") from None
        except (TypeError, ValueError):
            raise UserError(
                f"{origin}: {name} is not a dense tensor, numbers or text, and cannot be stored. Convert or drop it."
            ) from None
    return attributes


def _collect(graphs: Sequence[Data], name: str) -> Attribute:
    values = [graph[name] for graph in graphs]
    numbers = isinstance(values[0], int | float) and len(graphs) > 1
    if not (numbers or isinstance(values[0], Tensor | np.ndarray | np.number)):
        return Attribute(json.loads(json.dumps(values)), torch.ones(len(graphs), dtype=torch.long))
    tensors = [torch.as_tensor(value).detach().cpu().to_dense() for value in values]
    axis = graphs[0].__cat_dim__(name, tensors[0])
    if axis is None or tensors[0].dim() == 0:  # PyG stacks these.
        tensors, axis = [tensor[None] for tensor in tensors], 0
    increments = None
    if not tensors[0].is_floating_point() and tensors[0].dtype != torch.bool:
        shifts = torch.tensor([int(graph.__inc__(name, t)) for graph, t in zip(graphs, tensors, strict=True)])
        increments = shifts if shifts.any() else None
    tensors = [tensor.movedim(axis, 0) for tensor in tensors]
    return Attribute(torch.cat(tensors), torch.tensor([len(tensor) for tensor in tensors]), axis, increments)
