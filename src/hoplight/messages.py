"""What the user reads: one-line errors and notes."""

import difflib
import importlib
import importlib.util
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

log = logging.getLogger("hoplight")


class UserError(Exception):
    """A fault in the input. The message names the place, the cause and the remedy."""


@contextmanager
def silence(silent: bool = True) -> Iterator[None]:
    """For work that is repeated, whose notes have been printed once."""
    before, log.disabled = log.disabled, log.disabled or silent
    try:
        yield
    finally:
        log.disabled = before


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, or nothing if none is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(f"This needs {module}: in the checkout, run pip install -e '.[{extra}]'.") from None
