"""The options of one run, after parsing. Keys are the flags' names, such as "model.lr"."""

import copy
import enum
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from hoplight.messages import UserError

SECTIONS = ("trainer", "model", "task", "data")
PLACE = "# This file was written in "
PATHS = {"data.path", "data.edges", "data.nodes", "data.graphs", "data.links", "data.splits"}


@dataclass(frozen=True)
class RunConfig:
    _options: Mapping[str, Any]
    reader_name: str  # what --data gave, such as "mutag" or "smiles"
    data_name: str  # such as "mutag" or "BBBP"
    model_name: str  # such as "gcn"
    names_a_model: bool = True  # If not, it is the default for the data.

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(self._options[key])

    def get(self, key: str) -> Any:
        return self[key] if key in self._options else None

    def section(self, name: str) -> dict[str, Any]:
        """The options that start with `name.`, without it."""
        prefix = f"{name}."
        return {key.removeprefix(prefix): self[key] for key in self._options if key.startswith(prefix)}

    def replace(self, changes: Mapping[str, Any]) -> "RunConfig":
        if unknown := changes.keys() - self._options.keys():
            raise UserError(f"This needs the option --{min(unknown)}. Pass **kwargs on to the class that you extend.")
        return replace(self, _options={**self._options, **changes})

    def flat(self) -> dict[str, Any]:
        """Every option as a plain value."""
        return plain(dict(self._options))

    def to_yaml(self, folder: Path | None = None) -> str:
        """In the form that --config takes. A file in `folder` says where it was written; see `read_config`."""
        nested: dict[str, Any] = {}
        for key, value in self.flat().items():
            section, dot, name = key.partition(".")
            if dot:
                nested.setdefault(section, {})[name] = value
            else:
                nested[key] = value
        place = f"{PLACE}{json.dumps(os.path.abspath(folder))}\n" if folder else ""
        return place + yaml.safe_dump(nested, sort_keys=False, allow_unicode=True)


def plain(value: Any) -> Any:
    """As YAML and checkpoints can hold it."""
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    if isinstance(value, enum.Enum):
        return value.name
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    return value if isinstance(value, str | int | float | None) else str(value)


def as_typed(value: Any) -> str:
    """A value as it stands after a flag."""
    return str(value) if isinstance(value, str | Path) else json.dumps(value, default=str)


def flatten(options: dict[Any, Any]) -> dict[str, Any]:
    """`model: {lr: 0.1}` and `model: {init_args: {lr: 0.1}}` are both `model.lr: 0.1`."""
    flat = {}
    for key, value in options.items():
        section = str(key).removesuffix(".init_args")
        if section in SECTIONS and isinstance(value, dict | None):  # YAML reads an empty section as null.
            flat.update(flatten({f"{section}.{name}": inner for name, inner in (value or {}).items()}))
        else:
            flat[str(key)] = value
    return flat


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        options = yaml.safe_load(content) or {}
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "it is not UTF-8 text"
        place = f"{path}, line {mark.line + 1}," if mark else path
        raise UserError(f"{place} is not YAML: {cause}. Correct it.") from None
    if not isinstance(options, dict):
        raise UserError(f"{path} must hold lines such as `model.lr: 0.01`.")
    top = getattr(yaml.compose(content, yaml.SafeLoader), "value", None) or []
    for section in [top, *(value.value for _, value in top if isinstance(value, yaml.MappingNode))]:
        keys = [key.value for key, _ in section]
        if twice := [key for key in keys if keys.count(key) > 1]:  # YAML would keep the last in silence.
            raise UserError(f"{path} sets {twice[0]} twice. Keep one; `model: gcn` can stand beside `model.lr: 0.01`.")
    return flatten(options)


def read_config(path: Path) -> dict[str, Any]:
    """Options from a file. If we wrote it and it has been copied with its project, its paths lead into the copy."""
    options = read_yaml(path)
    places = [line for line in path.read_bytes().splitlines()[:2] if line.startswith(PLACE.encode())]
    with suppress(IndexError, ValueError):
        written_in = json.loads(places[0].removeprefix(PLACE.encode()))
        for key in PATHS & {key for key, value in options.items() if value}:
            moved_along = os.path.abspath(path.parent / os.path.relpath(options[key], written_in))
            options[key] = moved_along if os.path.exists(moved_along) else options[key]
    return options
