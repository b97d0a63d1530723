"""A folder of many runs belongs to one experiment, for good."""

import re
from dataclasses import replace
from pathlib import Path

import yaml

from hoplight.config import read_yaml
from hoplight.data.cache import locked
from hoplight.files import refuse_foreign, write_text
from hoplight.training import format1, stored_splits
from hoplight.training.identity import Identity


def fix_plan(folder: Path, identity: Identity, allow_edits: bool) -> None:
    """Record the experiment, or refuse if the folder holds the runs of another: they must not be mixed."""
    path = folder / "plan.yaml"
    with locked(folder / ".plan"):
        is_a_plan = path.is_file() and re.search(rb"^(hashes|hash|the data's hash):", path.read_bytes(), re.MULTILINE)
        refuse_foreign(folder, ["plan.yaml", "study.log", stored_splits.FILE], all_ours=bool(is_a_plan))
        if path.exists() and any([*folder.rglob("*.ckpt"), *folder.rglob("result.json"), *folder.glob("study.log")]):
            old = Identity(**format1.upgrade_plan(read_yaml(path)))
            identity.refuse_changes_since(old, folder, allow_edits)
            if not (allow_edits and identity.edited_files(old)):
                return
            format1.keep_mark(folder)
            identity = replace(old, code=identity.code)
        write_text(path, yaml.safe_dump(vars(identity), sort_keys=False))
