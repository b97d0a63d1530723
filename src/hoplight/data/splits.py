"""Which items train, validate and test."""

import numpy as np
import torch
from torch import Tensor

from hoplight.data.dataset import Dataset, refuse
from hoplight.messages import UserError

STAGES = ("train", "val", "test")


def split(dataset: Dataset, folds: int, fold: int, seed: int) -> dict[str, Tensor]:
    """The data's own split number `fold`, or else that fold tests. Validation comes out of training if need be."""
    labelled = dataset.known() > 0
    count = folds if dataset.splits is None else len(dataset.splits)
    if not 0 <= fold < count:
        raise UserError(f"--data.fold is {fold}, but this data has {count} split(s). Give 0 to {count - 1}.")
    if dataset.splits is None:
        stage = 2 * (assign_folds(dataset, labelled, folds, [seed]) == fold)
    else:
        stage = dataset.splits[fold].long()
    if not (labelled & (stage == 1)).any():
        inner = assign_folds(dataset, labelled & (stage == 0), max(5, folds - 1), [seed, 1 + fold])
        stage = stage.masked_fill(inner == 0, 1)
    parts = {name: (labelled & (stage == code)).nonzero()[:, 0] for code, name in enumerate(STAGES)}
    for name, items in parts.items():
        if not len(items):
            raise UserError(
                f"No labelled item falls in the {name} split ({int(labelled.sum()):,} are labelled). "
                "Label more, check the given split, or lower --data.folds."
            )
    return parts


def assign_folds(dataset: Dataset, chosen: Tensor, folds: int, seed: list[int]) -> Tensor:
    """A fold number for each chosen item, -1 for the others. Stratified, also if a class has one member."""
    rng, number = np.random.default_rng(seed), torch.full(chosen.shape, -1)
    items = chosen.nonzero()[:, 0]
    items = items[rng.permutation(len(items))]
    strata = dataset.y[items] if dataset.kind == "classes" else torch.zeros_like(items)
    if dataset.groups is None:
        shuffled_classes = torch.from_numpy(
            rng.permutation(len(dataset.classes))
        )  # or small classes would favour a fold
        number[items[shuffled_classes[strata].argsort(stable=True)]] = torch.arange(len(items)) % folds
        return number

    # Whole groups, large ones first, each to the fold that has least of its classes. The largest go to the last folds.
    group = dataset.groups[items].unique(return_inverse=True)[1]
    holds = np.zeros((int(group.max()) + 1 if len(group) else 0, len(dataset.classes)))
    np.add.at(holds, (group.numpy(), strata.numpy()), 1)
    filled, place, shuffled = np.zeros((folds, holds.shape[1])), np.zeros(len(holds), int), rng.permutation(len(holds))
    for index in shuffled[np.argsort(-holds.sum(1)[shuffled], kind="stable")]:
        place[index] = np.argmin(filled @ holds[index] + 1e-9 * filled.sum(1))
        filled[place[index]] += holds[index]
    number[items] = folds - 1 - torch.from_numpy(place)[group]
    return number


def given_split(origin: object, items: int, *parts: Tensor | None) -> Tensor:
    """A row of `Dataset.splits`, from the train, validation and test items as indices or masks."""
    stage = torch.full((items,), -1, dtype=torch.int8)
    for code, (name, part) in enumerate(zip(STAGES, parts, strict=True)):
        if part is None:
            continue
        if part.dtype == torch.bool:
            if part.shape != (items,):
                raise UserError(f"{origin}: the {name} mask has shape {list(part.shape)}, not [{items}]. Correct it.")
            part = part.nonzero()[:, 0]
        refuse(
            (part < 0) | (part >= items),
            f"{origin}: row {{}} of the {name} split is no item of the {items:,}. Correct it.",
            1,
        )
        refuse(
            stage[part] >= 0, f"{origin}: row {{}} of the {name} split is in another split too. Remove it from one.", 1
        )
        stage[part] = code
    return stage.clamp(min=0) if parts[0] is None else stage  # with no training items named, the rest train
