"""`hoplight predict`: a row for each node or graph, in the user's order."""

import re
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hoplight.data import GraphDataModule
from hoplight.messages import UserError, log
from hoplight.tasks import Task
from hoplight.tasks.checks import check_mode
from hoplight.tasks.outputs import outputs
from hoplight.training.devices import check_gpu
from hoplight.training.summary import score
from hoplight.workflows.formats import read_header, write_table
from hoplight.workflows.reopen import Request, reopen

OUR_COLUMNS = re.compile(r"id|prediction(_.+)?|p_.+|embedding_\d+|error", re.DOTALL)


def predict(request: Request, out: str | Path | None, embeddings: bool, gpus: int) -> pd.DataFrame:
    task, data = reopen(request)
    out = out and Path(out).expanduser()
    if isinstance(out, Path) and out.exists():
        _refuse_overwriting(out, task, data)
    check_mode(task.network, data, 1)
    if gpus and torch.cuda.device_count():
        check_gpu()
        task.to("cuda")
    dataset = data.dataset
    for note in dataset.notes if data.trained else ():
        log.info(note)

    logits = outputs(task, data)
    if task.propagation:
        if data.trained:
            raise UserError("This run spreads its training labels over its own graph, so it cannot predict on another.")
        logits = task.propagation(data, logits)
    columns = _columns(task, logits)
    if embeddings:
        vectors = outputs(task, data, embeddings=True).numpy()
        columns |= {f"embedding_{index}": values for index, values in enumerate(vectors.T)}
    frame = pd.DataFrame(columns)
    if dataset.unreadable:
        frame.loc[list(dataset.unreadable)] = None
        frame["error"] = pd.Series(dataset.unreadable)
    frame.insert(0, "id", dataset.item_ids())
    if dataset.order is not None:
        frame = frame.iloc[dataset.order.numpy()].reset_index(drop=True)

    _print_scores(task, data, logits)
    if isinstance(out, Path):
        write_table(frame, out)
        log.info(f"Wrote {len(frame):,} rows to {out}.")
    return frame


def _refuse_overwriting(out: Path, task: Task, data: GraphDataModule) -> None:
    """Only earlier predictions are replaced. They are known by their columns, as they may lie in any folder."""
    if any(out.samefile(file) for file in data.files()):
        raise UserError(f"--out {out} is an input, and would be overwritten. Give another name.")
    columns = read_header(out)
    ours = columns[:1] == ["id"] and "prediction" in "".join(columns[1:2]) and all(map(OUR_COLUMNS.fullmatch, columns))
    has_probabilities = any(column.startswith("p_") for column in columns)
    if not (ours and (has_probabilities or task.spec["kind"] == "values")):
        raise UserError(
            f"--out {out} holds something other than predictions, and would be overwritten. Give another name."
        )


def _columns(task: Task, logits: Tensor) -> dict[str, Any]:
    values, names = task.objective.predict(logits).numpy(), task.spec["classes"]
    if task.spec["kind"] == "values":
        titles = ["prediction"] if len(names) == 1 else [f"prediction_{name}" for name in names]
        return dict(zip(titles, values.T, strict=True))
    if task.spec["kind"] == "classes":
        chosen = np.array(names, object)[logits.argmax(1).numpy()]
    else:
        chosen = np.array([";".join(compress(names, row)) for row in values > 0.5], object)
    return {"prediction": chosen} | {f"p_{name}": column for name, column in zip(names, values.T, strict=True)}


def _print_scores(task: Task, data: GraphDataModule, logits: Tensor) -> None:
    labelled = data.dataset.known() > 0
    labelled[list(data.dataset.unreadable)] = False
    for stage, items in ({"labelled": labelled.nonzero()[:, 0]} if data.trained else data.split).items():
        if len(items):
            scores = task.objective.scores(task.metrics, logits[items], data.dataset.y[items], stage)
            if type(task).loss is not Task.loss:  # Its own loss needs its own batches.
                del scores[f"{stage}/loss"]
            shown = ", ".join(f"{name} {score(value)}" for name, value in scores.items())
            log.info(f"{shown} on {len(items):,} {task.spec['level']}s")
