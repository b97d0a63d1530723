"""Reads a search space. A space may hold any option, so each trial's values go through the parser."""

from pathlib import Path
from typing import Any

from hoplight.cli.flags import Flags, to_flags
from hoplight.cli.parser import parse
from hoplight.cli.presets import find
from hoplight.config import RunConfig, read_yaml
from hoplight.messages import UserError, require, silence
from hoplight.training.build import build_data
from hoplight.workflows.study import Space, distribution

OFF_LIMITS = ("data.fold", "data.split", "seed_everything", "model.metric")  # Scores would not be comparable.
# In a whole model, any other of the stack's names may mean something else.
OF_ANY_MODEL = {"model.lr", "model.weight_decay", "model.hidden_channels", "model.num_layers", "model.dropout"}


def read_space(name: str | None, config: RunConfig, flags: Flags, out: Path | None) -> Space:
    """A space from configs/search/ or a file, less the options that the command line fixes."""
    require("optuna", "tune")
    path = find("search", name or build_data(config).dataset.level)
    ranges, left_out = read_yaml(path), {key for key, _ in flags}
    if config["optimizer"]:
        left_out |= {"model.lr", "model.weight_decay"}
    if config.get("data.fanout"):
        left_out.add("model.num_layers")
    if name is None and config.get("model.layer") is None:
        left_out |= ranges.keys() - (OF_ANY_MODEL & config.flat().keys())
    ranges = {key: values for key, values in ranges.items() if key not in left_out}
    if not ranges:
        raise UserError(f"{path} leaves nothing to search. Add an option to it, or give fewer on the command line.")
    for key, values in ranges.items():
        if key.startswith(OFF_LIMITS):
            raise UserError(f"{path}: trials that differ in {key} cannot be compared. Take it out.")
        try:
            distribution(values)
        except (TypeError, ValueError, KeyError) as error:
            raise UserError(
                f"{path}: {key} is not a list of choices or {{low, high, log}} ({error}). Correct it."
            ) from None

    def configure(values: dict[str, Any]) -> RunConfig:
        with silence():
            return parse([*flags, *to_flags(values)], out=out)

    try:
        configure({key: values[0] if isinstance(values, list) else values["low"] for key, values in ranges.items()})
    except UserError as error:
        raise UserError(str(error).replace("the command line", str(path))) from None
    return Space(ranges, configure)
