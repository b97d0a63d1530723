"""The baselines for links: scores of a pair that need no training."""

from collections.abc import Iterator

import torch
from torch import Tensor

from hoplight.links.module import LinkDataModule
from hoplight.links.pair_features import NAMES


def heuristic(data: LinkDataModule, name: str) -> Iterator[tuple[dict[str, Tensor], int]]:
    """They see the training edges only, as the model does."""
    scores = {}
    for stage in "val", "test":
        column = data.heuristics(stage)[:, :, NAMES.index(name)]
        scores[stage] = torch.asinh(column.double())  # The order stays, and a sigmoid cannot round large counts alike.
    yield scores, 0
