"""Which items train, validate and test."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hoplight.data.dataset import Dataset, refuse
from hoplight.messages import UserError

STAGES = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
Split = dict[str, Tensor]  # each stage's items, in ascending order
OVERSIZE = 1.2  # A group of more than this many folds' worth of items would swamp the fold that tests it.


def split(dataset: Dataset, folds: int, fold: int, seed: int, balance: bool = True) -> Split:
    """The data's own split number `fold`, or else that fold tests. Validation comes out of training if need be.

    `balance` keeps copies together, keeps large groups in training, and gives every stage every class.
    """
    if balance and dataset.groups is None:
        dataset = replace(dataset, groups=dataset.copies)
    labelled = dataset.known() > 0
    count = folds if dataset.splits is None else len(dataset.splits)
    if not 0 <= fold < count:
        raise UserError(f"--data.fold is {fold}, but this data has {count} split(s). Give 0 to {count - 1}.")
    pinned = always_training(dataset, folds) if balance else torch.zeros_like(labelled)
    free, inner_folds = labelled & ~pinned, max(5, folds - 1)
    if dataset.splits is not None:
        stage = dataset.splits[fold].long()
    else:
        # What is not pinned makes fewer folds of the usual size, so it is dealt again for the later ones.
        folds_a_deal = max(2, round(folds * int(free.sum()) / max(1, int(labelled.sum()))))
        deal, tested = divmod(fold, folds_a_deal)
        number = assign_folds(dataset, free, folds_a_deal, [seed, 0, deal] if deal else [seed])
        stage = torch.where(number == tested, TEST, TRAIN)
    if not (labelled & (stage == VAL)).any():
        candidates, training = free & (stage == TRAIN), labelled & (stage == TRAIN)
        inner_folds = max(1, round(inner_folds * int(candidates.sum()) / max(1, int(training.sum()))))
        stage = stage.masked_fill(assign_folds(dataset, candidates, inner_folds, [seed, 1 + fold]) == 0, VAL)
    for code in (TEST, VAL) if balance and dataset.kind == "classes" and dataset.splits is None else ():
        stage = _with_every_class(dataset, stage, free, code, [seed, fold, code])
    parts = {name: (labelled & (stage == code)).nonzero()[:, 0] for code, name in enumerate(STAGES)}
    for name, items in parts.items():
        if not len(items):
            raise UserError(
                f"No labelled item falls in the {name} split ({int(labelled.sum()):,} are labelled). "
                "Label more, check the given split, or lower --data.folds."
            )
    return parts


def _with_every_class(dataset: Dataset, stage: Tensor, free: Tensor, code: int, seed: list[int]) -> Tensor:
    """A class that has too few members to reach every fold lends this stage one, if it can spare it."""
    y, stage, rng = dataset.y, stage.clone(), np.random.default_rng(seed)
    group = torch.arange(len(y)) if dataset.groups is None else dataset.groups
    present = y[free & (stage == code)].bincount(minlength=len(dataset.classes))
    for absent in (present == 0).nonzero()[:, 0]:
        members = free & (y == absent)
        spare = group[members & (stage == TRAIN)].unique()
        if len(spare) > 1 and len(group[members].unique()) >= 3 and not (stage[members] == code).any():
            stage[group == spare[rng.integers(len(spare))]] = code
    return stage


def always_training(dataset: Dataset, folds: int) -> Tensor:
    """The items of groups that are too large for a fold, as long as the others can fill a test and a validation set."""
    labelled = dataset.known() > 0
    if dataset.groups is None or dataset.splits is not None:
        return torch.zeros_like(labelled)
    fold_size = int(labelled.sum()) / folds
    group = dataset.groups.unique(return_inverse=True)[1]
    large = labelled & (group.bincount(labelled.double())[group] > OVERSIZE * fold_size)
    others = labelled & ~large
    enough = others.sum() >= fold_size and len(group[others].unique()) >= 2
    return large if enough else torch.zeros_like(large)


def assign_folds(dataset: Dataset, chosen: Tensor, folds: int, seed: list[int]) -> Tensor:
    """A fold number for each chosen item, -1 for the others. Stratified, also if a class has one member."""
    rng, number = np.random.default_rng(seed), torch.full(chosen.shape, -1)
    items = chosen.nonzero()[:, 0]
    items = items[rng.permutation(len(items))]
    strata = dataset.y[items] if dataset.kind == "classes" else torch.zeros_like(items)
    if dataset.groups is None:
        # The classes are shuffled too, or small ones would favour a fold.
        shuffled_classes = torch.from_numpy(rng.permutation(len(dataset.classes)))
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
            f"{origin}: row {{}} of the {name} split is no item of the {items:,}, counted from 0. Correct it.",
            1,
        )
        refuse(
            stage[part] >= 0, f"{origin}: row {{}} of the {name} split is in another split too. Remove it from one.", 1
        )
        stage[part] = code
    return stage.clamp(min=0) if parts[0] is None else stage  # with no training items named, the rest train
