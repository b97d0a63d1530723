"""Lightning's features that cannot take effect here are refused by name, and never passed over."""

from pathlib import Path
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning import callbacks as bundled
from torch.optim.lr_scheduler import OneCycleLR

from hoplight.messages import UserError
from hoplight.names import resolve
from hoplight.tasks.callback import LeanCallback
from hoplight.tasks.metrics import best_mode
from hoplight.tasks.optimizers import planned_steps

FLAGS = {
    "barebones": "it turns off the logging and the checkpoints that a run needs",
    "limit_predict_batches": "training predicts nothing, and `hoplight predict` writes every item",
    "model_registry": "checkpoints stay in the run's folder",
}
CALLBACKS = {
    bundled.BatchSizeFinder: "its trial steps would count as epochs. Search data.batch_size with `hoplight tune`",
    bundled.LearningRateFinder: "its trial steps would count as epochs. Search model.lr with `hoplight tune`",
    bundled.BasePredictionWriter: "training predicts nothing. Use `hoplight predict`",
    bundled.BackboneFinetuning: "it needs a task with a `backbone`. Subclass BaseFinetuning for task.network",
    bundled.ModelPruning: "it renames the weights, so the kept epoch could not be loaded. Prune after hoplight.load",
}


def refuse_unsupported(options: dict[str, Any], task: Any, callbacks: list[Callback], folder: Path) -> None:
    for name, why in FLAGS.items():
        if options.get(name) is not None and options[name] is not False:
            raise UserError(f"--trainer.{name} is not supported: {why}. Leave it out.")
    if options["logger"] is False and any(isinstance(c, bundled.LearningRateMonitor) for c in callbacks):
        raise UserError("LearningRateMonitor needs a logger. Drop --trainer.logger false.")
    for callback in callbacks:
        for kind, why in CALLBACKS.items():
            if isinstance(callback, kind) and not (kind is bundled.BackboneFinetuning and hasattr(task, "backbone")):
                raise UserError(f"The callback {type(callback).__name__} is not supported: {why}.")
        if isinstance(callback, bundled.ModelCheckpoint):
            if options["enable_checkpointing"] is False:
                raise UserError("--trainer.enable_checkpointing is false, but there is a ModelCheckpoint. Drop one.")
            in_ours = callback.dirpath and Path(callback.dirpath).resolve() == (folder / "checkpoints").resolve()
            if in_ours and (callback.save_last or callback.filename in ("best", "last")):
                raise UserError("ModelCheckpoint would share best.ckpt or last.ckpt with the run. Change its dirpath.")


class CheckSchedules(LeanCallback):
    """Looks at what `configure_optimizers` returned, whoever wrote it."""

    def on_train_start(self, trainer: Any, task: Any) -> None:
        schedules = trainer.lr_scheduler_configs
        built = {"optimizer": trainer.optimizers, "lr_scheduler": [schedule.scheduler for schedule in schedules]}
        for option, objects in built.items():
            named = task.hparams[option]
            if named and not trainer.ckpt_path and not any(_is_a(thing, named["class_path"]) for thing in objects):
                raise UserError(f"{type(task).__name__}.configure_optimizers ignores --{option}. Drop one of them.")
        watchers = [(schedule.monitor, schedule.scheduler) for schedule in schedules if not trainer.ckpt_path]
        for monitor, watcher in watchers + [(getattr(c, "monitor", None), c) for c in trainer.callbacks]:
            right, mode = monitor and best_mode(monitor, task.metrics), getattr(watcher, "mode", None)
            if right and mode in ("min", "max") and mode != right:
                raise UserError(f"{type(watcher).__name__} watches {monitor} with mode {mode}. Give it mode {right}.")
        for schedule in schedules:
            if isinstance(schedule.scheduler, OneCycleLR) and task.automatic_optimization and not trainer.fast_dev_run:
                _check_cycle(trainer, schedule)


def _is_a(thing: Any, class_path: str) -> bool:
    return isinstance(thing, resolve(class_path, "class"))


def _check_cycle(trainer: Any, schedule: Any) -> None:
    total, planned = schedule.scheduler.total_steps, planned_steps(trainer, schedule.interval) // schedule.frequency
    if planned > total and trainer.ckpt_path:
        raise UserError(f"This run's OneCycleLR ends after {total} steps, so it cannot go on. Give another --out.")
    if planned != total and not trainer.ckpt_path:
        raise UserError(
            f"OneCycleLR takes {total} steps, but this run steps it {planned} times, once each {schedule.interval}. "
            "Leave out its total_steps, epochs and steps_per_epoch, and give --lr_interval step to step it each batch."
        )
