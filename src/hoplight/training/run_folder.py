"""A run's folder: locked, and resumed only as the same experiment."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from hoplight.config import RunConfig, read_yaml
from hoplight.data import GraphDataModule
from hoplight.data.cache import cache_folder
from hoplight.files import PARTIAL, is_intact, refuse_foreign, replacing, write_text
from hoplight.messages import UserError
from hoplight.paths import read_result
from hoplight.training import format1, stored_splits
from hoplight.training.checkpoint import read_checkpoint
from hoplight.training.identity import LIMITS, Identity
from hoplight.training.stored_splits import store_splits

LAST, MARK = "checkpoints/last.ckpt", "# Written by hoplight."
FILES = (
    *("config.yaml", "identity.json", stored_splits.FILE, "result.json", "checkpoints/best.ckpt", LAST),
    *("curves.png", "curves.pdf", "hparams.yaml", "projector_config.pbtxt", "00000/embeddings"),
)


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
        for leftover in [*folder.glob(PARTIAL), *folder.glob(f"checkpoints/{PARTIAL}")]:
            leftover.unlink()
        yield


def progress(folder: Path, identity: Identity, allow_edits: bool) -> Progress:
    config = folder / "config.yaml"
    is_a_run = config.is_file() and config.read_bytes().startswith(MARK.encode())
    refuse_foreign(folder, FILES, all_ours=is_a_run)
    if not ((folder / LAST).exists() or (folder / "result.json").exists()):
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


def begin(folder: Path, config: RunConfig, identity: Identity, data: GraphDataModule) -> None:
    format1.keep_mark(folder)
    (folder / "result.json").unlink(missing_ok=True)
    config = config.replace({"out": None, "allow_edits": False} | keep_arrays(config, folder))
    header = f"{MARK} `hoplight train --config config.yaml` repeats this run.\n"
    write_text(folder / "config.yaml", header + config.to_yaml(folder))
    store_splits(folder, data, {data.fold: data.split})
    write_text(folder / "identity.json", json.dumps({"hashes": identity.hashes, "code": identity.code}, indent=2))


def keep_arrays(config: RunConfig, folder: Path) -> dict[str, Any]:
    """PyG objects wait in the cache, which may be deleted. This copies them, and returns the option that changes."""
    path = Path(config.get("data.path") or "")
    if path.parent != cache_folder().absolute() / "pyg":
        return {}
    copy = folder.absolute() / f"data-{path.name}"
    if not is_intact(copy):
        with path.open("rb") as original, replacing(copy) as file:
            shutil.copyfileobj(original, file)
    return {"data.path": str(copy)}


def holds(folder: Path, checkpoint: dict[str, Any]) -> bool:
    """Whether this is the folder of the checkpoint's run, and not just one that the file has been moved into."""
    if not (folder / "config.yaml").is_file() or "hashes" not in checkpoint:
        return False
    return checkpoint["format"] == 1 or read_identity(folder).hashes == checkpoint["hashes"]


def read_identity(folder: Path) -> Identity:
    options = format1.upgrade_options(read_yaml(folder / "config.yaml"))
    if (folder / "identity.json").exists():
        return Identity(options, **read_yaml(folder / "identity.json"))
    return Identity(options, *format1.recorded(folder))
