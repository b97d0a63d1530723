"""`hoplight predict`: a row for each node or graph, in the user's order."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hoplight.data import GraphDataModule
from hoplight.data.dataset import Dataset
from hoplight.messages import UserError, log
from hoplight.process import speaking
from hoplight.tasks import Task
from hoplight.tasks.checks import check_mode
from hoplight.tasks.propagation import propagate
from hoplight.training.summary import score
from hoplight.workflows.flags import take_run
from hoplight.workflows.formats import write_table
from hoplight.workflows.reopen import reopen


def predict(args: list[str], write: bool = True) -> pd.DataFrame:
    run, own, flags = take_run("predict", args, out=Path, embeddings=False, gpus=1)
    with speaking():
        task, data = reopen(run, flags)
        out = own["out"] or (Path("predictions.csv") if write else None)
        if out and out.exists() and any(out.samefile(file) for file in data.files()):
            raise UserError(f"--out {out} is an input, and would be overwritten. Give another name.")
        check_mode(task.network, data, 1)
        task.to("cuda" if own["gpus"] and torch.cuda.is_available() else "cpu")
        dataset = data.dataset
        for note in dataset.notes if data.trained else ():
            log.info(note)

        _, logits = task.outputs(data, torch.arange(len(dataset.y)))
        if task.hparams["propagation"]:
            if data.trained:
                raise UserError(
                    "This run spreads its training labels over its own graph, so it cannot predict on another."
                )
            logits = propagate(task, data, logits)
        columns = _columns(task, dataset, logits)
        if own["embeddings"]:
            embeddings = task.outputs(data, torch.arange(len(dataset.y)), embeddings=True)[1].numpy()
            columns |= {f"embedding_{index}": values for index, values in enumerate(embeddings.T)}
        frame = pd.DataFrame(columns)
        if dataset.unreadable:
            frame.loc[list(dataset.unreadable)] = None
            frame["error"] = pd.Series(dataset.unreadable)
        frame.insert(0, "id", dataset.item_ids())
        if dataset.order is not None:
            frame = frame.iloc[dataset.order.numpy()].reset_index(drop=True)

        _print_scores(task, data, logits)
        if out:
            write_table(frame, out.expanduser())
            log.info(f"Wrote {len(frame):,} rows to {out}.")
        return frame


def _columns(task: Task, dataset: Dataset, logits: Tensor) -> dict[str, Any]:
    values, names = task.objective.predict(logits).float().numpy(), task.spec["classes"]
    if dataset.kind == "values":
        return (
            {"prediction": values[:, 0]}
            if len(names) == 1
            else {f"prediction_{n}": v for n, v in zip(names, values.T, strict=True)}
        )
    if dataset.kind == "classes":
        chosen = np.array(names, object)[logits.argmax(1).numpy()]
    else:
        chosen = np.array(
            [";".join(name for name, yes in zip(names, row, strict=True) if yes) for row in values > 0.5], object
        )
    return {"prediction": chosen} | {f"p_{name}": column for name, column in zip(names, values.T, strict=True)}


def _print_scores(task: Task, data: GraphDataModule, logits: Tensor) -> None:
    labelled = (data.dataset.known() > 0).index_fill_(
        0, torch.tensor([*data.dataset.unreadable], dtype=torch.long), False
    )
    for name, items in ({"labelled": labelled.nonzero()[:, 0]} if data.trained else data.split).items():
        if len(items):
            scores = task.objective.scores(logits[items], data.dataset.y[items])
            shown = ", ".join(f"{name}/{key} {score(value)}" for key, value in scores.items())
            log.info(f"{shown} on {len(items):,} {task.spec['level']}s")
