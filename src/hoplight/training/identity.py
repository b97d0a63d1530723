"""What makes two runs the same experiment: their options, their data, their split and their code."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hoplight.config import PATHS, RunConfig
from hoplight.data import GraphDataModule
from hoplight.data.transforms import build_transform
from hoplight.fingerprints import fingerprints
from hoplight.messages import UserError
from hoplight.names import resolve
from hoplight.tasks import Task
from hoplight.training import format1

LIMITS = {"trainer.max_epochs", "trainer.max_steps", "trainer.max_time"}
HARDWARE = {"trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.strategy", "gpus", "triton"}
# These change where or how a run goes on, not what it computes. Data is compared by content, not by its path.
IRRELEVANT = {
    *HARDWARE,
    *PATHS,
    *("timeout", "trainer.enable_progress_bar", "out", "check_model", "allow_edits", "baselines"),
}
# These only settle a doubt about a file. Whatever difference they make shows in the data's hash.
SETTLING = {
    f"data.{name}"
    for name in ("task", "missing", "features", "ignore", "categorical", "smiles", "bipartite", "allow_isolated")
}


@dataclass(frozen=True)
class Identity:
    options: dict[str, Any]
    hashes: dict[str, str]  # of the data and its split
    code: dict[str, str]  # a hash for each module

    @classmethod
    def of(cls, config: RunConfig, data: GraphDataModule, task: Task) -> "Identity":
        options = {key: value for key, value in config.flat().items() if key not in IRRELEVANT}
        plugged_in = [config[key] for key in ("optimizer", "lr_scheduler", "trainer.callbacks", "trainer.plugins")]
        classes = [resolve(path, "class") for path in _class_paths(plugged_in)]
        # What a reader of ours does shows in the data's hash. One of yours may also change the loaders.
        for source in map(type, data.sources()):
            classes.append(GraphDataModule if source.__module__.startswith("hoplight.datasets.") else source)
        return cls(options, data.hashes(), fingerprints(*_module_classes(task), *classes, *data.transforms()))

    def refuse_changes_since(self, old: "Identity", folder: Path, allow_edits: bool, free: Any = ()) -> None:
        """Only what `old` recorded is compared. The options in `free` may differ."""
        changed = [key for key, value in self.options.items() if old.options.get(key, value) != value]
        if changed := [key for key in changed if key not in {*free, *SETTLING}]:
            details = ", ".join(f"{key} (was {old.options[key]}, now {self.options[key]})" for key in changed)
            raise UserError(f"{folder} was begun with other options: {details}. Restore them, or give another --out.")
        if name := self.changed_data(old):
            raise UserError(f"The {name} has changed since {folder} was begun. Restore it, or give another --out.")
        if not allow_edits and (files := self.edited_files(old)):
            raise UserError(
                f"The code has been edited since {folder} was begun, in {', '.join(files)}. "
                "Give another --out or, if the edit cannot change the results, --allow_edits true."
            )

    def changed_data(self, old: "Identity") -> str | None:
        changed = [name for name, value in old.hashes.items() if self.hashes.get(name, value) != value]
        if not changed:
            return None
        return "split" if all("split" in name for name in changed) else "data"

    def edited_files(self, old: "Identity") -> list[str]:
        if not old.code:
            return []
        if "layer_hash" in old.code:  # Format 1 recorded no more than this.
            layer = self.options["model.layer"]
            edited = [] if format1.layer_hash(layer) == old.code["layer_hash"] else [layer.rpartition(".")[0]]
        else:
            edited = [name for name in old.code | self.code if old.code.get(name) != self.code.get(name)]
        return [getattr(sys.modules.get(name), "__file__", None) or name for name in edited]


def model_code(task: Task) -> dict[str, str]:
    """The hashes of the user's own code in a model."""
    return _users_own(fingerprints(*_module_classes(task)))


def transform_code(named: Any) -> dict[str, str]:
    return _users_own(fingerprints(build_transform(named, "--data.pre_transform")))


def _users_own(hashes: dict[str, str]) -> dict[str, str]:
    """An upgrade of hoplight must not strand a checkpoint."""
    return {name: value for name, value in hashes.items() if not name.startswith("hoplight.")}


def _module_classes(task: Task) -> list[type]:
    return list(dict.fromkeys(type(module) for module in task.modules()))


def _class_paths(named: Any) -> list[str]:
    if isinstance(named, list):
        return [path for part in named for path in _class_paths(part)]
    return [named["class_path"]] if isinstance(named, dict) and "class_path" in named else []
