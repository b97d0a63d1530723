"""A folder keeps the splits that it was begun with, so that no later change to the splitting rules strands it."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from hoplight.data import GraphDataModule
from hoplight.data.cache import digest
from hoplight.data.splits import STAGES, Split
from hoplight.files import is_intact, replacing
from hoplight.messages import UserError
from hoplight.training import format1

FILE = "splits.npz"


def recall_splits(folder: Path, data: GraphDataModule, folds: Iterable[int]) -> dict[int, Split]:
    """The folder's splits if they are of this data and these options, and otherwise today's."""
    path, stored = folder / FILE, {}
    if path.is_file() and not is_intact(path):
        raise UserError(f"{path} is damaged, or is not hoplight's. Restore it, or give another --out.")
    if are_of(path, data):
        with np.load(path, allow_pickle=False) as arrays:
            stored = dict(arrays)
    by_old_rule = not path.exists() and format1.began(folder)
    splits = {}
    for fold in folds:
        if str(fold) in stored:
            stage = torch.from_numpy(stored[str(fold)])
            splits[fold] = {name: (stage == code).nonzero()[:, 0] for code, name in enumerate(STAGES)}
        elif by_old_rule:
            splits[fold] = format1.split(data.dataset, data.folds, fold, data.split_seed)
        else:
            splits[fold] = data.split_of(fold)
    return splits


def are_of(path: Path, data: GraphDataModule) -> bool:
    """Whether a file of splits was stored for this data and these options."""
    if not is_intact(path):
        return False
    with np.load(path, allow_pickle=False) as arrays:
        return "key" in arrays and str(arrays["key"]) == _key(data)


def with_recalled_split(folder: Path, data: GraphDataModule) -> GraphDataModule:
    return data.with_split(recall_splits(folder, data, [data.fold])[data.fold])


def store_splits(folder: Path, data: GraphDataModule, splits: dict[int, Split]) -> None:
    """For each fold, every item's stage: 0 trains, 1 validates, 2 tests and -1 is unused."""
    arrays = {"key": np.array(_key(data))}
    for fold, parts in splits.items():
        arrays[str(fold)] = stage = np.full(len(data.dataset.y), -1, np.int8)
        for code, name in enumerate(STAGES):
            stage[parts[name].numpy()] = code
    with replacing(folder / FILE) as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


def _key(data: GraphDataModule) -> str:
    dataset = data.dataset
    return digest([dataset.hashes["data_hash"], dataset.splits, dataset.groups, data.folds, data.split_seed])
