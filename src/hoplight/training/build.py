"""Builds the data module and the task that a `RunConfig` describes."""

from typing import Any

from pytorch_lightning import seed_everything

from hoplight.config import RunConfig, plain
from hoplight.data import GraphDataModule
from hoplight.messages import UserError
from hoplight.names import resolve_class
from hoplight.tasks import Task
from hoplight.training.fine_tuning import with_trained_encoding

# These arguments of `Task` are given as --model.*, beside the model's own.
TASK_OPTIONS = {
    *("metric", "metric_mode", "keep_epoch", "class_weights"),
    *("propagation", "propagation_args", "lr", "weight_decay", "schedule"),
}


def build_data(config: RunConfig) -> Any:
    """The source, as the task needs it."""
    options = config.section("task")
    return resolve_class(options.pop("class_path"), Task, "task").data_for(build_source(config), options)  # type: ignore[attr-defined]


def build_source(config: RunConfig) -> Any:
    seed_everything(config["seed_everything"], verbose=False)
    options = config.section("data")
    return resolve_class(options.pop("class_path"), GraphDataModule, "data")(**options)


def build_task(config: RunConfig, data: GraphDataModule) -> tuple[GraphDataModule, Task]:
    """The task, and the data as that task needs it."""
    if config["ckpt_path"]:
        data = with_trained_encoding(config["ckpt_path"], data)
    spec = data.spec

    seed_everything(config["seed_everything"], verbose=False)  # Reading the data may have drawn random numbers.
    model_args, task_args = plain(config.section("model")), plain(config.section("task"))
    task_args |= {name: model_args.pop(name) for name in sorted(TASK_OPTIONS)}
    task_args |= {name: plain(config[name]) for name in ("optimizer", "lr_scheduler", "lr_interval")}
    task_class = resolve_class(task_args.pop("class_path"), Task, "task")
    try:
        task = task_class(spec, model=model_args.pop("class_path"), model_args=model_args, **task_args)
    except TypeError as error:
        raise UserError(
            f"Cannot build {task_class.__name__}: {error}. Its __init__ must pass *args and **kwargs on to Task's."
        ) from error
    return data, task
