"""`hoplight predict` on a row of a table: the mean of its runs' predictions, and their spread."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from hoplight.messages import log, silence
from hoplight.tasks.metrics import measure
from hoplight.workflows import predict
from hoplight.workflows.formats import refuse_overwriting, write_predictions
from hoplight.workflows.predict_links import are_link_predictions, predict_links
from hoplight.workflows.reopen import Request, reopen
from hoplight.workflows.seen import Seen


def average(requests: Iterable[Request], out: Path | None, gpus: int) -> pd.DataFrame:
    find_seen, each_run, unseen_by_run = Seen(), [], []
    for index, request in enumerate(requests):
        with silence(index > 0):
            task, data = reopen(request, know_own=True)
            refuse_overwriting(out, data.files(), partial(predict.are_predictions, task.spec))
            logits = predict.all_logits(task, data, gpus)
        each_run.append(task.objective.predict(logits.double()))
        labelled = predict.labelled_items(data.dataset)
        tested = labelled if data.trained else data.split["test"]
        seen = find_seen(request, task, data)[tested] if len(tested) else tested.bool()
        unseen_by_run.append(torch.isin(labelled, tested[~seen]))
    values, unseen = torch.stack(each_run), torch.stack(unseen_by_run)  # [runs, items, outputs], [runs, labelled]
    log.info(f"The predictions are the mean of {len(values)} runs.")

    is_scored = unseen.any(0)
    if is_scored.any():
        items, weights = labelled[is_scored], unseen[:, is_scored, None]
        held_out = (values[:, items] * weights).sum(0) / weights.sum(0)
        scores = {
            f"test/{name}": value for name, value in measure(task.metrics, held_out, data.dataset.y[items]).items()
        }
        remark = "" if weights.all() else ", each predicted only by the runs that held it out"
        predict.print_scores(scores, len(items), task.spec, remark)

    names = task.spec["classes"]
    titles = ["std"] if task.spec["kind"] == "values" and len(names) == 1 else [f"std_{name}" for name in names]
    spread = values.std(0) if len(values) > 1 else torch.full_like(values[0], torch.nan)
    columns = predict.prediction_columns(task.spec, values.mean(0).numpy())
    columns |= dict(zip(titles, spread.numpy().T, strict=True))
    return write_predictions(predict.as_frame(columns, data.dataset), out)


def average_links(requests: Iterable[Request], out: Path | None, pairs: Path | None, gpus: int) -> pd.DataFrame:
    refuse_overwriting(out, [pairs] if pairs else [], are_link_predictions)
    scores = []
    for index, request in enumerate(requests):
        with silence(index > 0):
            frame = predict_links(request, None, pairs, None, False, gpus)
        scores.append(frame["score"])
    log.info(f"The predictions are the mean of {len(scores)} runs.")
    by_run = pd.concat(scores, axis=1)
    frame["score"] = by_run.mean(axis=1)
    frame.insert(3, "std", by_run.std(axis=1))
    return write_predictions(frame, out)
