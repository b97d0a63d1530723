"""Keeps the chosen epoch's weights in memory, and writes best.ckpt and last.ckpt every few seconds."""

import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Checkpoint, StochasticWeightAveraging, Timer

from hoplight.messages import UserError
from hoplight.names import name_of
from hoplight.tasks.callback import LeanCallback
from hoplight.tasks.scores import FORMAT, Scores
from hoplight.training.board import Board

SAVE_SECONDS = 5.0  # between checkpoints
SAVE_SHARE = 0.05  # the most of the time that they may take


class BestAndLast(LeanCallback, Checkpoint):
    """last.ckpt holds the kept weights too, so a kill between the two writes loses nothing."""

    def __init__(self, scores: Scores, folder: Path | None, epochs_done: int) -> None:
        self.scores, self.folder, self.epochs_done = scores, folder, epochs_done
        self.epoch: int | None = None
        self.weights: dict[str, Any] | None = None
        self.merit: list[float] | None = None
        self.stopped = False  # by early stopping, so that a resumed run does not go on
        self.plateau_pending = False  # Lightning steps a plateau scheduler only after the epoch's checkpoint.
        self._validated: dict[str, Any] | None = None
        self._written: dict[str, Any] | None = None
        self._due = 0.0

    def on_fit_start(self, trainer: Any, task: Any) -> None:
        agree = trainer.strategy.broadcast(self.epochs_done) == self.epochs_done
        if not trainer.strategy.reduce_boolean_decision(agree):
            raise UserError("The machines see different checkpoints. Put --out on shared storage, or copy it to each.")
        trainer.should_stop = self.stopped
        # SWA's weights exist only once training has ended.
        self._averages_at_end = any(isinstance(c, StochasticWeightAveraging) for c in trainer.callbacks)
        self.keeps_last = self._averages_at_end or task.hparams["keep_epoch"] == "last"

    def on_train_start(self, trainer: pl.Trainer, task: Any) -> None:
        if self.plateau_pending and task.automatic_optimization:
            for config in trainer.lr_scheduler_configs:
                score = self.scores.history[-1].get(config.monitor or "")
                if config.interval == "epoch" and score is not None and self.epochs_done % config.frequency == 0:
                    task.lr_scheduler_step(config.scheduler, score)

    def on_validation_batch_start(self, trainer: pl.Trainer, task: Any, batch: Any, batch_idx: int, *_: Any) -> None:  # type: ignore[override]
        """Weight averaging swaps its weights in only while the batches are validated."""
        if batch_idx == 0 and trainer.state.fn == "fit" and not trainer.sanity_checking and not self.keeps_last:
            self._validated = _copy_weights(task)

    def on_validation_end(self, trainer: pl.Trainer, task: Any) -> None:
        if self._validated is not None and not self._judged_in_training(task):
            self._consider(task)

    def on_train_epoch_end(self, trainer: Any, task: Any) -> None:
        self.scores.add_logged("train", trainer, task)  # A `Checkpoint` runs after the task's own hook.
        if not self.keeps_last:
            if self._judged_in_training(task):
                self._consider(task)
            if self.merit is None and self._validated is not None:
                known = ", ".join(sorted(self.scores.latest))
                raise UserError(f"--model.metric is {task.criterion.name}, which nothing logged. Give one of {known}.")
            if self.merit is None:  # Nothing has been validated yet, so the latest weights stand in.
                self.keep(task)
        self._validated = None

        timers = [callback for callback in trainer.callbacks if isinstance(callback, Timer)]
        out_of_time = any((timer.time_remaining() or 1) <= 0 for timer in timers)
        self.stopped = trainer.should_stop and not out_of_time
        last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        last = last or trainer.global_step == trainer.max_steps
        if not (last and self._averages_at_end) and trainer.strategy.broadcast(last or time.monotonic() >= self._due):
            self._save(trainer, task, plateau_pending=True)

    def on_train_end(self, trainer: pl.Trainer, task: Any) -> None:
        if self._averages_at_end:
            self._save(trainer, task, plateau_pending=False)
        if self.keeps_last:
            self.keep(task)

    def on_save_checkpoint(self, trainer: pl.Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        if self.keeps_last and trainer.state.fn == "fit":  # With weight averaging, these are the averaged weights.
            self.keep(task, {name: value.clone() for name, value in checkpoint["state_dict"].items()})
            checkpoint["callbacks"][self.state_key] = self.state_dict()

    def keep(self, task: Any, weights: dict[str, Any] | None = None) -> None:
        self.weights, self.epoch = weights or _copy_weights(task), max(0, len(self.scores.history) - 1)

    def write_best(self, trainer: pl.Trainer, task: Any) -> None:
        if self.folder and self._written is not self.weights:
            best = {"format": FORMAT, "pytorch-lightning_version": pl.__version__, "task": name_of(type(task))}
            best |= {"epoch": self.epoch, "state_dict": self.weights, "hyper_parameters": dict(task.hparams)}
            trainer.strategy.save_checkpoint(best, self.folder / "checkpoints/best.ckpt")
            self._written = self.weights

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("epoch", "weights", "merit", "stopped", "plateau_pending")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: state_dict[name] for name in self.state_dict()})

    def _judged_in_training(self, task: Any) -> bool:
        key = task.criterion.key(self.scores.latest)
        return key.startswith("train/") or task.logged.get(key) == "train"

    def _consider(self, task: Any) -> None:
        if task.criterion.key(self.scores.latest) in self.scores.latest:
            merit = task.criterion.merit(self.scores.latest)
            if self.merit is None or merit > self.merit:
                self.merit = merit
                self.keep(task, self._validated)

    def _save(self, trainer: pl.Trainer, task: Any, plateau_pending: bool) -> None:
        started, self.plateau_pending = time.monotonic(), plateau_pending
        for logger in trainer.loggers:  # Events go first: a resume drops those past the checkpoint, but adds none.
            if isinstance(logger, Board):
                logger.write()
            logger.save()
        if self.folder:
            trainer.save_checkpoint(self.folder / "checkpoints/last.ckpt", weights_only=False)
            self.write_best(trainer, task)
        self._due = time.monotonic() + max(SAVE_SECONDS, (time.monotonic() - started) / SAVE_SHARE)


def _copy_weights(task: Any) -> dict[str, Any]:
    return {name: value.clone() for name, value in task.state_dict().items()}
