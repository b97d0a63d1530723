"""`hoplight predict` on a link run: a row for each pair."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from hoplight.datasets.tables.pairs import read_pairs
from hoplight.links.ranking import SHORTLIST, Ranker
from hoplight.messages import UserError, log
from hoplight.tasks.checks import check_mode
from hoplight.training.devices import check_gpu
from hoplight.workflows.formats import read_header, write_table
from hoplight.workflows.reopen import Request, reopen

COLUMNS = ["source", "target", "score"]
MAX_ROWS = 100_000_000


def predict_links(
    request: Request, out: str | Path | None, pairs: Path | None, top: int | None, embeddings: bool, gpus: int
) -> pd.DataFrame:
    if [pairs is not None, top is not None, embeddings].count(True) != 1:
        raise UserError("A link run predicts for pairs. Give one of --data.pairs FILE, --top K and --embeddings.")
    task: Any
    data: Any
    task, data = reopen(request)
    data = data.with_every_edge()
    dataset, out = data.dataset, out and Path(out).expanduser()
    if isinstance(out, Path) and out.exists():
        _refuse_overwriting(out, [*data.files(), *([pairs] if pairs else [])])
    if task.embeddings is not None and dataset.nodes_hash() != task.spec["about"]["nodes_hash"]:
        raise UserError(
            "The model has learned an embedding for each of its nodes, and this data has others. Train on it."
        )
    if top and top * dataset.num_nodes > MAX_ROWS:
        raise UserError(f"--top {top} would give over {MAX_ROWS:,} rows. Give {MAX_ROWS // dataset.num_nodes} or less.")
    check_mode(task.network, data, 1)
    if gpus and torch.cuda.device_count():
        check_gpu()
        task.to("cuda")

    ranker, ids = Ranker(task, data), np.array(dataset.node_ids(), object)
    if pairs:
        frame = _given_pairs(ranker, pairs.expanduser(), ids)
    elif top:
        frame = _best_links(ranker, top, ids)
    else:
        frame = pd.DataFrame(ranker.nodes.cpu().numpy()).add_prefix("embedding_")
        frame.insert(0, "id", ids)
        frame = frame if dataset.order is None else frame.iloc[dataset.order.numpy()].reset_index(drop=True)
    if isinstance(out, Path):
        write_table(frame, out)
        log.info(f"Wrote {len(frame):,} rows to {out}.")
    return frame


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


def _refuse_overwriting(out: Path, inputs: list[Path]) -> None:
    if any(path.exists() and out.samefile(path) for path in inputs):
        raise UserError(f"--out {out} is an input, and would be overwritten. Give another name.")
    columns = read_header(out)
    if columns not in (COLUMNS, [*COLUMNS, "error"]) and columns[:2] != ["id", "embedding_0"]:
        raise UserError(
            f"--out {out} holds something other than predictions, and would be overwritten. Give another name."
        )
