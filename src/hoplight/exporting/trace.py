"""Runs torch.export, with every number of nodes, edges and graphs left open."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import torch
from torch import Tensor, nn


def trace(model: nn.Module, example: dict[str, Tensor]) -> Any:
    """Strict tracing is needed: in the other kind, `len(x)` and PyG's pooling fix a size."""
    free = tuple({1 if name == "edge_index" else 0: torch.export.Dim.DYNAMIC} for name in example)
    inputs = tuple(value.clone() for value in example.values())
    program = torch.export.export(model, inputs, dynamic_shapes=(free,), strict=True)
    program.example_inputs = None  # They are a piece of the user's data.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the user's paths and code.
    sizes = str([getattr(node.meta.get("val"), "shape", node.meta.get("val")) for node in program.graph.nodes])
    for symbol in [symbol for symbol in program.range_constraints if not re.search(rf"\b{symbol}\b", sizes)]:
        del program.range_constraints[symbol]  # Whoever loads the program would get a warning for each.
    return program


@contextmanager
def quietly() -> Iterator[None]:
    """torch's exporters print pages of advice, and a whole graph when they fail."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def cause_of(error: BaseException) -> str:
    """One sentence from torch's long report, with the last line of the model's own code that it names."""
    while type(error).__module__.startswith("torch.onnx") and error.__cause__:  # These only name the step that failed.
        error = error.__cause__
    text = str(error)
    if "data-dependent" in text.lower():
        cause = "its code takes a path that depends on the values or the size of a tensor"
    elif "specialized" in text or "Constraints violated" in text:
        cause = "its code fixes the number of nodes, edges or graphs"
    elif "Observed exception" in text and "AttributeError" in text:
        cause = "it reads something that an exported model is not given, such as data.graph"
    else:
        cause = (text.strip() or repr(error)).splitlines()[0][:200].rstrip(".")
    frames = re.findall(r'File "([^"]+)", line (\d+), in \S+\n\s+(.+)', text)
    own = [frame for frame in frames if not re.search(r"site-packages|hoplight.exporting", frame[0])]
    return "{}, in {} at line {}: {}".format(cause, *own[-1]) if own else cause
