"""Published splits in HeaRT's layout (Li et al., 2023), as --data.links takes them."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from hoplight.data.sources import Archive
from hoplight.messages import UserError

FILES = {"train": "train", "val": "valid", "test": "test"}
MAX_PAIRS = 50_000_000  # to score in one stage


class Published(NamedTuple):
    edges: dict[str, Tensor]  # [2, edges] for each stage
    negatives: dict[str, Tensor]  # [2, edges, negatives] for validation and test, if the files have any
    against: str


def read_published(path: Path, ids: list[str]) -> Published:
    archive, index = Archive(path), pd.Index(ids)

    def nodes(name: str, cells: np.ndarray) -> Tensor:
        codes, values = pd.factorize(cells.ravel())
        found = index.get_indexer(values.astype(str))
        if (found < 0).any():
            unknown = str(values[found < 0][0])
            raise UserError(f"{archive.name(name)} names the node {unknown!r}, which the data lacks. Check --data.")
        return torch.from_numpy(found[codes].reshape(cells.shape)).movedim(-1, 0)

    def pairs(name: str) -> Tensor:
        lines = archive.read(name).decode("utf-8-sig", errors="replace").replace(",", " ").splitlines()
        rows = [cells for cells in map(str.split, lines) if cells]
        if not rows or any(len(cells) != 2 for cells in rows):
            raise UserError(f"{archive.name(name)} must have two node ids on each line. Get a whole copy.")
        return nodes(name, np.array(rows, object))

    def hard(stage: str) -> Tensor:
        name = f"heart_{FILES[stage]}_samples.npy"
        try:
            array = np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
        except (ValueError, EOFError):
            raise UserError(f"{archive.name(name)} is damaged or a pickle. Get a whole copy.") from None
        if array.ndim != 3 or (len(array), array.shape[2]) != (edges[stage].size(1), 2) or not array.size:
            shape = f"[{edges[stage].size(1)}, negatives, 2]"
            raise UserError(f"{archive.name(name)} has the shape {list(array.shape)}, not {shape}. Get a whole copy.")
        return nodes(name, array)

    def shared(stage: str) -> Tensor:
        listed = pairs(name := f"{FILES[stage]}_neg.txt")
        if listed.size(1) * edges[stage].size(1) > MAX_PAIRS:
            raise UserError(f"{archive.name(name)} gives over {MAX_PAIRS:,} pairs to rank. Keep fewer, or remove it.")
        return listed[:, None].expand(-1, edges[stage].size(1), -1)

    edges = {stage: pairs(f"{name}_pos.txt") for stage, name in FILES.items()}
    for pattern, read, what in ("heart_*_samples.npy", hard, "hard negatives"), ("*_neg.txt", shared, "negatives"):
        if archive.matches(pattern):
            negatives = {stage: read(stage) for stage in ("val", "test")}
            return Published(edges, negatives, f"the {negatives['test'].size(2):,} {what} in {path.name}")
    return Published(edges, {}, "")
