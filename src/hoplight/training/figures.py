"""A run's figures, and how any figure is labelled and saved."""

import warnings
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor
from torchmetrics.functional.classification import multiclass_confusion_matrix

from hoplight.files import replacing

MAX_CLASSES = 50  # in the confusion matrix: the most frequent
WORDS = {
    "acc": "accuracy",
    "balanced_acc": "balanced accuracy",
    "macro_f1": "macro F1",
    "auroc": "ROC-AUC",
    "ap": "average precision",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "mrr": "MRR",
}


def in_words(name: str) -> str:
    """A metric or an option as a label: "test/acc" is "Accuracy", and "model.num_layers" is "Number of layers"."""
    name = name.rpartition("/")[2].rpartition(".")[2]
    words = WORDS.get(name) or name.replace("num_", "number of ").replace("_", " ")
    words = "learning rate" if words == "lr" else words
    return words[:1].upper() + words[1:]


def curves(history: list[dict[str, float]], metric: str, kept_epoch: int | None) -> Figure:
    figure = Figure(figsize=(9, 3.2))
    for axes, name in zip(figure.subplots(1, 2), ["loss", metric], strict=True):
        for stage, label in ("train", "Training"), ("val", "Validation"):
            points = np.array([(row["epoch"], row[key]) for row in history if (key := f"{stage}/{name}") in row])
            axes.plot(*points.reshape(-1, 2).T, label=label, linewidth=1.2, marker="." if len(points) < 20 else None)
        if kept_epoch is not None:
            axes.axvline(kept_epoch, color="black", linestyle=":", linewidth=1, label=f"Kept epoch ({kept_epoch})")
        axes.set(xlabel="Epoch", ylabel=in_words(name))
        axes.locator_params("x", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 0.98))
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
    axes.set(xlabel="Predicted class", ylabel="True class")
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


def save_figure(figure: Figure, stem: Path, dpi: int = 110, report: bool = False) -> None:
    """As STEM.png and STEM.pdf. Publishers refuse the Type 3 fonts that a PDF would have by default."""
    for suffix in "png", "pdf":
        with (
            replacing(stem.with_name(f"{stem.name}.{suffix}"), report) as file,
            warnings.catch_warnings(action="ignore"),
            matplotlib.rc_context({"pdf.fonttype": 42}),
        ):
            figure.savefig(file, format=suffix, dpi=dpi)
