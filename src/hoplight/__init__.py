"""hoplight: a PyTorch Lightning template for graph neural networks."""

import importlib
from typing import Any

from hoplight.messages import UserError

__version__ = "0.1.0"
__all__ = ["UserError", "evaluate", "explain", "export", "load", "predict", "test", "train", "tune"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `hoplight --help` does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'hoplight' has no attribute {name!r}")
    importlib.import_module("hoplight.process").tune_allocator()
    return getattr(importlib.import_module("hoplight.api"), name)
