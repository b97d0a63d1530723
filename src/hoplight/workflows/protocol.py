"""How a table's scores came about, in a sentence for its caption."""

from pathlib import Path
from typing import Any

from hoplight.config import RunConfig
from hoplight.data.splits import always_training


def protocol(cells: list[Any], seeds: int, trials: int | None) -> str:
    """Of the rows of one data set."""
    cell, dataset = cells[0], cells[0].data.dataset
    if dataset.splits is None:
        how = "grouped" if dataset.groups is not None else "stratified" if dataset.kind == "classes" else "random"
        count = cell.folds if cell.folds == cell.data.folds else f"{cell.folds} of {cell.data.folds}"
        splits = f"{count} {how} folds with an inner validation set"
        pinned = always_training(dataset, cell.data.folds)
        if pinned.any() and not any(pinned[parts["test"]].any() for parts in cell.splits.values()):
            splits += f" ({int(pinned.sum()):,} items in the largest groups always train, so test sets overlap)"
    else:
        origin = f" from {Path(cell.data.splits_file).name}" if cell.data.splits_file else ""
        splits = _counted(cell.folds, "given split") + origin
    last = [_keeps_last(other.config) for other in cells]
    chosen = (
        "either the last epoch kept or one chosen on validation data"
        if any(last)
        else "the epoch chosen on validation data"
    )
    chosen = "the last epoch kept" if all(last) else chosen
    if trials:
        chosen += f", the options chosen by {trials} trials on each fold's validation data"
    sentences = [f"{splits}, {_counted(seeds, 'seed')} a split, {chosen}, each run tested once.", cell.data.protocol()]
    if dataset.about.get("official") is False:
        sentences.append("The data is not the official archive.")
    return " ".join(filter(None, sentences))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _keeps_last(config: RunConfig) -> bool:
    validates_once = config["trainer.check_val_every_n_epoch"] == config["trainer.max_epochs"]
    averages_at_end = "StochasticWeightAveraging" in str(config["trainer.callbacks"])
    return config["model.keep_epoch"] == "last" or validates_once or averages_at_end
