"""A run's folder: locked, and resumed only under the same options."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from hoplight.files import write_text
from hoplight.messages import UserError
from hoplight.paths import read_result
from hoplight.presets import PATHS, flatten, read_yaml
from hoplight.training.checkpoint import read_checkpoint

LAST, MARK = "checkpoints/last.ckpt", "# Written by hoplight."
LIMITS = {"trainer.max_epochs", "trainer.max_steps", "trainer.max_time"}
HARDWARE = {"trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.strategy", "gpus", "triton"}
# These change how long or where a run goes on, not what it computes. Data is compared by content.
MAY_CHANGE = {*LIMITS, *HARDWARE, *PATHS, "timeout", "trainer.enable_progress_bar", "out"}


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


def progress(folder: Path, config: dict[str, Any], hashes: dict[str, str]) -> tuple[int, dict[str, Any] | None]:
    """How many epochs the folder's run has trained, and its result if no more are asked for."""
    path, trained = folder / "config.yaml", (folder / LAST).exists() or (folder / "result.json").exists()
    if not (path.read_bytes().startswith(MARK.encode()) if path.exists() else not trained):
        raise UserError(
            f"{folder} has a config.yaml or result.json that is no run's, and would be overwritten. Give another --out."
        )
    if not trained:
        return 0, None
    old, new, epochs = read_yaml(path), flatten(config), 0
    refuse_changes(folder, old, {key: value for key, value in new.items() if key not in MAY_CHANGE})
    if (folder / LAST).exists():
        checkpoint = read_checkpoint(folder / LAST)
        epochs = len(checkpoint["history"])
        for name, value in checkpoint["callbacks"]["Keeper"]["hashes"].items():
            if hashes[name] != value:
                what = "layer's code" if name == "layer_hash" else "data"
                raise UserError(
                    f"The {what} has changed since the run in {folder} began. Restore it, or give another --out."
                )
        if new["trainer.max_epochs"] in range(epochs):
            raise UserError(
                f"{folder} has already trained {epochs} epochs. Raise --trainer.max_epochs, or give another --out."
            )
    return epochs, read_result(folder) if all(old.get(key) == new[key] for key in LIMITS) else None


def refuse_changes(folder: Path, old: dict[str, Any], new: dict[str, Any]) -> None:
    if changed := [key for key in new if key in old and old[key] != new[key]]:
        details = ", ".join(f"{key} (was {old[key]}, now {new[key]})" for key in changed)
        raise UserError(f"{folder} was begun with other options: {details}. Restore them, or give another --out.")


def write_config(folder: Path, config: dict[str, Any]) -> None:
    header = f"{MARK} `hoplight train --config config.yaml` repeats this run.\n"
    write_text(folder / "config.yaml", header + yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
