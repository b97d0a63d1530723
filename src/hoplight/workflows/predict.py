"""`hoplight predict`: a row for each node or graph, in the user's order."""

import re
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from hoplight.data import Dataset, GraphDataModule
from hoplight.data.spec import Spec
from hoplight.messages import UserError, log
from hoplight.tasks import Task
from hoplight.tasks.outputs import outputs
from hoplight.training.summary import score
from hoplight.workflows.formats import refuse_overwriting, write_predictions
from hoplight.workflows.reopen import Request, reopen, to_device

OUR_COLUMNS = re.compile(r"id|(prediction|std)(_.+)?|p_.+|embedding_\d+|error", re.DOTALL)


def predict(request: Request, out: Path | None, embeddings: bool, gpus: int) -> pd.DataFrame:
    task, data = reopen(request)
    refuse_overwriting(out, data.files(), partial(are_predictions, task.spec))
    logits = all_logits(task, data, gpus)
    columns = prediction_columns(task.spec, task.objective.predict(logits).numpy())
    if embeddings:
        vectors = outputs(task, data, embeddings=True).numpy()
        columns |= {f"embedding_{index}": values for index, values in enumerate(vectors.T)}
    for stage, items in ({"labelled": labelled_items(data.dataset)} if data.trained else data.split).items():
        print_scores(stage_scores(task, logits[items], data.dataset.y[items], stage), len(items), task.spec)
    return write_predictions(as_frame(columns, data.dataset), out)


def all_logits(task: Task, data: GraphDataModule, gpus: int) -> Tensor:
    to_device(task, data, gpus)
    for note in data.dataset.notes if data.trained else ():
        log.info(note)
    if task.propagation and data.trained:
        raise UserError("This run spreads its training labels over its own graph, so it cannot predict on another.")
    logits = outputs(task, data)
    return task.propagation(data, logits) if task.propagation else logits


def prediction_columns(spec: Spec, values: np.ndarray) -> dict[str, Any]:
    """From probabilities, or from values in the target's units."""
    names = spec["classes"]
    if spec["kind"] == "values":
        titles = ["prediction"] if len(names) == 1 else [f"prediction_{name}" for name in names]
        return dict(zip(titles, values.T, strict=True))
    if spec["kind"] == "classes":
        chosen = np.array(names, object)[values.argmax(1)]
    else:
        chosen = np.array([";".join(compress(names, row)) for row in values > 0.5], object)
    return {"prediction": chosen} | {f"p_{name}": column for name, column in zip(names, values.T, strict=True)}


def as_frame(columns: dict[str, Any], dataset: Dataset) -> pd.DataFrame:
    frame = pd.DataFrame(columns)
    if dataset.unreadable:
        frame.loc[list(dataset.unreadable)] = None
        frame["error"] = pd.Series(dataset.unreadable)
    frame.insert(0, "id", dataset.item_ids())
    return frame if dataset.order is None else frame.iloc[dataset.order.numpy()].reset_index(drop=True)


def are_predictions(spec: Spec, columns: list[str]) -> bool:
    ours = columns[:1] == ["id"] and "prediction" in "".join(columns[1:2]) and all(map(OUR_COLUMNS.fullmatch, columns))
    return ours and (spec["kind"] == "values" or any(column.startswith("p_") for column in columns))


def labelled_items(dataset: Dataset) -> Tensor:
    labelled = dataset.known() > 0
    labelled[list(dataset.unreadable)] = False
    return labelled.nonzero()[:, 0]


def stage_scores(task: Task, logits: Tensor, y: Tensor, stage: str) -> dict[str, float | None]:
    scores = task.objective.scores(task.metrics, logits, y, stage) if len(y) else {}
    if type(task).loss is not Task.loss:  # Its own loss needs its own batches.
        scores.pop(f"{stage}/loss", None)
    return scores


def print_scores(scores: dict[str, float | None], count: int, spec: Spec, remark: str = "") -> None:
    if scores:
        shown = ", ".join(f"{name} {score(value)}" for name, value in scores.items())
        log.info(f"{shown} on {count:,} {spec['level']}s{remark}")
