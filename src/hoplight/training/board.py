"""TensorBoard and figures."""

import shutil
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities import rank_zero_only
from tensorboard.compat.proto.event_pb2 import Event
from torch import Tensor
from torchmetrics.functional.classification import multiclass_confusion_matrix

from hoplight.config import RunConfig
from hoplight.data import GraphDataModule
from hoplight.files import replacing
from hoplight.models.whole import gives_embeddings
from hoplight.tasks import Task
from hoplight.tasks.outputs import outputs
from hoplight.tasks.scores import Scores

MAX_POINTS = 2000  # in the projector
MAX_CLASSES = 50  # in the confusion matrix: the most frequent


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
    """After the test: the curves, the confusion matrix, embeddings, and for every logger the options and scores."""
    board, step = trainer.logger, max(0, len(scores.history) - 1)
    if board and gives_embeddings(task.network) and task.spec["level"] != "pair":  # Only nodes and graphs have them.
        _project(board, task, data, folder)
    if not trainer.is_global_zero:
        return
    save_figure(curves(scores.history, task.criterion.headline), folder / "curves.png")
    if not board:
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
    options["data"] = f"{data.dataset.about.get('name', type(data).__name__)}, fold {data.fold}"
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


def curves(history: list[dict[str, float]], metric: str) -> Figure:
    figure = Figure(figsize=(9, 3.2))
    names = ["loss", metric]
    for axes, name in zip(figure.subplots(1, 2), names, strict=True):
        for stage in "train", "val":
            points = np.array([(row["epoch"], row[key]) for row in history if (key := f"{stage}/{name}") in row])
            axes.plot(*points.reshape(-1, 2).T, label=stage, linewidth=1.2, marker="." if len(points) < 20 else None)
        axes.set(xlabel="epoch", ylabel=name)
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.98))
    figure.subplots_adjust(0.08, 0.16, 0.98, 0.9, wspace=0.22)
    return figure


def confusion(predicted: Tensor, y: Tensor, classes: list[str]) -> Figure:
    shown = y.bincount(minlength=len(classes)).argsort(descending=True, stable=True)[:MAX_CLASSES].sort().values
    counts = multiclass_confusion_matrix(predicted, y, len(classes), validate_args=False)[shown][:, shown].numpy()
    names, side = [classes[index][:24] for index in shown.tolist()], 2.5 + 0.14 * len(shown)
    margin = 0.7 + 0.07 * max(map(len, names))  # inches; a layout engine would take longer than a MUTAG fold
    whole = side + margin + 0.2
    figure = Figure(figsize=(whole, whole))
    axes = figure.add_axes((margin / whole, margin / whole, side / whole, side / whole))
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true")
    axes.set_xticks(range(len(names)), names, rotation=90, size=8, parse_math=False)
    axes.set_yticks(range(len(names)), names, size=8, parse_math=False)
    if len(names) <= 12:
        for (row, column), count in np.ndenumerate(counts):
            axes.text(
                column,
                row,
                count,
                ha="center",
                va="center",
                size=8,
                color="white" if shares[row, column] > 0.5 else "black",
            )
    return figure


def pixels(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings(action="ignore"):  # class names in scripts that the font lacks
        canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def save_figure(figure: Figure, path: Path, dpi: int = 110, report: bool = False) -> None:
    with replacing(path, report) as file, warnings.catch_warnings(action="ignore"):
        figure.savefig(file, format=path.suffix[1:], dpi=dpi)
