"""`hoplight predict` on a link run: a row for each pair."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from torch import Tensor

from hoplight.datasets.tables.pairs import read_pairs
from hoplight.links.ranking import SHORTLIST, Ranker
from hoplight.messages import UserError, log
from hoplight.workflows.formats import refuse_overwriting, write_predictions
from hoplight.workflows.reopen import Request, reopen, to_device

COLUMNS = ["source", "target", "score"]
MAX_ROWS = 100_000_000


def predict_links(
    request: Request, out: Path | None, pairs: Path | None, top: int | None, embeddings: bool, gpus: int
) -> pd.DataFrame:
    if [pairs is not None, top is not None, embeddings].count(True) != 1:
        raise UserError("A link run predicts for pairs. Give one of --data.pairs FILE, --top K and --embeddings.")
    task: Any
    data: Any
    task, data = reopen(request)
    data = data.with_every_edge()
    dataset = data.dataset
    refuse_overwriting(out, [*data.files(), *([pairs] if pairs else [])], are_link_predictions)
    if task.embeddings is not None and dataset.nodes_hash() != task.spec["about"]["nodes_hash"]:
        raise UserError(
            "The model has learned an embedding for each of its nodes, and this data has others. Train on it."
        )
    if top and top * dataset.num_nodes > MAX_ROWS:
        raise UserError(f"--top {top} would give over {MAX_ROWS:,} rows. Give {MAX_ROWS // dataset.num_nodes} or less.")
    to_device(task, data, gpus)

    ranker, ids = Ranker(task, data), np.array(dataset.node_ids(), object)
    if pairs:
        frame = _given_pairs(ranker, pairs.expanduser(), ids)
    elif top:
        frame = _best_links(ranker, top, ids)
    else:
        frame = pd.DataFrame(ranker.nodes.cpu().numpy()).add_prefix("embedding_")
        frame.insert(0, "id", ids)
        frame = frame if dataset.order is None else frame.iloc[dataset.order.numpy()].reset_index(drop=True)
    return write_predictions(frame, out)


def _given_pairs(ranker: Ranker, path: Path, ids: np.ndarray) -> pd.DataFrame:
    if not path.exists():
        raise UserError(f"{path} does not exist. Check --data.pairs.")
    cells, pairs = read_pairs(path, pa.array(ids, pa.large_string()), ranker.dataset.about.get("prefixes", ["", ""]))
    known = (pairs >= 0).all(0)
    if not known.any():
        raise UserError(f"{path}: no row has two ids of the graph, such as {ids[0]!r}. Check its columns.")
    frame = pd.DataFrame({"source": cells[0], "target": cells[1], "score": np.nan})
    frame.loc[known.numpy(), "score"] = _scores(ranker.logits(pairs[:, known]))
    if not known.all():
        log.info(
            f"{int((~known).sum()):,} pairs name a node that the graph lacks. They keep their place, with no score."
        )
        frame["error"] = pd.Series("unknown id", frame.index).mask(known.numpy())
    return frame


def _best_links(ranker: Ranker, count: int, ids: np.ndarray) -> pd.DataFrame:
    if not ranker.is_exact():
        log.info(
            f"Each node's links are the best of a shortlist of up to {2 * (count + SHORTLIST)}. See docs/links.md."
        )
    pairs, logits = ranker.top(count)
    if (order := ranker.dataset.order) is not None:
        in_the_users_order = order.argsort()[pairs[0]].argsort(stable=True)
        pairs, logits = pairs[:, in_the_users_order], logits[in_the_users_order]
    return pd.DataFrame({"source": ids[pairs[0].numpy()], "target": ids[pairs[1].numpy()], "score": _scores(logits)})


def _scores(logits: Tensor) -> np.ndarray:
    return logits.double().sigmoid().numpy()  # In float32 the best links would all tie at 1.


def are_link_predictions(columns: list[str]) -> bool:
    has_scores = columns[:3] == COLUMNS and set(columns[3:]) <= {"std", "error"}
    return has_scores or columns[:2] == ["id", "embedding_0"]
