"""Brings checkpoints, runs and studies of format 1 up to date as they are read. The files stay as they are."""

import ast
import inspect
import textwrap
from contextlib import suppress
from typing import Any

from torch import nn

from hoplight.data.cache import digest
from hoplight.models.build import gives_unit_rows
from hoplight.names import resolve_class

# What format 1 always did, as the options that came later.
LATER_OPTIONS = {
    "model.class_path": "hoplight.models.Stack",
    "model.activation": "relu",
    "model.metric_mode": None,
    "model.keep_epoch": "best",
    "model.class_weights": None,
    "task.class_path": "hoplight.tasks.Task",
    "lr_interval": "epoch",
    "data.pre_transform": None,
    "data.train_transform": None,
    "data.node_inputs": None,
}
HASHES = {"data_hash", "split_hash"}, {"layer_hash"}
UNHASHED = (
    "torch.",
    "torch_geometric.",
    *(f"hoplight.models.{name}." for name in ("gcn", "sage", "gat", "gin", "mlp", "layer")),
)


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    options = checkpoint["hyper_parameters"]
    options["unit_logits"] = _had_unit_logits(options["layer"], options["layer_args"])
    checkpoint |= {"task": "hoplight.tasks.Task"}
    if kept := checkpoint.get("callbacks", {}).pop("Keeper", None):
        lower_is_better = kept.pop("rank")
        merit = lower_is_better and [-value for value in lower_is_better]
        checkpoint["callbacks"]["BestAndLast"] = kept | {"merit": merit, "plateau_pending": False}
    return checkpoint


def upgrade_options(options: dict[str, Any]) -> dict[str, Any]:
    if "model.class_path" in options or "model.layer" not in options:
        return options
    ends_in_a_layer = options["model.head"] is None
    unit_logits = ends_in_a_layer and _had_unit_logits(options["model.layer"], options["model.layer_args"])
    return LATER_OPTIONS | {"model.unit_logits": unit_logits} | options


def _had_unit_logits(layer: str, arguments: dict[str, Any] | None) -> bool:
    """Format 1 kept logits from being scaled to length 1 only in layers that had SAGE in their name."""
    cls = resolve_class(layer, nn.Module, "layer")
    return not any("SAGE" in base.__name__ for base in cls.__mro__) and gives_unit_rows(cls, arguments or {})


def layer_hash(layer: str) -> str:
    """All that format 1 recorded of the code: the methods of the user's own layer."""
    methods = []
    for base in resolve_class(layer, nn.Module, "layer").__mro__:
        if not f"{base.__module__}.".startswith(UNHASHED):
            for method in vars(base).values():
                if inspect.isfunction(method) and method.__module__ == base.__module__:
                    with suppress(OSError, SyntaxError):
                        methods.append(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(method)))))
    return digest(methods)[:12]


def upgrade_plan(plan: dict[str, Any]) -> dict[str, Any]:
    """As the fields of an `Identity`."""
    if "options" in plan:
        return plan
    hashes = {
        "data_hash": plan.get("the data's hash", plan.get("hash")),
        "given_split_hash": plan.get("the given split's hash"),
        "splits_hash": plan.get("splits"),
    }
    code = {"layer_hash": plan["the layer's code"]} if "the layer's code" in plan else {}
    return {"options": upgrade_options(plan), "hashes": {k: v for k, v in hashes.items() if v}, "code": code}
