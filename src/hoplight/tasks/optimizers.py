"""Builds the optimiser and the scheduler that --optimizer and --lr_scheduler name."""

import inspect
import math
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from hoplight.engine.adam import Adam
from hoplight.messages import UserError, log
from hoplight.names import resolve_class
from hoplight.tasks.metrics import best_mode


class WarmCosine(LRScheduler):
    """The rate rises to the optimiser's own over a tenth of the epochs, then falls to 0 along a cosine."""

    def __init__(self, optimizer: Optimizer, epochs: int) -> None:
        self.epochs = max(1, epochs)
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        epoch, rising = self.last_epoch, self.epochs // 10
        if epoch < rising:
            factor = (epoch + 1) / (rising + 1)
        else:
            factor = (1 + math.cos(math.pi * (epoch - rising) / (self.epochs - rising))) / 2
        return [factor * peak for peak in self.base_lrs]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A run that is resumed with more epochs goes on along the longer curve."""
        super().load_state_dict(state_dict | {"epochs": self.epochs})
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate


def build_adam(parameters: Any, lr: float, weight_decay: float, trainer: Any) -> Optimizer:
    if trainer.strategy.root_device.type == "cpu" and not trainer.gradient_clip_val:
        return Adam(parameters, lr, weight_decay)
    fused = not trainer.gradient_clip_val  # Lightning cannot clip for a fused optimiser in half precision.
    return torch.optim.Adam(parameters, lr, weight_decay=weight_decay, fused=fused)


def build_optimizer(named: dict[str, Any], parameters: Any) -> Optimizer:
    cls = resolve_class(named["class_path"], Optimizer, "optimiser")
    return _build("--optimizer", cls, parameters, named.get("init_args", {}))


def build_scheduler(named: dict[str, Any], interval: str, optimizer: Optimizer, task: Any) -> dict[str, Any]:
    """In the form that `configure_optimizers` returns."""
    cls, trainer = resolve_class(named["class_path"], LRScheduler, "scheduler"), task.trainer
    arguments = dict(named.get("init_args", {}))
    has_length = arguments.get("total_steps") or arguments.get("steps_per_epoch")
    if "total_steps" in inspect.signature(cls).parameters and not has_length:
        arguments["total_steps"] = planned_steps(trainer, interval)
    if not issubclass(cls, ReduceLROnPlateau):
        return {"scheduler": _build("--lr_scheduler", cls, optimizer, arguments), "interval": interval}

    if interval == "step":
        raise UserError("ReduceLROnPlateau watches a score of each epoch. Drop --lr_interval step.")
    monitor = arguments.get("monitor") or task.criterion.key({})
    arguments["mode"] = right_mode(monitor, arguments.get("mode", "min"), task)
    frequency = 1 if monitor.startswith("train") else trainer.check_val_every_n_epoch or 1
    scheduler = _build("--lr_scheduler", cls, optimizer, arguments)
    return {"scheduler": scheduler, "monitor": monitor, "frequency": frequency}


def has_an_end(trainer: Any) -> bool:
    return trainer.max_epochs != -1 or trainer.max_steps != -1


def planned_steps(trainer: Any, interval: str) -> int:
    """How often a scheduler will be stepped."""
    if not has_an_end(trainer):
        raise UserError("This scheduler needs the length of the run. Give --trainer.max_epochs.")
    if interval == "epoch" and trainer.max_steps == -1:
        return trainer.max_epochs
    steps = trainer.estimated_stepping_batches
    if not trainer.fit_loop._combined_loader:  # Lightning counts an epoch's batches only when it has the loader.
        trainer.fit_loop.setup_data()
    steps_an_epoch = -(-trainer.num_training_batches // trainer.accumulate_grad_batches)
    return int(steps if interval == "step" else -(-steps // steps_an_epoch))


def right_mode(monitor: str, mode: str, task: Any) -> str:
    """Lightning's and torch's watchers look for a minimum unless told otherwise, also of an accuracy."""
    if mode == "min" and best_mode(monitor, task.metrics) == "max":
        log.info(f"Higher is better for {monitor}, so it is watched with mode max.")
        return "max"
    return mode


def _build(option: str, cls: type, first: Any, arguments: dict[str, Any]) -> Any:
    try:
        return cls(first, **arguments)
    except (TypeError, ValueError, KeyError) as error:
        raise UserError(f"{option} {cls.__name__}: {error}. Set its arguments as {option}.NAME VALUE.") from None
