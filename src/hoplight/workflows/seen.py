"""Which items a trained model has met before, so that no test score counts them."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from hoplight.data import GraphDataModule
from hoplight.data.molecules import featurise
from hoplight.messages import is_installed, silence
from hoplight.tasks import Task
from hoplight.workflows.reopen import Request, own_data


class Seen:
    """Serves any number of runs that were trained on one data set."""

    def __init__(self) -> None:
        self.numbers: tuple[Tensor, Tensor] | None = None  # Of the own and the new items. Equal items share one.

    def __call__(self, request: Request, task: Task, data: GraphDataModule) -> Tensor:
        """Whether each item trained or validated the model. On new data, that is known only in the run's folder."""
        own = data if not data.trained else request.folder and own_data(request, request.trained_on(), task)
        if not own:
            return torch.zeros(len(data.dataset.y), dtype=torch.bool)
        used = torch.cat([own.split["train"], own.split["val"]])
        if own is data:
            return torch.isin(torch.arange(len(data.dataset.y)), used)
        if self.numbers is None:
            as_molecules = bool(own.dataset.molecules() and data.dataset.molecules()) and is_installed("rdkit")
            found: dict[Any, int] = {}
            own_numbers = torch.tensor([found.setdefault(key, len(found)) for key in _keys(own, as_molecules)])
            self.numbers = own_numbers, torch.tensor([found.get(key, -1) for key in _keys(data, as_molecules)])
        own_numbers, new_numbers = self.numbers
        return torch.isin(new_numbers, own_numbers[used])


def _keys(data: GraphDataModule, as_molecules: bool) -> list[Any]:
    """What makes two items the same: a molecule's structure, a graph's features and edges, a node's id and features."""
    dataset = data.dataset
    if as_molecules:
        return featurise(dataset.molecules(), scaffolds=False).canonical
    if dataset.graph_ptr is None and data.spec["about"].get("degree_features"):
        return dataset.item_ids()
    with silence():
        x = dataset.nodes.encode(data.spec["nodes"]).numpy()
    if dataset.graph_ptr is None:
        return [(name, hash(row.tobytes())) for name, row in zip(dataset.item_ids(), x, strict=True)]
    ptr, col, keys = dataset.ptr.numpy(), dataset.col.numpy(), []
    for first, last in pairwise(dataset.graph_ptr.tolist()):
        neighbours = col[ptr[first] : ptr[last]] - first
        keys.append(hash((x[first:last].tobytes(), neighbours.tobytes())))
    return keys
