"""`--compile true`: the model runs under torch.compile while it trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from hoplight.engine.batch import GraphData
from hoplight.messages import UserError
from hoplight.models import Stack


@contextmanager
def compiled(network: nn.Module) -> Iterator[None]:
    """Sizes are left open, so that all batches share one program. What follows the training is not worth compiling."""
    has_kernels = isinstance(network, Stack) and network.blocks[0].takes_graph()
    # Our kernels stay as they are, and each block's code around them is compiled.
    modules: list[Any] = list(network.blocks) if has_kernels else [network]  # type: ignore[arg-type]
    for module in modules:
        module.forward = _compiled_forward(module)
    try:
        with torch._dynamo.config.patch(recompile_limit=64):
            yield
    except torch._dynamo.exc.TorchDynamoException as error:
        cause = str(getattr(error, "inner_exception", error)).strip().splitlines()[0]
        raise UserError(f"torch.compile failed: {cause}. It needs a C++ compiler. Or drop --compile.") from error
    finally:
        for module in modules:
            del module.forward


def _compiled_forward(module: nn.Module) -> Any:
    forward = torch.compile(module.forward, dynamic=True)

    def read_first(value: Any) -> Any:
        """Attributes are made when they are first read, which the compiler cannot follow."""
        if not isinstance(value, GraphData):
            return value
        if isinstance(module, Stack):  # It gets no prepared graph, and only reads.
            names = {"x", "edge_index", "batch", "ptr", "known_labels", *module.inputs}
            return type(value).of({name: value.peek(name) for name in sorted(names)})
        value.to_dict()
        return value

    def call(*args: Any, **kwargs: Any) -> Any:
        return forward(*map(read_first, args), **{name: read_first(value) for name, value in kwargs.items()})

    return call
