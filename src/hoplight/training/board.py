"""TensorBoard."""

import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities import rank_zero_only
from tensorboard.compat.proto.event_pb2 import Event

from hoplight.config import RunConfig
from hoplight.data import GraphDataModule
from hoplight.models.whole import gives_embeddings
from hoplight.tasks import Task
from hoplight.tasks.outputs import outputs
from hoplight.tasks.scores import Scores
from hoplight.training.figures import confusion, pixels

MAX_POINTS = 2000  # in the projector


class Board(TensorBoardLogger):
    """Writes into the run's folder, with the epoch as the axis. Scalars wait in memory until `write`."""

    def __init__(self, folder: Path, first_epoch: int, epoch: Callable[[], int]) -> None:
        super().__init__(folder, name="", version="", default_hp_metric=False, purge_step=first_epoch)
        if any(folder.glob(f"events.out.tfevents.{int(time.time())}.*")):
            time.sleep(1)  # TensorBoard orders event files by the second in their names
        self.epoch = epoch
        self.waiting: dict[int, tuple[float, dict[str, Any]]] = {}

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        _, values = self.waiting.setdefault(max(0, self.epoch()), (time.time(), {}))
        values.update({name: value for name, value in metrics.items() if name != "epoch"})

    def save(self) -> None:
        """Lightning calls this after each value that it logs, but an epoch should have one point. See `write`."""

    @rank_zero_only
    def write(self) -> None:
        waiting, self.waiting = self.waiting, {}
        writer = self.experiment._get_file_writer()
        for step, (moment, metrics) in waiting.items():
            values = [{"tag": tag, "simple_value": float(value)} for tag, value in metrics.items()]
            writer.add_event(Event(summary={"value": values}), step, moment)
        writer.flush()

    @rank_zero_only
    def finalize(self, status: str) -> None:
        if self.waiting:
            self.write()


def close(trainer: Any) -> None:
    if isinstance(trainer.logger, Board) and trainer.logger._experiment is not None:
        trainer.logger.experiment.close()


def report(trainer: Any, task: Task, data: GraphDataModule, scores: Scores, folder: Path, config: RunConfig) -> None:
    """After the test: the confusion matrix, embeddings, and for every logger the options and scores."""
    board, step = trainer.logger, max(0, len(scores.history) - 1)
    if board and gives_embeddings(task.network) and task.spec["level"] != "pair":  # Only nodes and graphs have them.
        _project(board, task, data, folder)
    if not (board and trainer.is_global_zero):
        return
    if task.spec["kind"] == "classes" and "test" in scores.predictions:
        probabilities, y = scores.predictions["test"]
        figure = confusion(probabilities.argmax(1).cpu(), y.cpu(), data.dataset.classes)
        board.experiment.add_image("test/confusion", pixels(figure), step, dataformats="HWC")

    options = {
        key.removeprefix("model."): value if isinstance(value, int | float) else str(value)
        for key, value in config.flat().items()
        if key.startswith(("model.", "task.", "seed", "optimizer", "lr_", "trainer.max_epochs")) or "transform" in key
    }
    options["data"] = f"{data.dataset.about.get('name', config.data_name)}, fold {data.fold}"
    final = {name: value for name, value in scores.latest.items() if value is not None}
    best = {f"best/{name.replace('/', '_')}": value for name, value in final.items()}
    for logger in trainer.loggers:
        if config["trainer.enable_autolog_hparams"] and isinstance(logger, TensorBoardLogger):
            logger.log_hyperparams(options, best, step)
        else:
            if config["trainer.enable_autolog_hparams"]:
                logger.log_hyperparams(options)
            logger.log_metrics(best, step)
        logger.log_metrics({name: value for name, value in final.items() if name.startswith("test")}, step)
        logger.save()
        logger.finalize("success")


def _project(board: Board, task: Task, data: GraphDataModule, folder: Path) -> None:
    """Some items' embeddings for TensorBoard's projector. Every rank helps to compute them."""
    dataset = data.dataset
    items = torch.randperm(len(dataset.y), generator=torch.Generator().manual_seed(0))[:MAX_POINTS].sort().values
    embeddings = outputs(task, data, items, embeddings=True)
    if not task.trainer.is_global_zero:
        return
    stages = np.full(len(dataset.y), "none", object)
    for stage, members in data.split.items():
        stages[members.numpy()] = stage
    names = [" ".join(name.split()) for name in [*dataset.classes, "unlabelled"]]  # The file is TSV, so no tabs.
    labels = [names[y] if dataset.kind == "classes" else f"{y[0]:.3g}" for y in dataset.y[items].tolist()]
    rows = [[label, stage] for label, stage in zip(labels, stages[items.numpy()], strict=True)]
    shutil.rmtree(folder / "00000/embeddings", ignore_errors=True)  # A shorter run may have left it.
    board.experiment.add_embedding(embeddings, rows, metadata_header=["label", "split"], tag="embeddings")
