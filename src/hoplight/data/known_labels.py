"""Training labels as inputs to a node model (Shi et al., 2021; Wang et al., 2021).

This is the only place that hands them out. A step never shows the label of a node that it predicts.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hoplight.data.encoded import count_targets
from hoplight.data.spec import Spec
from hoplight.engine.batch import GraphData
from hoplight.engine.ops.backend import moved

PARTS = 3  # A training step predicts at most one of this many parts of the training nodes.


class KnownLabels:
    def __init__(self, y: Tensor, train: Tensor, spec: Spec) -> None:
        self.spec, self.train = spec, train
        self.gap = -1 if spec["kind"] == "classes" else torch.nan
        self.y = torch.full_like(y, self.gap).index_copy_(0, train, y[train])

    def rows(self, nodes: Tensor, hidden: Tensor) -> Tensor:
        """[nodes, outputs + 1]: each label, then a 1 to say that it is known. An unknown one is all zeros."""
        if self.y.device != nodes.device:
            self.y = moved(self.y, nodes.device)
        y = self.y[nodes]
        if len(hidden):  # On a GPU, isin would wait for it.
            hidden = moved(hidden, nodes.device).sort().values
            is_hidden = hidden[torch.searchsorted(hidden, nodes).clamp_(max=len(hidden) - 1)] == nodes
            y.masked_fill_(is_hidden if y.dim() == 1 else is_hidden[:, None], self.gap)
        known = (count_targets(y) > 0)[:, None].float()
        return torch.cat([self.encode(y) * known, known], dim=1)

    def encode(self, y: Tensor) -> Tensor:
        """One-hot classes, 1 for yes and -1 for no, or standardised values."""
        if self.spec["kind"] == "classes":
            return (y[:, None] == torch.arange(len(self.spec["classes"]), device=y.device)).float()
        if self.spec["kind"] == "labels":
            return (2 * y - 1).nan_to_num()
        mean, std = moved(torch.tensor([self.spec["mean"], self.spec["std"]], dtype=y.dtype), y.device)
        return ((y - mean) / std).nan_to_num().float()

    def passes(self, items: Tensor) -> list[tuple[Tensor, Tensor]]:
        """How to predict these nodes: the nodes of each pass, and those whose labels it hides."""
        passes = [(items[~torch.isin(items, self.train)], self.train[:0])]
        for part in range(PARTS):
            hidden = self.train[part::PARTS]
            passes.append((items[torch.isin(items, hidden)], hidden))
        return [(nodes, hidden) for nodes, hidden in passes if len(nodes)]

    def step_size(self, asked: int) -> int:
        return min(asked, -(-len(self.train) // PARTS))

    def count_steps(self, items: Tensor, size: int, train: bool) -> int:
        if not train:
            return len(self.passes(items))
        return -(-len(items) // self.step_size(size))

    def shown_in(self, batch: GraphData, hidden: Tensor) -> GraphData:
        return batch.with_attribute("known_labels", partial(self._beside_features, batch, hidden))

    def training_steps(self, batches: Iterable[GraphData]) -> Iterator[GraphData]:
        for batch in batches:
            predicted = batch.item_ids if batch.share.step_items is None else batch.share.step_items
            yield self.shown_in(batch, predicted if torch.is_tensor(predicted) else torch.tensor(predicted))

    def _beside_features(self, batch: GraphData, hidden: Tensor) -> Tensor:
        x = batch.original("x")
        return self.rows(batch.original("n_id").to(x.device), hidden).to(x.dtype)


class AlsoWithoutLabels:
    """Each step twice, the second time with no label shown. So the model learns, and is chosen, to do without them."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return 2 * len(self.batches)

    def __iter__(self) -> Iterator[GraphData]:
        for batch in self.batches:
            yield batch
            again = batch.with_attribute("known_labels", partial(torch.zeros_like, batch.original("known_labels")))
            again.__dict__["share"] = batch.share._replace(without_labels=True)
            yield again
