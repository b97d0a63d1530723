"""Brings checkpoints, runs and studies of format 1 up to date as they are read. The files stay as they are."""

import ast
import inspect
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hoplight.config import read_yaml
from hoplight.data import Dataset, splits
from hoplight.data.cache import digest
from hoplight.files import is_intact
from hoplight.models.build import gives_unit_rows
from hoplight.names import resolve_class
from hoplight.paths import read_result

# What format 1 always did, as the options that came later.
LATER_OPTIONS = {
    "model.class_path": "hoplight.models.Stack",
    "model.activation": "relu",
    "model.metric_mode": None,
    "model.keep_epoch": "best",
    "model.class_weights": None,
    "model.schedule": None,
    "model.unit_rows": True,
    "model.graph_dropout": 0.0,
    "data.descriptors": False,
    "task.class_path": "hoplight.tasks.Task",
    "lr_interval": "epoch",
    "data.pre_transform": None,
    "data.train_transform": None,
    "data.node_inputs": None,
}
# What its presets had, where today's differ. Its default model was always gcn.
PRESETS = {"mutag": {"model.keep_epoch": "best", "trainer.max_epochs": 200}}
MARK = ".format1"
UNHASHED = (
    "torch.",
    "torch_geometric.",
    *(f"hoplight.models.{name}." for name in ("gcn", "sage", "gat", "gin", "mlp", "layer")),
)


def upgrade_checkpoint(checkpoint: dict[str, Any], path: Path) -> dict[str, Any]:
    options = checkpoint["hyper_parameters"]
    options["unit_logits"] = _had_unit_logits(options["layer"], options["layer_args"])
    checkpoint |= {"task": "hoplight.tasks.Task"}
    if kept := checkpoint.get("callbacks", {}).pop("Keeper", None):
        lower_is_better = kept.pop("rank")
        merit = lower_is_better and [-value for value in lower_is_better]
        checkpoint["callbacks"]["BestAndLast"] = kept | {"merit": merit, "plateau_pending": False}
    folder = path.absolute().parent.parent
    if (folder / "config.yaml").is_file():  # Only the run's folder says how the data was read.
        stored = read_yaml(folder / "config.yaml")
        checkpoint["data_options"] = {key: value for key, value in stored.items() if key.startswith(("data.", "seed_"))}
        checkpoint["hashes"] = recorded(folder)[0]
        if "data.directed" in stored:
            options["spec"]["directed"] = stored["data.directed"]
        if stored.get("data.normalize") and "Planetoid" in stored["data.class_path"]:
            options["spec"]["about"]["rows_sum_to_one"] = True
    checkpoint["inputs"] = ["edge_attr"] if options["edge_features"] else []
    return checkpoint


def recorded(folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """A run's hashes of its data, and of its code."""
    found = (read_result(folder) or {}).get("provenance", {})
    if not found and is_intact(folder / "checkpoints/last.ckpt"):
        last = torch.load(folder / "checkpoints/last.ckpt", map_location="cpu", weights_only=True)
        found = last["callbacks"].get("Keeper", {}).get("hashes", {})
    hashes = {key: found[key] for key in ("data_hash", "split_hash") if key in found}
    return hashes, {key: found[key] for key in ["layer_hash"] if key in found}


def began(folder: Path) -> bool:
    """Whether a folder that has no stored splits is a run, a study, or a table's data set."""
    has_trained = (folder / "checkpoints/last.ckpt").exists() or (folder / "result.json").exists()
    return has_trained or (folder / "study.log").exists() or (folder / "splits.json").exists()


def wrote(folder: Path) -> bool:
    """Whether it began this run, study or table."""
    files = [folder / "config.yaml", folder / "plan.yaml", *folder.glob("*/*/plan.yaml")]
    texts = [file.read_bytes() for file in files if file.is_file()]
    has_old_options = any(b"layer_args" in text and b"unit_logits" not in text for text in texts)
    return has_old_options or (folder / MARK).exists() or any(folder.glob(f"*/*/{MARK}"))


def keep_mark(folder: Path) -> None:
    """Call before its options are written again in today's format."""
    if wrote(folder):
        (folder / MARK).touch()


def explained_in(folder: Path) -> bool:
    """Whether format 1, which kept no record of its files, wrote explanations here."""
    return any(folder.glob("events.out.tfevents.*")) and folder.name == "explain"


def split(dataset: Dataset, folds: int, fold: int, seed: int) -> splits.Split:
    return splits.split(dataset, folds, fold, seed, balance=False)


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
