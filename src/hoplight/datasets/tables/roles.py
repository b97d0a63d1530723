"""What a table's columns are for: targets, the split, and features."""

import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from hoplight.data import Columns
from hoplight.data.targets import TaskName, from_classes, from_numbers
from hoplight.datasets.tables.table import Column, Table, is_number, plain, positions
from hoplight.messages import UserError

TARGETS = ("label", "target", "class", "y", "labels")
SPLITS = ("split", "subset", "partition")
MASKS = (("train_mask", "is_train"), ("val_mask", "valid_mask", "is_val"), ("test_mask", "is_test"))
STAGES = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}
MAX_CATEGORIES = 10_000
NOT_A_NUMBER = "is not a finite number."


def target_columns(table: Table, given: Any, taken: set[int], trained: Any, flags: bool = False) -> list[int]:
    """The named columns, else one with a usual name, else the only candidate. With `flags`, every 0/1 column."""
    if trained and given is None:  # new data need not have labels
        found = [table.find(None, [name]) for name in trained["about"].get("target", TARGETS[:1])]
        return [] if None in found else found  # type: ignore[return-value]
    if given is not None:
        return table.find_all(given, "target")
    free = [index for index, name in enumerate(table.names) if index not in taken and name]
    if (usual := table.find(None, TARGETS)) in free:
        return [usual]  # type: ignore[list-item]
    if flags and (
        binary := [index for index in free if set(table.categories(index)[1]) in ({"0", "1"}, {"0.0", "1.0"})]
    ):
        return binary
    if len(free) == 1 or (free and table.header is None):
        return free[-1:]
    raise UserError(f"{table.path}: cannot tell which column to predict. Give --data.target one of {table.listing()}.")


def targets(table: Table, columns: list[int], task: TaskName | None, trained: Any) -> dict[str, Any]:
    """The target arguments of `assemble`, in the table's order."""
    if not columns:
        shape = (len(table), 1 if trained["kind"] == "classes" else len(trained["classes"]))
        return from_numbers(table.path, torch.full(shape, torch.nan), task, trained)
    names = [table.names[column] for column in columns]
    origin, parsed = f"{table.path}, column {names[0]!r},", [table.numbers(column) for column in columns]
    table.notes.append(f"Target: {', '.join(names[:12])}{', ...' * (len(names) > 12)}.")
    numeric = len(columns) > 1 or (trained["kind"] != "classes" if trained else task in ("regression", "multilabel"))
    codes, classes = table.categories(columns[0])
    words = any(not is_number(name) or re.match(r"0\d", name) for name in classes)  # 007 is not 7
    if words and not numeric and (task or trained or parsed[0][1].mean() > 0.1 or len(classes) <= 20):
        if gaps := sorted(set(table.columns[columns[0]].unique().to_pylist()) - {"", *classes}):
            table.notes.append(f"The label {gaps[0]!r} is read as missing. To keep it, give --data.missing '[]'.")
        if not (task or trained) and (twins := _twins(classes)):
            remedy = "Spell them alike or, if they are two classes, give --data.task classification."
            table.refuse(codes == classes.index(twins[0]), columns[0], f"is nearly {twins[1]!r}. {remedy}")
        return from_classes(origin, codes, classes, task, trained)
    for column, (values, text) in zip(columns, parsed, strict=True):
        table.refuse(text | np.isinf(values), column, f"{NOT_A_NUMBER} Correct it, or leave the cell empty.")
    found = from_numbers(origin, torch.from_numpy(np.stack([values for values, _ in parsed], 1)), task, trained, names)
    if found["kind"] == "classes" and found["classes"][:2] == ["-1", "0"]:
        table.notes.append("-1 is read as a class. If it marks a missing label, give --data.missing '[-1]'.")
    return found


def split_columns(table: Table, given: Column | None) -> list[int | None]:
    """One column of split names, or a column of flags for each split, or none."""
    if (column := table.find(given, SPLITS, "split")) is not None:
        return [column]
    masks = [table.find(None, names) for names in MASKS]
    if masks[0] is not None:
        return masks
    for column, cells in enumerate(table.columns):  # under any name, such as "set"
        if any(cell.lower() in STAGES or cell in table.missing for cell in cells[:20].to_pylist()):
            stage = _stages(table.present(column).drop_null())
            if (stage == 0).any() and (stage == 2).any() and (stage < 0).sum() < 0.1 * len(stage):  # typos are refused
                return [column]
    return []


def _stages(cells: pa.Array) -> Tensor:
    """0 for train, 1 for val, 2 for test, -1 for anything else."""
    return torch.tensor([*STAGES.values(), -1])[positions(pc.utf8_lower(cells), pa.array(STAGES, cells.type))]


def splits(table: Table, columns: list[int | None], group: int | None) -> dict[str, Tensor]:
    """The `splits` and `groups` arguments of `assemble`, in the table's order."""
    found, stage = {}, torch.full((len(table),), -1)
    if len(columns) == 1 and (column := columns[0]) is not None:
        stage = _stages(cells := table.present(column))
        unknown = (stage < 0).numpy() & np.asarray(cells.is_valid())
        table.refuse(unknown, column, "is not one of train, val and test. Correct it, or leave the cell empty.")
    else:
        for code, column in enumerate(columns):
            if column is not None:
                values, text = table.numbers(column)
                table.refuse(text, column, "is not 0, 1, true or false. Correct it.")
                table.refuse((values > 0) & (stage >= 0).numpy(), column, "puts the row in a second split. Keep one.")
                stage[torch.from_numpy(values > 0)] = code
    if columns:
        found["splits"] = stage.to(torch.int8)
        table.notes.append(f"Split as given in {', '.join(table.names[c] for c in columns if c is not None)}.")
    if group is not None:
        codes, _ = table.categories(group)
        table.refuse(codes < 0, group, "is no group. Give every row one.")
        latest = torch.full_like(codes, -1).scatter_reduce_(0, codes, stage, "amax")[codes]
        table.refuse((stage >= 0) & (stage != latest), group, "is in two splits. Move it to one, or drop --data.group.")
        found["groups"] = codes
    return found


def features(table: Table, columns: list[int], categorical: list[int], asked: bool) -> Columns:
    """Numbers and categories. Unless the columns were `asked` for, ids and free text are left out."""
    numbers, codes, categories, left_out = {}, [], {}, []
    for column in columns:
        name = table.names[column]
        if name in numbers or name in categories:
            raise UserError(f"{table.path} has two columns named {name!r}. Rename one.")
        values, text = table.numbers(column)
        id_name = bool(re.search(r"(^|[\W_])(id|index|idx)$", name.lower()) or re.search(r"[a-z]I[dD]$", name))
        if column not in categorical and table.mostly_numbers(column, values, text) and (asked or not id_name):
            remedy = f"Correct it, or give --data.categorical {name!r} or --data.ignore {name!r}."
            table.refuse(text | (np.abs(values) > 3e38), column, f"{NOT_A_NUMBER} {remedy}")
            if asked or not _counts_rows(values):
                numbers[name] = values.astype(np.float32)
            else:
                left_out.append(name)
            continue
        code, found = table.categories(column)
        filled = int((code >= 0).sum())
        rare = len(found) == filled or len(found) > max(20, filled / 2)
        if not asked and column not in categorical and (rare or np.median([value.count(" ") for value in found]) > 4):
            left_out.append(name)
        elif len(found) > MAX_CATEGORIES:
            raise UserError(
                f"{table.path}: the column {name!r} has {len(found):,} categories, "
                f"and the limit is {MAX_CATEGORIES:,}. "
                f"Group them, or give --data.ignore {name!r}."
            )
        else:
            codes.append(code)
            categories[name] = found
            if twins := _twins(found):
                table.notes.append(f"{name}: {twins[0]!r} and {twins[1]!r} are kept as different categories.")
    if left_out:
        table.notes.append(
            f"Left out as ids, free text or empty: {', '.join(left_out[:12])}. --data.features overrides this."
        )
    table.notes.append(f"Features: {len(numbers):,} numeric and {len(categories):,} categorical column(s).")
    return _columns(len(table), numbers, codes, categories)


def trained_features(table: Table, encoding: Any) -> tuple[Columns, dict[int, str]]:
    """The columns that a model was trained on, wherever they are now, and the rows that cannot be read."""
    numbers, codes, categories = {}, [], {}
    unreadable: dict[int, str] = {}
    place = {plain(name): index for index, name in enumerate(table.names)} | {n: i for i, n in enumerate(table.names)}
    for name in [*encoding["numbers"], *encoding["categories"]]:
        if (column := place.get(name, place.get(plain(name)))) is None:
            raise UserError(
                f"{table.path} has no column {name!r}, which the model was trained on. Add it; cells may be empty."
            )
        if name in encoding["categories"]:
            code, categories[name] = table.categories(column)
            codes.append(code)
        else:
            values, text = table.numbers(column)
            bad = text | (np.abs(values) > 3e38)
            unreadable |= dict.fromkeys(np.flatnonzero(bad).tolist(), f"{name} {NOT_A_NUMBER}")
            numbers[name] = np.where(bad, np.nan, values).astype(np.float32)
    return _columns(len(table), numbers, codes, categories), unreadable


def _twins(values: list[str]) -> tuple[str, str] | None:
    """Two values that differ only in letter case, spacing or Unicode form."""
    first: dict[str, str] = {}
    for value in values:
        if (
            other := first.setdefault(" ".join(unicodedata.normalize("NFKC", value).casefold().split()), value)
        ) != value:
            return other, value
    return None


def _counts_rows(values: np.ndarray) -> bool:
    """Whether these are row numbers, in any order."""
    return len(values) > 20 and np.array_equal(np.sort(values), values.min() + np.arange(len(values)))


def _columns(
    rows: int, numbers: dict[str, np.ndarray], codes: list[Tensor], categories: dict[str, list[str]]
) -> Columns:
    matrix = torch.from_numpy(np.stack([*numbers.values()], 1)) if numbers else torch.empty(rows, 0)
    return Columns(matrix, list(numbers), torch.stack(codes, 1) if codes else None, categories, scale=True)


def reorder(arguments: dict[str, Any], order: Tensor) -> dict[str, Any]:
    """Put the per-item arguments of `assemble` in `order`, and remember the way back."""
    back, moved = order.argsort(), dict(arguments)
    moved.update({key: arguments[key][order] for key in ("y", "splits", "groups") if key in arguments})
    if "splits" in moved:
        moved["splits"] = moved["splits"][None]
    moved["ids"] = arguments["ids"].take(order.numpy()).to_pylist()
    moved["unreadable"] = {int(back[row]): reason for row, reason in arguments.get("unreadable", {}).items()}
    return {**moved, "order": back}
