"""Turns what PyG code passes to a task into what our loaders give it."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from hoplight.data.encoded import count_targets
from hoplight.engine.batch import GraphBatch, GraphData, Share
from hoplight.engine.ops.sparse import offsets
from hoplight.messages import UserError

MASKS = {"train": "train_mask", "sanity_check": "val_mask", "validate": "val_mask", "test": "test_mask"}


def as_graph_data(
    level: str,
    x: Any,
    edge_index: Tensor | None = None,
    batch: Tensor | None = None,
    batch_size: int | None = None,
    **attributes: Any,
) -> GraphData:
    if isinstance(x, GraphBatch) or isinstance(x, GraphData) and level != "graph":
        return x
    if isinstance(x, Data):
        values, batch_size = dict(x), getattr(x, "num_graphs", None)
    else:
        values = {"x": x, "edge_index": edge_index, "batch": batch, **attributes}
    if level != "graph":
        return GraphData.of(values)
    if values.get("batch") is not None:
        values["num_nodes"] = len(values["batch"])
    if values.get("batch") is None:
        values["batch"], batch_size = values["edge_index"].new_zeros(Data(**values).num_nodes), 1
    return GraphBatch.of(values | {"ptr": offsets(values["batch"].bincount(minlength=batch_size or 0))})


def as_step(batch: Any, task: Any) -> Any:
    """The batch with just the labels that this stage may see: those of its mask, or of a sampled batch's seeds."""
    if isinstance(batch, GraphData) or not isinstance(batch, Data):
        return batch
    values, rows, level = dict(as_graph_data(task.spec["level"], batch)), None, task.spec["level"]
    if level == "node" and "batch_size" in batch:
        rows = torch.arange(batch.batch_size, device=batch.x.device)
    elif level == "node" and any(name in batch for name in MASKS.values()) and not task.trainer.predicting:
        mask = MASKS[task.trainer.state.stage.value]
        if mask not in batch:
            raise UserError(f"The data has masks, but no {mask}. Add it.")
        rows = batch[mask].nonzero()[:, 0]
    targets = 1
    if batch.y is not None:
        y = batch.y.flatten().long() if task.spec["kind"] == "classes" else batch.y.view(-1, len(task.spec["classes"]))
        if rows is None and level == "node" and y.dim() == 1:
            rows = (y >= 0).nonzero()[:, 0]
        values["y"] = y if rows is None else y[rows]
        targets = int(count_targets(values["y"]).sum())
    kind = GraphData if level == "node" else GraphBatch
    makers = {name: (lambda value=value: value) for name, value in values.items()}
    return kind.lazy(makers, output_rows=rows, share=Share(targets, targets * task.trainer.world_size))  # type: ignore[arg-type]
