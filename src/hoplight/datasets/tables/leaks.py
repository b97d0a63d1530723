"""Finds columns that only restate the target, such as `label_name` beside `label`. As features they would leak it."""

import re

import numpy as np
from torch import Tensor

from hoplight.data.dataset import Kind
from hoplight.datasets.tables.table import Table


def copies(table: Table, columns: list[int], y: Tensor, kind: Kind, names: list[str]) -> list[int]:
    """The columns that follow from a target and are named like one of `names`. `y` has a row for each of the table's.

    One with any other name could be a very good feature, so it is only pointed out.
    """
    targets = y.double().masked_fill(y < 0, np.nan)[:, None] if kind == "classes" else y
    ranked = [(target, np.argsort(target)[: (~np.isnan(target)).sum()]) for target in targets.numpy().T]
    found, like = [], _words(" ".join(names))
    for column in columns:
        name, (values, text) = table.names[column], table.numbers(column)
        if text.any():
            codes = table.present(column).dictionary_encode().indices.fill_null(-1).to_numpy() + 1
            values = np.where((codes > 0) & (np.bincount(codes)[codes] > 1), codes, np.nan)  # a lone value is a typo
        if not any(_follows(values[rows], target[rows], kind == "values") for target, rows in ranked):
            continue
        if table.header and _words(name) & like:
            found.append(column)
            table.notes.append(f"Left out {name!r}, which restates the target. --data.features overrides this.")
        else:
            table.notes.append(f"The target decides {name!r} exactly. If it is a copy, give --data.ignore {name!r}.")
    return found


def _follows(values: np.ndarray, target: np.ndarray, ordered: bool) -> bool:
    """Whether the values change only where the sorted target does and, if that is a quantity, always the same way."""
    known = np.isfinite(values)
    step, tied = np.diff(values[known]), np.diff(target[known]) == 0
    if ordered:
        return bool(len(step) > 10 and not step[tied].any() and (step > 0).any() != (step < 0).any())
    return bool(tied.sum() > 10 and step.any() and not step[tied].any())


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
