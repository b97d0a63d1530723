"""Tells classes, yes/no labels and values apart."""

import re
from typing import Any, Literal

import torch
from torch import Tensor

from hoplight.data.dataset import Kind, refuse
from hoplight.messages import UserError, log

TaskName = Literal["classification", "multilabel", "regression"]
KINDS: dict[str, Kind] = {"classification": "classes", "multilabel": "labels", "regression": "values"}
MAX_CLASSES = 10_000
MARKS = (-1, -9, -99, -100, -999, -9999)  # Numbers that people write for "no label".
FEW = 20  # So few different whole numbers are classes.
CLASS_NAMES = r"label|class|categor|type|group|cluster|communit|code|topic|(\b|_)id\b"
QUANTITY_NAMES = (
    r"(\b|_)(age|n)(\b|_)|count|num|views|price|year|score|size|days|amount|income|salary|total|votes|sales"
)


def marks_in(y: Tensor) -> list[float]:
    """The usual marks of "no label" that stand apart from the other values. -1 beside 1 alone is a class."""
    known = y[y.isfinite()]
    marks = [mark for mark in MARKS if (known == mark).any()]
    others = known[~torch.isin(known, known.new_tensor(marks))]
    if not len(others):
        return []
    if others.min() >= 0:
        return [mark for mark in marks if mark != -1 or (others != 1).any()]
    return [mark for mark in marks if mark <= -99 and mark < 3 * others.min()]


def without_marks(origin: object, y: Tensor, task: TaskName | None, missing: list[float] | None) -> Tensor:
    """For arrays, where -1 and -100 beside class numbers mean no label, as they do in PyG and torch."""
    if missing is None and (missing := marks_in(y.double())):
        others = y[y.isfinite() & ~torch.isin(y, y.new_tensor(missing))]
        are_classes = task != "regression" and (others == others.long()).all() and others.min() in (0, 1)
        if not are_classes:
            raise UserError(
                f"{origin}: the target {missing[0]} may mean no label. "
                f"If so, give --data.missing '{missing}'; if not, '[]'."
            )
    return y.double().masked_fill(torch.isin(y.double(), torch.tensor(missing).double()), torch.nan) if missing else y


def from_numbers(
    origin: object,
    y: Tensor,
    task: TaskName | None,
    trained: Any = None,
    names: list[str] | None = None,
    class_names: list[str] | None = None,
    title: str = "",
) -> dict[str, Any]:
    """The `y`, `classes` and `kind` arguments of `assemble`, from [items] or [items, targets] with NaN gaps."""
    y = (y[:, None] if y.dim() == 1 else y.flatten(1)).double()
    kind = trained["kind"] if trained else KINDS[task] if task else _kind(origin, y, title.lower())
    if kind != "classes":
        default = trained["classes"] if trained else [f"target {i}" for i in range(y.size(1))]
        return {"y": y, "classes": names or default, "kind": kind}

    if y.size(1) > 1:
        if not _is_one_hot(y):
            raise UserError(
                f"{origin} has {y.size(1)} targets, but classification takes one. Use --data.task multilabel."
            )
        y, class_names = (
            y.argmax(1, keepdim=True).double().masked_fill(y[:, :1].isnan(), torch.nan),
            class_names or names,
        )
    refuse(y.isinf(), f"{origin}: item {{}} has an infinite label. Correct it.")
    values, codes = y[~y.isnan()].unique(return_inverse=True)
    y = torch.full((len(y),), -1).masked_scatter_(~y[:, 0].isnan(), codes)
    if class_names is None:
        return from_classes(origin, y, [f"{value:.15g}" for value in values.tolist()], task, trained)
    if not set(values.tolist()) <= set(range(len(class_names))):
        raise UserError(f"{origin} has labels that its {len(class_names)} class names do not cover. Get a whole copy.")
    return from_classes(origin, y, [class_names[int(value)] for value in values], task, trained)


def _kind(origin: object, y: Tensor, title: str) -> Kind:
    values, counts = y[~y.isnan()].unique(return_counts=True)
    if y.size(1) > 1:
        if ((values == 0) | (values == 1)).all():
            return "classes" if _is_one_hot(y) else "labels"
        return "values"
    if (values != values.round()).any():
        return "values"
    if len(values) <= FEW:
        return "classes"
    named_class, named_quantity = re.search(CLASS_NAMES, title), re.search(QUANTITY_NAMES, title)
    numbered = values[0] in (0, 1) and len(values) > 0.8 * values[-1]  # as classes are
    # Neighbouring quantities are about as common as each other, and neighbouring classes are not.
    smooth = counts.float().diff().square().mean() < 0.8 * counts.float().var()
    if not named_class and (named_quantity or not numbered):
        return "values"
    if numbered and not named_quantity and (named_class or title in ("", "y", "target") and not smooth):
        return "classes"
    raise UserError(
        f"{origin} has {len(values):,} different whole numbers, which may be quantities or classes. "
        "Give --data.task regression or classification."
    )


def _is_one_hot(y: Tensor) -> bool:
    rows = y[~y.isnan().all(1)]
    return bool(((rows == 0) | (rows == 1)).all() and (rows.sum(1) == 1).all())


def from_classes(origin: object, y: Tensor, classes: list[str], task: TaskName | None, trained: Any) -> dict[str, Any]:
    """Check the classes found or, for new data, renumber them as the trained model does."""
    if trained:
        position = {name: index for index, name in enumerate(trained["classes"])}
        known = torch.tensor([*(position.get(name, -1) for name in classes), -1])[y]
        if new := [name for name in classes if name not in position]:
            log.info(
                f"{int((y >= 0).sum() - (known >= 0).sum()):,} labels, such as {new[0]!r}, "
                "are new to the model and are not scored."
            )
        return {"y": known, "classes": trained["classes"], "kind": "classes"}
    labelled = int((y >= 0).sum())
    if len(classes) < 2:
        found = f"only the class {classes[0]!r}" if classes else "no labels"
        raise UserError(f"{origin} has {found}. Two or more classes are needed: check the target.")
    if len(classes) > MAX_CLASSES or (task is None and len(classes) > max(20, labelled / 5)):
        raise UserError(
            f"{origin} has {len(classes):,} different targets in {labelled:,} items (at most {MAX_CLASSES:,} classes). "
            "Check the target, or settle it with --data.task regression or classification."
        )
    return {"y": y, "classes": classes, "kind": "classes", "metric": "auroc" if len(classes) == 2 else None}


def no_labels(items: int) -> dict[str, Any]:
    """The `y`, `classes` and `kind` arguments of `assemble`, for a graph whose links are to be predicted."""
    return {"y": torch.full([items], -1), "classes": [], "kind": "classes"}
