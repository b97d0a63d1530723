"""Words on the command line."""

import dataclasses
import typing
from typing import Any, TypeVar

from hoplight.config import SECTIONS, as_typed, flatten
from hoplight.messages import UserError

Flags = list[tuple[str, str]]
Own = TypeVar("Own")
SWITCHES = {
    "print_config",
    "help_all",
    "embeddings",
    "allow_edits",
    "freeze_encoder",
    "compile",
}  # These need no value.


def parse_flags(args: list[str]) -> Flags:
    flags, rest = [], ["--config" if word == "-c" else word for word in args]
    while rest:
        word = rest.pop(0)
        if not word.startswith("--"):
            raise UserError(f"Unexpected {word!r}. Options look like --model.lr 0.01; quote lists, as in '[32, 64]'.")
        key, equals, value = word[2:].partition("=")
        if not equals and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        elif not equals and key in SWITCHES:
            value = "true"
        elif not (equals or key.endswith(".help")):
            raise UserError(f"--{key} needs a value.")
        section, _, name = key.partition(".init_args.")
        flags.append((f"{section}.{name}" if name and section in SECTIONS else key, value))
    return flags


def to_flags(options: dict[str, Any]) -> Flags:
    return [(key, as_typed(value)) for key, value in flatten(options).items()]


def to_args(options: dict[str, Any]) -> list[str]:
    """Keyword options as the words that a user would type."""
    return [f"--{key}={value}" for key, value in to_flags(options)]


def take(schema: type[Own], flags: Flags) -> tuple[Own, Flags]:
    """A command's own options, which the fields of a dataclass declare, and the other flags."""
    fields = {field.name: field for field in dataclasses.fields(schema)}  # type: ignore[arg-type]
    own = {key: _convert(fields[key], value) for key, value in flags if key in fields}
    return schema(**own), [flag for flag in flags if flag[0] not in fields]


def _convert(field: dataclasses.Field[Any], text: str) -> Any:
    kind: Any = (typing.get_args(field.type) or [field.type])[0]
    if kind is bool:
        if text.lower() not in ("true", "false"):
            raise UserError(f"--{field.name} is {text!r}. Give true or false.")
        return text.lower() == "true"
    least = field.metadata["least"]
    if kind is int and not (text.isdecimal() and int(text) >= least):
        raise UserError(f"--{field.name} is {text!r}. Give a whole number, {least} or more.")
    return kind(text)
