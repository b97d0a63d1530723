"""Reads `--grid OPTION=A,B,C`."""

from itertools import product

import yaml

from hoplight.cli.flags import Flags
from hoplight.messages import UserError

MAX_COMBINATIONS = 1000
HAVE_THEIR_OWN_FLAG = {
    **{name: f"--{name} A,B" for name in ("data", "model", "experiment")},
    **dict.fromkeys(["data.fold", "data.folds"], "--folds K"),
    "seed_everything": "--seeds N",
}


def take_grid(flags: Flags) -> tuple[list[dict[str, str]], Flags]:
    """Every combination of the values, as they were typed, and the other flags."""
    others = [(key, value) for key, value in flags if key != "grid"]
    axes: dict[str, list[str]] = {}
    count = 1
    for text in (value for key, value in flags if key == "grid"):
        option, _, listed = text.partition("=")
        option = option.strip().removeprefix("--")
        if option in HAVE_THEIR_OWN_FLAG:
            raise UserError(f"--grid cannot vary {option}. Give {HAVE_THEIR_OWN_FLAG[option]}.")
        if option in axes or option in dict(others):
            raise UserError(f"{option} is in --grid and is given again. Give it once.")
        axes[option] = _values(listed)
        if not (option and axes[option]):
            raise UserError(f"--grid is {text!r}. Give an option and its values, as in model.num_layers=2,4,8.")
        count *= len(axes[option])
    if count > MAX_COMBINATIONS:
        raise UserError(f"--grid has {count:,} combinations. Give {MAX_COMBINATIONS:,} at most, or use hoplight tune.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())], others


def _values(listed: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes. A value that is repeated counts once."""
    text = f"[{listed}]"
    try:
        nodes = yaml.compose(text, yaml.SafeLoader).value
    except yaml.YAMLError:
        return []
    return list(dict.fromkeys(_as_typed(node, text) for node in nodes))


def _as_typed(node: yaml.Node, text: str) -> str:
    return node.value if isinstance(node, yaml.ScalarNode) else text[node.start_mark.index : node.end_mark.index]
