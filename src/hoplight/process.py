"""Settings of the whole process: memory, imports and what libraries may print."""

import atexit
import ctypes
import gc
import importlib
import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hoplight.messages import log

HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
# Advice that does not apply here, and deprecations between libraries that a user can do nothing about.
NOISE = (
    ".*isinstance.treespec, LeafSpec",
    ".*torch.jit.script. is deprecated",
    ".*smaller than the logging interval",
    ".*sync_dist=True",
    ".*GPU available but not used",
    ".*The `srun` command is available",
    ".*overridden `on_after_batch_transfer` in `LightningModule` but",
)


def tune_allocator() -> None:
    """Faulting in fresh 4 kB pages takes 40% of a large step. Our kernels recycle their memory; this helps the rest.

    glibc keeps freed blocks of up to 32 MB (keeping larger ones fragments the heap: 60% more memory on
    arxiv), and torch, if it has not started yet, puts larger ones on huge pages.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
        if HUGE_PAGES.exists():
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def release_memory() -> None:
    """Hand back what `tune_allocator` kept, for a caller that goes on to other work."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def fast_import(name: str) -> Any:
    """Imports make a million objects that live for ever. Keeping the garbage collector off them saves a second."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module(name)
    finally:
        if collecting:
            gc.enable()


def import_for_good(name: str) -> Any:
    """For a process of our own: the collector never visits those objects, which saves another second at exit."""
    # Triton would list its share as leaks. The first handler runs last, so the others can still speak.
    atexit.register(lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 2))
    gc.disable()
    module = fast_import(name)
    gc.freeze()
    gc.enable()
    return module


@contextmanager
def speaking(verbose: bool = True) -> Iterator[None]:
    """Print our notes, and keep Lightning's banners and tips out of them."""
    handler = logging.StreamHandler(sys.stdout) if verbose else logging.NullHandler()
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    before = log.handlers, log.level, log.propagate, [logger.level for logger in loggers]
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for message in NOISE:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        log.handlers, level, log.propagate, levels = before
        for logger, previous in zip([log, *loggers], [level, *levels], strict=True):
            logger.setLevel(previous)


def child_environment() -> dict[str, str]:
    """In which a new Python imports what this one does, and ends when this one does."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "HOPLIGHT_PARENT": str(os.getpid())}
