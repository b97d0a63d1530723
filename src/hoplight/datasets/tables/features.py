"""A table's columns as features: numbers, vectors and categories."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from hoplight.data import Columns
from hoplight.datasets.tables.table import NO_VALUE, Table, listed, plain, twins, words
from hoplight.messages import UserError

MAX_CATEGORIES = 10_000
NOT_A_NUMBER = "is not a finite number."
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
VECTOR = rf"^[\[(]?\s*{_NUMBER}([,;|\s]+{_NUMBER})+\s*[\])]?$"


def features(table: Table, columns: list[int], categorical: list[int], asked: bool) -> Columns:
    """Unless the columns were `asked` for, row numbers, ids and free text are left out."""
    numbers: dict[str, np.ndarray] = {}
    codes, categories, left_out = [], {}, []
    for column in columns:
        name = table.names[column]
        if name in numbers or name in categories:
            raise UserError(f"{table.path} has two columns named {name!r}. Rename one.")
        if column not in categorical and (vectors := _vectors(table, column)):
            numbers |= vectors
            continue
        values = None if column in categorical else _numbers(table, column)
        if values is not None:
            if asked or not _names_rows(name, values):
                numbers[name] = values
            else:
                left_out.append(name)
            continue
        code, found = table.categories(column)
        filled = int((code >= 0).sum())
        rare = len(found) == filled or len(found) > max(20, filled / 2)
        if not asked and column not in categorical and (rare or np.median([value.count(" ") for value in found]) > 4):
            left_out.append(name)
            continue
        if len(found) > MAX_CATEGORIES:
            raise UserError(
                f"{table.path}: the column {name!r} has {len(found):,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}. Group them, or give --data.ignore {name!r}."
            )
        codes.append(code)
        categories[name] = found
        if pair := twins(found):
            table.notes.append(f"{name}: {pair[0]!r} and {pair[1]!r} are kept as different categories.")
    if left_out:
        table.notes.append(f"Left out as ids, free text or empty: {listed(left_out)}. --data.features overrides this.")
    table.notes.append(f"Features: {len(numbers):,} numeric and {len(categories):,} categorical column(s).")
    return _columns(len(table), numbers, codes, categories)


def trained_features(table: Table, encoding: Any) -> tuple[Columns, dict[int, str]]:
    """The columns that a model was trained on, wherever they are now, and the rows that cannot be read."""
    numbers: dict[str, np.ndarray] = {}
    codes, categories = [], {}
    unreadable: dict[int, str] = {}
    place = {plain(name): index for index, name in enumerate(table.names)} | {n: i for i, n in enumerate(table.names)}
    for name in [*encoding["numbers"], *encoding["categories"]]:
        column, whole = place.get(name, place.get(plain(name))), name.rpartition(" ")[0]
        if column is None and name not in numbers and whole in place:
            numbers |= _vectors(table, place[whole]) or {}
        if name in numbers:
            continue
        if column is None:
            raise UserError(
                f"{table.path} has no column {name!r}, which the model was trained on. Add it; cells may be empty."
            )
        if name in encoding["categories"]:
            code, categories[name] = table.categories(column)
            codes.append(code)
            continue
        values, text = table.numbers(column)
        bad = (text & ~_marks_gap(table, column, values, text)) | (np.abs(values) > 3e38)
        unreadable |= dict.fromkeys(np.flatnonzero(bad).tolist(), f"{name} {NOT_A_NUMBER}")
        numbers[name] = np.where(bad, np.nan, values)
    return _columns(len(table), numbers, codes, categories), unreadable


def _numbers(table: Table, column: int) -> np.ndarray | None:
    """The column's numbers, or None if it is text."""
    name, (values, text) = table.names[column], table.numbers(column)
    gaps = _marks_gap(table, column, values, text)
    if not table.mostly_numbers(column, values, text & ~gaps):
        return None
    remedy = f"Correct it, or give --data.categorical {name!r} or --data.ignore {name!r}."
    table.refuse((text & ~gaps) | (np.abs(values) > 3e38), column, f"{NOT_A_NUMBER} {remedy}")
    if gaps.any():
        table.notes.append(f"{name}: {table.columns[column].filter(gaps)[0].as_py()!r} is read as a gap.")
    return values


def _marks_gap(table: Table, column: int, values: np.ndarray, text: np.ndarray) -> np.ndarray:
    """Usual marks do. So does any one recurring word among many different numbers."""
    if not text.any():
        return text
    cells = table.columns[column]
    usual = text & np.asarray(pc.match_substring_regex(cells, NO_VALUE))
    others = text & ~usual
    lone = others.sum() > 1 and len(cells.filter(others).unique()) == 1
    if lone and not re.search(r"\d", cells.filter(others)[0].as_py()) and len(np.unique(values[~text])) > 10:
        return text
    return usual


def _vectors(table: Table, column: int) -> dict[str, np.ndarray] | None:
    """A column for each element, if the cells hold several numbers each."""
    name, cells = table.names[column], table.present(column)
    head = cells[:50].drop_null()
    if not len(head) or pc.mean(pc.match_substring_regex(head, VECTOR)).as_py() < 0.5:
        return None
    if not replace(table, columns=[head], header=[name], separator=";").numbers(0)[1].any():
        return None  # They are single numbers, with a decimal comma or thousands marks.
    remedy = f"Correct it, or give --data.ignore {name!r}."
    table.refuse(pc.invert(pc.match_substring_regex(cells, VECTOR)).fill_null(False), column, f"is no vector. {remedy}")
    parts = pc.split_pattern_regex(pc.utf8_trim(cells, "[]() \t\n"), r"[,;|\s]+")
    lengths = np.asarray(pc.list_value_length(parts).fill_null(0))
    size = int(np.bincount(lengths[lengths > 0]).argmax())
    table.refuse((lengths > 0) & (lengths != size), column, f"does not have {size} numbers, as others do. {remedy}")
    matrix = np.full((len(cells), size), np.nan)
    matrix[lengths > 0] = np.asarray(pc.cast(pc.list_flatten(parts), "float64")).reshape(-1, size)
    return {f"{name} {index}": values for index, values in enumerate(matrix.T)}


def _names_rows(name: str, values: np.ndarray) -> bool:
    """Whether these are row numbers in any order, or distinct whole numbers that are called an id."""
    ordered = np.sort(values)
    if len(values) <= 20 or not ((ordered == ordered.round()).all() and (np.diff(ordered) > 0).all()):
        return False
    return bool(ordered[-1] - ordered[0] == len(values) - 1 or words(name) & {"id", "idx"})


def _columns(
    rows: int, numbers: dict[str, np.ndarray], codes: list[Tensor], categories: dict[str, list[str]]
) -> Columns:
    matrix = torch.from_numpy(np.stack([*numbers.values()], 1, dtype=np.float32)) if numbers else torch.empty(rows, 0)
    return Columns(matrix, list(numbers), torch.stack(codes, 1) if codes else None, categories, scale=True)
