"""The defaults of `Task.log`, which put a logged value on the same axis as our own curves."""

import inspect
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

POSITIONAL = list(inspect.signature(LightningModule.log).parameters)[3:]
STAGES = {"train": "train", "sanity_check": "val", "validate": "val", "test": "test"}


def log_by_epoch(task: Any, name: str, value: Any, *args: Any, **options: Any) -> None:
    options = dict(zip(POSITIONAL, args, strict=False)) | options
    trainer = task._trainer
    if trainer is None or trainer._results is None:  # Lightning says why nothing can be logged now.
        return LightningModule.log(task, name, value, **options)
    task.logged[name] = STAGES.get(trainer.state.stage.value, "train")
    if not options.get("on_step") and options.get("on_epoch") is None:
        options |= {"on_step": False, "on_epoch": True}
    share = getattr(trainer._results.batch, "share", None)
    if share is not None and options.get("batch_size") is None:  # Lightning would take the number of nodes.
        options["batch_size"] = share.targets * trainer.world_size  # It averages the sizes as whole numbers.
        if not share.targets and isinstance(value, Tensor):
            value = torch.zeros_like(value)  # A mean over nothing is NaN, which a weight of 0 would not cancel.
    if not options.get("rank_zero_only"):
        options["sync_dist"] = True
    LightningModule.log(task, name, value, **options)
    if options.get("on_epoch") and trainer.state.fn == "fit":  # Loggers take this as their axis.
        LightningModule.log(task, "step", float(task.current_epoch), on_step=False, on_epoch=True, reduce_fx="max")
    return None
