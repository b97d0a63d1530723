"""Finds a column that all but determines the target. As a feature it would leak it."""

import numpy as np
from torch import Tensor

from hoplight.data.dataset import Kind
from hoplight.data.targets import FEW
from hoplight.datasets.tables.table import Table, words
from hoplight.messages import UserError

SAMPLE = 20_000  # rows
LEFT_OVER = 0.05  # A column determines the target if it leaves no more than this share of its variation.


def copies(table: Table, columns: list[int], y: Tensor, kind: Kind, rows: np.ndarray, names: list[str]) -> list[int]:
    """The columns to leave out, judged on these `rows`: those that restate a target and have one of its `names`.

    Under any other name such a column could be a very good feature, so the user must say.
    """
    rows = np.random.default_rng(0).permutation(rows)[:SAMPLE]
    targets = (y.double().masked_fill(y < 0, np.nan)[:, None] if kind == "classes" else y).numpy()[rows]
    if kind == "values":  # In ranks, a logarithm of the target is the target, and one typo weighs little.
        ranks = [np.searchsorted(np.sort(target), target) for target in targets.T]
        targets = np.where(np.isnan(targets), np.nan, np.stack(ranks, axis=1))
    found, like = [], words(" ".join(names))
    for column in columns:
        name, (values, text) = table.names[column], table.numbers(column)
        if is_text := bool(text.mean() > 0.5):
            codes = table.categories(column)[0].numpy()
            values = np.where(codes < 0, np.nan, codes)
        alike = bool(table.header and words(name) & like)
        if not any(_determines(values[rows], target, kind, is_text, alike) for target in targets.T):
            continue
        if not alike:
            raise UserError(
                f"{table.path}: the column {name!r} all but determines the target, so it may be a leak. If it is, "
                f"give --data.ignore {name!r}. If it is a fair input, list the features with --data.features."
            )
        found.append(column)
        table.notes.append(f"Left out {name!r}, which restates the target. --data.features overrides this.")
    return found


def _determines(values: np.ndarray, target: np.ndarray, kind: Kind, is_text: bool, alike: bool) -> bool:
    """By its values, by its values where it has any, or by its gaps alone."""
    values, target = values[~np.isnan(target)], target[~np.isnan(target)]
    gap, limit = np.isnan(values), LEFT_OVER
    if gap.any() and _left_over(gap.astype(float), target, kind, True) <= limit:
        return True
    is_measurement = not is_text and len(np.unique(values[~gap])) > FEW
    if kind == "values" and alike:
        limit = 3 * LEFT_OVER
    elif kind == "values" and is_measurement:  # A close fit can be fair. A copy is exact, but for a typo.
        limit = min(LEFT_OVER, max(0.02, 3 / len(values)))
    elif alike and _left_over(target, np.nan_to_num(values, nan=-1), "classes", True) <= limit:
        return True  # It follows from the target, as a flag for one class does.
    elif is_measurement and not alike and not _is_noisy_copy(values[~gap], target[~gap]):
        return False
    if gap.any() and gap.mean() < 0.7 and _left_over(values[~gap], target[~gap], kind, is_text) <= limit:
        return True
    return _left_over(np.nan_to_num(values, nan=np.inf), target, kind, is_text) <= limit


def _is_noisy_copy(values: np.ndarray, target: np.ndarray) -> bool:
    """Whether each class has one value, give or take. A measurement that a threshold divides varies within a class."""
    group = np.unique(target, return_inverse=True)[1]
    means = np.bincount(group, values) / np.bincount(group)
    return bool((values - means[group]).var() <= LEFT_OVER * values.var())


def _left_over(values: np.ndarray, target: np.ndarray, kind: Kind, is_text: bool) -> float:
    """How much the target differs between rows that are neighbours by this column, as a share of that between any."""

    def differences(target: np.ndarray) -> np.ndarray:
        return np.abs(np.diff(target)) if kind == "values" else (np.diff(target) != 0).astype(float)

    order = np.argsort(values, kind="stable")
    tied = values[order][1:] == values[order][:-1]
    if len(tied) < 20 or is_text and tied.mean() < 0.5:
        return 1.0
    by_chance, between = differences(target), differences(target[order])
    if np.count_nonzero(by_chance) < 6:
        return 1.0
    if tied.mean() >= 0.5:
        typo = 2 if kind != "values" and by_chance.sum() >= 20 else 0  # One odd row differs from two neighbours.
        return (between[tied].sum() - typo) / tied.sum() / by_chance.mean()
    unavoidable = np.ptp(target) if kind == "values" else len(np.unique(target)) - 1  # Even a copy has these steps.
    return (between.sum() - unavoidable) / max(1, by_chance.sum() - unavoidable)
