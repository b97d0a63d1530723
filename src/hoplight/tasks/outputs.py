"""A task's outputs for some items, without a Trainer."""

from typing import Any

import torch
from torch import Tensor

from hoplight.data import GraphDataModule
from hoplight.engine import ranks


@torch.no_grad()
def outputs(task: Any, data: GraphDataModule, items: Tensor | None = None, embeddings: bool = False) -> Tensor:
    """A row for each item, by default for all, gathered from every rank onto the CPU."""
    items = torch.arange(len(data.dataset.y)) if items is None else items
    training, options = task.training, {"embeddings": True} if embeddings else {}
    task.eval()
    ids, rows = [], []
    for batch in data.loader(items, model=task):
        count = 0 if batch.share.spare else None
        ids.append(batch.item_ids[:count])  # type: ignore[index]
        rows.append(task(batch, **options)[:count])
    task.train(training)
    found, order = ranks.gather(torch.cat(ids)).cpu().sort()
    return ranks.gather(torch.cat(rows)).cpu()[order[torch.searchsorted(found, items.contiguous())]]
