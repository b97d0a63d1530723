"""What a table's columns are for: targets and the split."""

import json
import re
import shlex
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from hoplight.data.targets import FEW, KINDS, TaskName, from_classes, from_numbers, marks_in
from hoplight.datasets.tables.table import NO_VALUE, Column, Table, is_number, listed, positions, twins, words
from hoplight.messages import UserError

TARGETS = ("label", "target", "class", "y", "labels")
SPLITS = ("split", "subset", "partition")
STAGES = dict.fromkeys(["train", "training", "trn"], 0)
STAGES |= dict.fromkeys(["val", "valid", "validate", "validation", "dev", "eval"], 1)
STAGES |= dict.fromkeys(["test", "testing", "tst", "holdout"], 2)
FILLER = {"is", "in", "mask", "set", "flag", "split", "node"}  # in names such as train_mask
YES, NO = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no")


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


def targets(table: Table, columns: list[int], task: TaskName | None, trained: Any, missing: Any) -> dict[str, Any]:
    """The target arguments of `assemble`, in the table's order."""
    if not columns:
        shape = (len(table), 1 if trained["kind"] == "classes" else len(trained["classes"]))
        return from_numbers(table.path, torch.full(shape, torch.nan), task, trained)
    names = [table.names[column] for column in columns]
    origin, parsed = f"{table.path}, column {names[0]!r},", [table.numbers(column) for column in columns]
    table.notes.append(f"Target: {listed(names)}.")
    if not trained and missing != []:
        _refuse_marks(table, columns, parsed)

    codes, classes = table.categories(columns[0])
    is_text = any(not is_number(name) or re.match(r"0\d", name) for name in classes)  # 007 is not 7.
    among_numbers = parsed[0][1].any() and table.mostly_numbers(columns[0], *parsed[0])
    asked = trained["kind"] if trained else KINDS.get(task or "")
    if is_text and len(columns) == 1 and (asked == "classes" or not asked and not among_numbers):
        if gaps := sorted(set(table.columns[columns[0]].unique().to_pylist()) - {"", *classes}):
            table.notes.append(f"The label {gaps[0]!r} is read as missing. To keep it, give --data.missing '[]'.")
        if not asked and (pair := twins(classes)):
            remedy = "Spell them alike or, if they are two classes, give --data.task classification."
            table.refuse(codes == classes.index(pair[0]), columns[0], f"is nearly {pair[1]!r}. {remedy}")
        if asked or parsed[0][1].any() or any(re.match(r"0\d", name) for name in classes):
            return from_classes(origin, codes, classes, task, trained)
    for column, (values, text) in zip(columns, parsed, strict=True):
        as_class = ", or give --data.task classification" if len(columns) == 1 and len(classes) <= 20 else ""
        table.refuse(text | np.isinf(values), column, f"is not a finite number. Correct it, empty the cell{as_class}.")
    y = torch.from_numpy(np.stack([values for values, _ in parsed], 1))
    return from_numbers(origin, y, task, trained, names, title=names[0] if table.header else "")


def _refuse_marks(table: Table, columns: list[int], parsed: list[Any]) -> None:
    """Neither a mark of "no label" nor a bound such as >10 becomes a class unasked."""
    numbers = [f"{mark:g}" for mark in marks_in(torch.from_numpy(np.concatenate([values for values, _ in parsed])))]
    suspects, gaps = [], set()
    for column, (values, _) in zip(columns, parsed, strict=True):
        cells = table.present(column)
        bounds = np.asarray(pc.match_substring_regex(cells, r"^[<>≤≥~]=?\s*[-+]?[\d.]").fill_null(False))
        if np.isfinite(values).any():
            choices = "Write the bound itself, to take it as the value; or empty the cell, to leave the row unscored."
            if len(np.unique(values)) <= FEW:
                choices += " If these are classes, give --data.missing '[]' --data.task classification."
            table.refuse(bounds, column, f"is a bound, not a value. {choices}")
        marked = np.asarray(pc.match_substring_regex(cells, NO_VALUE).fill_null(False))
        suspects.append(marked | np.isin(values, list(map(float, numbers))))
        gaps |= {
            *cells.filter(marked).unique().to_pylist(),
            *table.columns[column].filter(cells.is_null()).unique().to_pylist(),
        }
    every = shlex.quote(json.dumps([*sorted(gaps - {""}), *map(int, numbers)], ensure_ascii=False))
    for column, suspect in zip(columns, suspects, strict=True):
        table.refuse(suspect, column, f"may mean no label. If so, give --data.missing {every}; if not, '[]'.")


def refuse_totals(table: Table, id_column: int, columns: list[int]) -> None:
    """A spreadsheet's last row may sum up the others."""
    last = np.arange(len(table)) >= len(table) - 3
    by_name = pc.match_substring_regex(table.columns[id_column], r"(?i)^(grand |sub)?(totals?|sum|average|mean):?$")
    total = last & np.asarray(by_name)
    for column in columns:
        values = table.numbers(column)[0]
        others = values[:-1][~np.isnan(values[:-1])]
        if (
            len(others) > 20
            and abs(values[-1]) > 5 * np.abs(others).max()
            and np.isclose(values[-1], others.sum(), 1e-3)
        ):
            total[-1] = True
    table.refuse(total, id_column, "looks like a row of totals, not an item. Delete the row.")


def split_columns(table: Table, given: Column | None, ignore: Any = None, settled: bool = False) -> list[int | None]:
    """One column of split names, a column of flags for each split, or none. Unless `settled`, a doubtful one stops."""
    if (column := table.find(given, SPLITS, "split")) is not None:
        return [column]
    ignored = [] if settled else table.find_all(ignore, "ignore")
    flags: list[int | None] = [None, None, None]
    doubtful = []
    for column, name in enumerate(table.names):
        cells, rest = table.columns[column], words(name) - FILLER
        if column in ignored:
            continue
        if len(rest) == 1 and (word := rest.pop()) in STAGES and _is_flags(table, column):
            flags[STAGES[word]] = column
        elif any(cell.lower() in STAGES or cell in table.missing for cell in cells[:20].to_pylist()):
            stage = _stages(table.present(column).drop_null())
            if (stage == 0).any() and (stage > 0).any() and (stage < 0).sum() < 0.1 * len(stage):  # Typos are refused.
                return [column]
            doubtful += (
                [column]
                if (stage == 0).sum() > 0.5 * len(stage) and (stage < 0).any() and len(cells.unique()) <= 4
                else []
            )
        elif words(name) & {"fold", "kfold", "split", "cv"} and len(cells.unique()) <= 20:
            doubtful.append(column)
    found = [column for column in flags if column is not None]
    if len(found) > 1 or found and words(table.names[found[0]]) & {"is", "mask"}:
        return flags
    if (doubtful := doubtful + found) and not settled:
        name = table.names[doubtful[0]]
        raise UserError(
            f"{table.path}: the column {name!r} looks like a split. Write train, val and test in it, give "
            f"--data.ignore {name!r}, or list it in --data.features."
        )
    return []


def _is_flags(table: Table, column: int) -> bool:
    return {cell.lower() for cell in table.present(column).drop_null().unique()[:9].to_pylist()} <= {*YES, *NO}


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
                flagged = positions(pc.utf8_lower(table.columns[column]), pa.array(YES, pa.large_string())) >= 0
                table.refuse(flagged & (stage >= 0), column, "puts the row in a second split. Keep one.")
                stage[flagged] = code
        if columns and columns[0] is None:  # With no training rows named, the rest train.
            stage = stage.clamp(min=0)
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


def reorder(arguments: dict[str, Any], order: Tensor) -> dict[str, Any]:
    """Put the per-item arguments of `assemble` in `order`, and remember the way back."""
    back, moved = order.argsort(), dict(arguments)
    moved.update({key: arguments[key][order] for key in ("y", "splits", "groups") if key in arguments})
    if "splits" in moved:
        moved["splits"] = moved["splits"][None]
    moved["ids"] = arguments["ids"].take(order.numpy()).to_pylist()
    moved["unreadable"] = {int(back[row]): reason for row, reason in arguments.get("unreadable", {}).items()}
    return {**moved, "order": back}
