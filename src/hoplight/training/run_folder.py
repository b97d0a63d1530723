"""A run's folder: locked, and resumed only as the same experiment."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from hoplight.config import RunConfig, read_yaml
from hoplight.files import write_text
from hoplight.messages import UserError
from hoplight.paths import read_result
from hoplight.training import format1
from hoplight.training.checkpoint import read_checkpoint
from hoplight.training.identity import LIMITS, Identity

LAST, MARK = "checkpoints/last.ckpt", "# Written by hoplight."


class Progress(NamedTuple):
    epochs: int = 0  # that the folder's run has trained
    result: dict[str, Any] | None = None  # if no more are asked for


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold the folder until the process ends, however it ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another job is running in {folder}. Wait for it, or give another --out.") from None
    except OSError as error:
        raise UserError(f"Cannot use {folder} as a folder: {error.strerror}. Give another --out.") from None
    with lock:
        for leftover in [*folder.glob(".*.partial"), *folder.glob("checkpoints/.*.partial")]:
            leftover.unlink()
        yield


def progress(folder: Path, identity: Identity, allow_edits: bool) -> Progress:
    path, trained = folder / "config.yaml", (folder / LAST).exists() or (folder / "result.json").exists()
    if not (path.read_bytes().startswith(MARK.encode()) if path.exists() else not trained):
        raise UserError(
            f"{folder} has a config.yaml or result.json that is no run's, and would be overwritten. Give another --out."
        )
    if not trained:
        return Progress()
    old = read_identity(folder)
    identity.refuse_changes_since(old, folder, allow_edits, free=LIMITS)
    history = read_checkpoint(folder / LAST)["history"] if (folder / LAST).exists() else []
    if all(old.options[key] == identity.options[key] for key in LIMITS):
        return Progress(len(history), read_result(folder))
    if identity.options["trainer.max_epochs"] in range(len(history)):
        raise UserError(
            f"{folder} has already trained {len(history)} epochs. Raise --trainer.max_epochs, or give another --out."
        )
    return Progress(len(history))


def begin(folder: Path, config: RunConfig, identity: Identity) -> None:
    (folder / "result.json").unlink(missing_ok=True)
    header = f"{MARK} `hoplight train --config config.yaml` repeats this run.\n"
    write_text(folder / "config.yaml", header + config.replace({"out": None, "allow_edits": False}).to_yaml())
    write_text(folder / "identity.json", json.dumps({"hashes": identity.hashes, "code": identity.code}, indent=2))


def read_identity(folder: Path) -> Identity:
    options = format1.upgrade_options(read_yaml(folder / "config.yaml"))
    if (folder / "identity.json").exists():
        return Identity(options, **read_yaml(folder / "identity.json"))
    recorded = (read_result(folder) or {}).get("provenance", {})  # That is where format 1 kept its hashes.
    if not recorded and (folder / LAST).exists():
        recorded = read_checkpoint(folder / LAST)["callbacks"]["BestAndLast"].get("hashes", {})
    hashes, code = ({key: recorded[key] for key in keys & recorded.keys()} for keys in format1.HASHES)
    return Identity(options, hashes, code)
