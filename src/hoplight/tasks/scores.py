"""Scores each epoch. It is a callback, so that it goes on working whichever of the task's hooks you override."""

import math
import time
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from hoplight.engine import ranks
from hoplight.engine.batch import GraphData
from hoplight.messages import UserError
from hoplight.names import name_of
from hoplight.tasks.callback import LeanCallback
from hoplight.tasks.metrics import WITHOUT_LABELS, measure

FORMAT = 2  # of checkpoints and result.json


class Step(NamedTuple):
    loss: Tensor | None
    targets: int
    out: Tensor | None
    y: Tensor


class Scores(LeanCallback):
    def __init__(self) -> None:
        self.history: list[dict[str, float]] = []  # a row for each epoch
        self.counts: dict[str, int] = {}  # how many items each stage really used
        self.latest: dict[str, float | None] = {}
        self.predictions: dict[str, tuple[Tensor, Tensor]] = {}  # the final ones, with their labels
        self._steps: dict[str, list[Step]] = defaultdict(list)

    def on_fit_start(self, trainer: Any, task: Any) -> None:
        """Computing every metric would double a small epoch, so an epoch gets those that something watches."""
        watchers = [*trainer.callbacks, *trainer.lr_scheduler_configs]
        watched = [task.criterion.name, task.criterion.headline, "acc", *(getattr(w, "monitor", "") for w in watchers)]
        names = {str(name).rpartition("/")[2] for name in watched}
        self._watched = {name: metric for name, metric in task.metrics.items() if name in names}

    def on_train_epoch_start(self, trainer: Trainer, task: Any) -> None:
        self.history.append({"epoch": trainer.current_epoch})
        self._started = time.perf_counter()
        self._lr = float(trainer.optimizers[0].param_groups[0]["lr"]) if trainer.optimizers else 0.0

    def on_train_batch_end(self, trainer: Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        loss = _loss_in(outputs)
        if loss is not None and task.automatic_optimization and trainer.accumulate_grad_batches > 1:
            loss = loss * trainer.accumulate_grad_batches  # Lightning has divided it by that.
        self._add("train", task, batch, loss)

    def on_validation_batch_end(self, trainer: Trainer, task: Any, outputs: Any, batch: Any, *_: Any) -> None:
        self._add_evaluation("val", task, batch, _loss_in(outputs))

    def on_test_batch_end(self, trainer: Trainer, task: Any, outputs: Any, batch: Any, *_: Any) -> None:
        self._add_evaluation("test", task, batch, _loss_in(outputs))

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        if self._steps["train"]:
            scores = self._score("train", task, self._watched)
            self._publish(trainer, scores | {"train/lr": self._lr, "time/epoch": time.perf_counter() - self._started})

    def on_validation_epoch_end(self, trainer: Trainer, task: Any) -> None:
        if trainer.sanity_checking or not self._steps["val"]:
            self._steps["val"].clear()
            self._steps["val" + WITHOUT_LABELS].clear()
        elif trainer.state.fn == "fit":
            self._publish(trainer, self._score("val", task, self._watched))
        else:
            self._report("val", task)

    def on_test_epoch_end(self, trainer: Trainer, task: Any) -> None:
        if self._steps["test"]:
            self._report("test", task)

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if not trainer.sanity_checking:
            self.add_logged("val", trainer, task)

    def on_test_end(self, trainer: Trainer, task: Any) -> None:
        self.add_logged("test", trainer, task)

    def add_logged(self, stage: str, trainer: Trainer, task: Any) -> None:
        """Take in what was given to `self.log` in this stage. It outranks our own value of the same name."""
        names = [name for name, logged_in in task.logged.items() if logged_in == stage]
        logged = trainer.callback_metrics if names else {}
        values = {name: float(logged[name]) for name in names if name in logged}
        self.latest.update(values)
        if trainer.state.fn == "fit" and self.history:
            self.history[-1].update(values)

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(format=FORMAT, task=name_of(type(task)), history=self.history, counts=self.counts)

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        self.history, self.counts = checkpoint.get("history", []), checkpoint.get("counts", {})

    def _add_evaluation(self, stage: str, task: Any, batch: Any, loss: Tensor | None) -> None:
        """A step of your own need not record its output or return a loss."""
        if not isinstance(batch, GraphData):
            return
        if not task.recorded:
            task.record(task(batch))
        self._add(stage, task, batch, task.loss(task.recorded[-1], batch) if loss is None else loss)

    def _add(self, stage: str, task: Any, batch: Any, loss: Tensor | None) -> None:
        out = task.recorded[-1] if task.recorded else None
        task.recorded.clear()
        if isinstance(batch, GraphData) and (y := batch.original("y")) is not None:
            out = out if out is not None and len(out) == len(y) else None
            if batch.share.spare:
                out, y = None if out is None else out[:0], y[:0]
            stage += WITHOUT_LABELS if batch.share.without_labels else ""
            self._steps[stage].append(Step(loss, batch.share.targets, out, y))

    def _score(self, stage: str, task: Any, metrics: Any) -> dict[str, float]:
        """Score the stage's steps on all ranks together, so that every item counts once."""
        named: dict[str, Any] = {}
        if steps := self._steps.pop(stage + WITHOUT_LABELS, None):
            watched = {name: metrics[name] for name in {task.criterion.name, task.criterion.headline} & metrics.keys()}
            scores = self._measure(stage, steps, task, dict(sorted(watched.items())))
            named |= {f"{stage}/{name}{WITHOUT_LABELS}": value for name, value in scores.items()}
        scores = self._measure(stage, self._steps.pop(stage), task, metrics)
        named = {f"{stage}/{name}": value for name, value in scores.items()} | named
        self.latest.update(named)
        return {name: value for name, value in named.items() if value is not None and name not in task.logged}

    def _measure(self, stage: str, steps: list[Step], task: Any, metrics: Any) -> dict[str, Any]:
        scores = {}
        counted = [(step.loss, step.targets) for step in steps if step.loss is not None and step.targets]
        losses = torch.stack([loss.detach().view(()) for loss, _ in counted]).tolist() if counted else []
        sums = [sum(loss * targets for loss, (_, targets) in zip(losses, counted, strict=True))]
        sums += [sum(targets for _, targets in counted), sum(len(step.y) for step in steps)]
        loss_sum, targets, items = ranks.sum_numbers(sums, task.device)
        self.counts[stage] = int(items)
        if targets:
            scores["loss"] = loss = loss_sum / targets
            if not math.isfinite(loss):
                raise UserError(
                    f"The {stage} loss is {loss} at epoch {task.current_epoch}. "
                    "Lower the learning rate, or check the model and the loss."
                )
        if outputs := [(step.out, step.y) for step in steps if step.out is not None]:
            out, y = (ranks.gather(torch.cat(column)) for column in zip(*outputs, strict=True))
            if out.device.type == "mps":  # Apple's GPUs have no float64.
                out, y = out.cpu(), y.cpu()
            # In float32, sure predictions would tie at 1. Accuracy does not mind, and is all that most epochs need.
            prediction = task.objective.predict(out if metrics.keys() == {"acc"} else out.double())
            scores |= measure(metrics, prediction, y)  # type: ignore[arg-type]
            if task.trainer.state.fn != "fit":
                self.predictions[stage] = prediction, y
        return scores

    def _publish(self, trainer: Trainer, scores: dict[str, float]) -> None:
        """Gives callbacks and loggers what `self.log` would, which takes a fifth of a small epoch."""
        self.history[-1].update(scores)
        tensors = dict(zip(scores, torch.tensor([*scores.values()], dtype=torch.float64), strict=True))
        trainer.callback_metrics.update(tensors)
        trainer.logged_metrics.update(tensors)
        for logger in trainer.loggers:
            logger.log_metrics(scores, step=trainer.current_epoch)

    def _report(self, stage: str, task: Any) -> None:
        """Through Lightning's own `log`, so that `trainer.test` returns the scores."""
        for name, value in self._score(stage, task, task.metrics).items():
            LightningModule.log(task, name, value)


def _loss_in(outputs: Any) -> Tensor | None:
    loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
    return loss if isinstance(loss, Tensor) and loss.numel() == 1 else None
