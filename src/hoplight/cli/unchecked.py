"""Options that no signature describes: transforms, and what a model takes as `**kwargs`."""

import inspect
import re
from typing import Any

import yaml

from hoplight.cli.presets import Options
from hoplight.messages import UserError

TRANSFORMS = ("data.pre_transform", "data.train_transform")


def take_transforms(options: Options, known: set[str]) -> dict[str, Any]:
    """As in LightningCLI, `OPTION+` appends a transform, and `OPTION.NAME` sets an argument of the last one."""
    found = {}
    for option in known.intersection(TRANSFORMS):
        from_files = sorted(options.from_files.items(), key=lambda pair: options.precedence(pair[0]))
        typed = [(key, value) for key, value in options.flags if key.startswith(option)]
        transforms: list[Any] = []
        for key, value in [*from_files, *((key, _value(key, text)) for key, text in typed)]:
            given = value if isinstance(value, list) else [value] if value else []
            if key == option:
                transforms = list(given)
            elif key == f"{option}+":
                transforms += given
            elif key.startswith(f"{option}."):
                _set_argument(transforms, option, key.removeprefix(f"{option}."), value)
            else:
                continue
            options.pop(key)
        found[option] = transforms[0] if len(transforms) == 1 else transforms or None
    return found


def _set_argument(transforms: list[Any], option: str, name: str, value: Any) -> None:
    if name == "class_path":
        transforms[:] = [value]
        return
    if not transforms:
        raise UserError(f"--{option}.{name} belongs to no transform. Give --{option} first.")
    last = transforms[-1] if isinstance(transforms[-1], dict) else {"class_path": transforms[-1]}
    arguments = value if name == "init_args" else {name.removeprefix("init_args."): value}
    transforms[-1] = last | {"init_args": last.get("init_args", {}) | arguments}


def take_model_extras(options: Options, model: type, known: set[str]) -> dict[str, Any]:
    """PyG's models, for one, pass `heads` and the like on to their layers."""
    arguments = inspect.signature(model).parameters.values()
    if "model.layer" in known or not any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
        return {}
    keys = [key for key in options.origin if re.fullmatch(r"model\.\w+", key) and key not in known]
    typed = dict(options.flags)
    return {key: _value(key, options.pop(key)) if key in typed else options.pop(key) for key in keys}


def _value(key: str, text: str) -> Any:
    if re.fullmatch(r"[+-]?\d+(\.\d*)?[eE][+-]?\d+", text):  # YAML would read 1e-3 as text.
        return float(text)
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise UserError(f"--{key} cannot be {text!r}: it is not YAML. Check its brackets and quotes.") from None
