"""The one place that builds a Trainer: the user's --trainer.* options, with our callbacks and logger added."""

import functools
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, ProgressBar
from pytorch_lightning.profilers import PassThroughProfiler
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from hoplight.config import RunConfig, plain
from hoplight.messages import UserError
from hoplight.models import Stack
from hoplight.tasks import Task
from hoplight.tasks.across_ranks import AcrossRanks
from hoplight.tasks.optimizers import right_mode
from hoplight.tasks.scores import Scores
from hoplight.training.best_and_last import BestAndLast
from hoplight.training.board import Board
from hoplight.training.callbacks import EpochBar, Resumable
from hoplight.training.checkpoint import CheckpointIO
from hoplight.training.devices import Hardware, environment, strategy
from hoplight.training.fine_tuning import FrozenStatistics
from hoplight.training.refusals import CheckSchedules, refuse_unsupported

# Lightning raises these as plain exceptions, but they are faults in the options.
OPTION_FAULTS = ("Early stopping conditioned on", "`val_check_interval`", "should be a multiple of")


class NoProfiler(PassThroughProfiler):
    """Lightning's own starts a generator around each of a step's thirty hooks."""

    profile = nullcontext  # type: ignore[assignment]


def build_trainer(
    config: RunConfig,
    task: Task,
    hardware: Hardware,
    folder: Path,
    epochs_done: int,
    callbacks: Sequence[Callback],
    io: CheckpointIO,
) -> tuple[Trainer, Scores, BestAndLast]:
    with lightning_errors(ValueError, ImportError):
        options = _instantiate(config.section("trainer"), task)
    theirs = [*_as_list(options["callbacks"]), *callbacks]
    refuse_unsupported(options, task, theirs, folder)
    for callback in theirs:
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            callback.dirpath = str(folder.absolute() / "model_checkpoints")  # Ours would overwrite a "best" or "last".

    saves = options["enable_checkpointing"] is not False and not options["fast_dev_run"]
    scores = Scores()
    kept = BestAndLast(scores, folder if saves else None, epochs_done)
    ours: list[Callback] = [Resumable(config["seed_everything"]), scores, CheckSchedules()]
    if config["freeze_encoder"]:
        ours.append(FrozenStatistics())
    if hardware.world > 1:
        ours.append(AcrossRanks())
    if options["enable_progress_bar"] is not False and not any(isinstance(c, ProgressBar) for c in theirs):
        ours.append(EpochBar(scores))
    loggers: Any = False
    if options["logger"] is not False and not options["fast_dev_run"]:
        loggers = [Board(folder, epochs_done, lambda: len(scores.history) - 1), *_as_list(options["logger"])]

    uses_every_weight = type(task) is Task and type(task.network) is Stack and task.network.hops is not None
    options.update(
        accelerator=hardware.accelerator,
        devices=hardware.devices,
        strategy=strategy(options["strategy"], hardware.world, config["timeout"], not uses_every_weight),
        callbacks=[*ours, *theirs, kept],
        logger=loggers,
        plugins=[*_as_list(options["plugins"]), environment(), io],
        profiler=options["profiler"] or NoProfiler(),
        enable_checkpointing=True,
        enable_autolog_hparams=False,  # They are logged after the test, with the scores.
        sync_batchnorm=False,  # Ours always spans the ranks, on the CPU too.
        default_root_dir=folder,
    )
    with lightning_errors(ValueError):
        return Trainer(**options), scores, kept


@contextmanager
def lightning_errors(*kinds: type[Exception]) -> Iterator[None]:
    """Turns Lightning's complaints about its options into one line."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)  # Lightning has turned Ctrl-C off, and would exit with status 1.
        raise KeyboardInterrupt from None
    except Exception as error:
        if isinstance(error, (MisconfigurationException, *kinds)) or any(text in str(error) for text in OPTION_FAULTS):
            raise UserError(f"The --trainer options do not work: {error}") from error
        raise


def _instantiate(options: dict[str, Any], task: Task) -> dict[str, Any]:
    """Builds the callbacks, loggers and so on that the options name."""
    for callback in _as_list(options["callbacks"]):
        arguments = callback.get("init_args", {})
        if arguments.get("monitor") and "mode" in arguments:
            arguments["mode"] = right_mode(arguments["monitor"], arguments["mode"], task)
    named = {name: plain(value) for name, value in options.items() if "class_path" in str(value)}
    if not named:
        return options
    built = _parser().instantiate(_parser().parse_object(named))
    return options | {name: built[name] for name in named}


@functools.cache
def _parser() -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Trainer, instantiate=False, fail_untyped=False)
    return parser


def _as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return value if isinstance(value, list) else [value]
