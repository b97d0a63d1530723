"""Keeps what is slow to compute, keyed on everything that it depends on."""

import functools
import hashlib
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
import torch
from filelock import FileLock
from torch import Tensor

from hoplight.files import is_intact, replacing
from hoplight.messages import UserError, log

_unsaved: dict[Path, Any] = {}  # What could not be written, so that it is still made only once.


def cache_folder() -> Path:
    return Path(os.environ.get("HOPLIGHT_CACHE") or platformdirs.user_cache_dir("hoplight"))


def digest(parts: Iterable[Any]) -> str:
    """SHA-256 over tensors, plain values, and the content of files."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        elif isinstance(part, Tensor):
            total.update(repr(list(part.shape)).encode())
            total.update(part.contiguous().flatten().numpy().data)
        else:
            total.update(repr(part).encode())
    return total.hexdigest()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Let one process at a time make `path`. In a read-only folder nobody can, so no lock is needed."""
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(f"{path}.lock"))
        yield


def cached(name: str, key: str, make: Callable[[], Any]) -> Any:
    """`make()`, computed once. Its tensors come back memory-mapped, so only the rows used take memory."""
    path = cache_folder() / f"{name}-{key[:24]}.pt"
    if path in _unsaved:
        return _unsaved[path]
    with locked(path):
        with suppress(OSError, RuntimeError, pickle.UnpicklingError):  # If it is absent or damaged, it is made again.
            if _is_intact(path, path.stat().st_ctime_ns):
                return torch.load(path, mmap=True, weights_only=True)
        value = make()
        try:
            with replacing(path) as file:
                torch.save(value, file)
        except UserError:
            log.info(f"Cannot write to {path.parent}, so nothing is cached. Set HOPLIGHT_CACHE to another folder.")
            _unsaved[path] = value
            return value
        return torch.load(path, mmap=True, weights_only=True)


@functools.cache
def _is_intact(path: Path, changed_at: int) -> bool:
    return is_intact(path)
