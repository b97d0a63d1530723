"""A folder of many runs belongs to one set of options and one data set, for good."""

from pathlib import Path
from typing import Any

import yaml

from hoplight.config import Cli
from hoplight.data.cache import digest, locked
from hoplight.files import write_text
from hoplight.presets import flatten, read_yaml
from hoplight.training.code import layer_hash
from hoplight.training.run_folder import LIMITS, MAY_CHANGE, refuse_changes


def fix_plan(folder: Path, cli: Cli | None, **more: Any) -> None:
    """Record the options, or refuse if the folder holds runs made with others: they must not be mixed."""
    plan = dict(more)
    if cli:
        plan |= {key: value for key, value in flatten(cli.dump()).items() if key not in MAY_CHANGE - LIMITS}
        dataset = cli.datamodule.dataset
        plan["the data's hash"] = dataset.digest
        plan["the given split's hash"] = digest([dataset.splits, dataset.groups])[:12]
        plan["the layer's code"] = layer_hash(cli.config.model.layer)
    with locked(folder / ".plan"):
        if not (folder / "plan.yaml").exists() or not any([*folder.rglob("*.ckpt"), *folder.rglob("result.json")]):
            write_text(folder / "plan.yaml", yaml.safe_dump(plan, sort_keys=False))
        old = read_yaml(folder / "plan.yaml")
    refuse_changes(folder, old, plan)
