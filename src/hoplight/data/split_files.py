"""Splits that come in a file: published folds, or those of an earlier table."""

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hoplight.data.dataset import Dataset
from hoplight.data.sources import DAMAGED, existing, unpack
from hoplight.data.splits import STAGES, Split, given_split
from hoplight.messages import UserError

WORDS = (["train"], ["val", "valid", "validation"], ["test"])
SPLIT_NAMES = [
    [form.format(word) for word in words for form in ("{}_mask", "{}_masks", "{}_idx", "idx_{}", "{}_index")]
    for words in WORDS
]


def with_splits_of(file: str, dataset: Dataset) -> Dataset:
    """The file's splits take the place of any that the data has. It counts items from 0, as the user lists them."""
    path, items = existing(file, "--data.splits"), len(dataset.y)
    with path.open("rb") as stream:
        content = unpack(stream, path)
    stages = _from_npz(path, content, items) if ".npz" in path.name.lower() else _from_json(path, content, items)
    if dataset.order is not None:
        stages = torch.empty_like(stages).index_copy_(1, dataset.order, stages)
    notes = [note for note in dataset.notes if not note.startswith("Split ")]
    notes.append(f"Split as given in {path.name}.")
    if unused := int(((stages < 0).all(0) & (dataset.known() > 0)).sum()):
        notes.append(f"{unused:,} labelled {dataset.level}s are in none of its splits, and are not used.")
    return replace(dataset, splits=stages, notes=notes)


def as_listed(split: Split, dataset: Dataset) -> dict[str, list[int]]:
    """A fold in the form that `with_splits_of` reads."""
    if dataset.order is not None and dataset.level != "pair":
        rows = dataset.order.argsort()
        split = {stage: rows[items].sort().values for stage, items in split.items()}
    return {stage: items.tolist() for stage, items in split.items()}


def splits_in_arrays(origin: object, arrays: Mapping[str, np.ndarray], items: int) -> Tensor | None:
    """From indices, or from masks of the shape [items], [splits, items] or [items, splits]."""
    parts: list[Any] = []
    for names in SPLIT_NAMES:
        name = next((name for name in names if name in arrays), "")
        part: Any = torch.tensor(arrays[name]) if name else None
        if part is None:
            parts.append([None])
        elif "mask" in name or part.dtype == torch.bool:
            masks = part[None] if part.dim() == 1 else part if part.size(1) == items else part.T
            parts.append(masks.bool())
        elif (part != part.long()).any():
            raise UserError(f"{origin}: {name} holds fractions. Give the items' positions, or a mask.")
        else:
            is_one_split = part.dim() < 2 or part.size(1) == 1
            parts.append([part.flatten().long()] if is_one_split else part.long())
    if all(part[0] is None for part in parts):
        return None
    count = max(map(len, parts))
    if any(len(part) not in (1, count) for part in parts):
        raise UserError(f"{origin}: train, val and test have different numbers of splits. Give one row a split.")
    folds = [[part[fold % len(part)] for part in parts] for fold in range(count)]  # One row serves every split.
    return torch.stack([given_split(origin, items, *fold) for fold in folds])


def _from_npz(path: Path, content: bytes, items: int) -> Tensor:
    plain_words = {word for words in WORDS for word in words}
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            names = {name.lower() + "_idx" if name.lower() in plain_words else name.lower(): name for name in file}
            arrays = {name: file[names[name]] for wanted in SPLIT_NAMES for name in wanted if name in names}
        stages = splits_in_arrays(path, arrays, items)
    except (*DAMAGED, ValueError, TypeError):
        raise UserError(f"{path} is damaged, or holds a pickle or text. Save arrays of numbers with savez.") from None
    if stages is None:
        raise UserError(f"{path} has no arrays named train, val and test. Save the items' positions by those names.")
    return stages


def _from_json(path: Path, content: bytes, items: int) -> Tensor:
    try:
        listed = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON ({error}). Give --data.splits a .json or .npz file.") from None
    folds = listed if isinstance(listed, list) and listed else [listed]
    return torch.stack([_json_fold(f"{path}, fold {number}", fold, items) for number, fold in enumerate(folds)])


def _json_fold(origin: str, fold: Any, items: int) -> Tensor:
    fields = _lower_case(fold)
    selections = fields.get("model_selection")  # Errica et al. keep train and validation there.
    if selections and isinstance(selections, list):
        fields |= _lower_case(selections[0])
    parts = [next((fields[word] for word in words if word in fields), None) for words in WORDS]
    if parts[-1] is None:
        raise UserError(f'{origin} has no test items. Write a fold as {{"train": [0, 1], "val": [2], "test": [3]}}.')
    for stage, part in zip(STAGES, parts, strict=True):
        if not (part is None or isinstance(part, list) and all(map(_is_whole, part))):
            raise UserError(f"{origin}: {stage} is not a list of whole numbers. Give the items' positions, from 0.")
    stages = given_split(
        origin, items, *(None if part is None else torch.tensor([*map(int, part)]).long() for part in parts)
    )
    if selections and (stages < 0).any():
        covered = int((stages >= 0).sum())
        raise UserError(f"{origin} lists {covered:,} items, and the data has {items:,}. Give this data set's splits.")
    return stages


def _is_whole(number: Any) -> bool:
    return type(number) in (int, float) and abs(number) < 2**63 and number == int(number)


def _lower_case(fields: Any) -> dict[str, Any]:
    return {name.lower(): value for name, value in fields.items()} if isinstance(fields, dict) else {}
