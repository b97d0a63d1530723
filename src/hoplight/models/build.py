"""Builds any convolution class to given widths, by reading its signature and trying it on a toy graph."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GCNConv, MessagePassing

from hoplight.messages import UserError

# It is directed and has a self-loop, and node 4 is isolated.
TOY_EDGES = torch.tensor([[0, 1, 1, 2, 3, 3, 0], [1, 0, 2, 0, 0, 3, 2]])
TOY_NODES = 5


def is_layer(cls: type) -> bool:
    """Whether `--model` stacks this class. Any other module is a whole model."""
    convolution = any(base.__module__.startswith("torch_geometric.nn.conv.") for base in cls.__mro__)
    return issubclass(cls, MessagePassing) or convolution


def build_layer(
    layer: type, in_width: int, out_width: int, heads: int, edge_dim: int, arguments: dict[str, Any]
) -> tuple[nn.Module | None, nn.Module]:
    """The layer, and the Linear to put before it if it cannot change the width."""
    takes, arguments = inspect.signature(layer).parameters, dict(arguments)
    head_width = out_width
    if "heads" in takes:
        arguments["heads"] = heads
        if "concat" in takes and arguments.get("concat", True):
            if out_width % heads:
                raise UserError(f"--model.heads {heads} does not divide the width {out_width}. Change one of them.")
            head_width = out_width // heads
    if edge_dim:
        if "edge_dim" not in takes:
            raise UserError(f"{layer.__name__} takes no edge features. Use --model gin, or drop --model.edge_features.")
        arguments["edge_dim"] = edge_dim
    if "conv" in takes and "conv" not in arguments:  # GPSConv wraps a local layer.
        arguments["conv"] = GCNConv(out_width, out_width)

    first = next(iter(takes), "args")
    try:
        if first == "nn":  # GINConv and its kin wrap a network.
            sees_both_ends = _toy_output(lambda: layer(_mlp(2, 1), **arguments), 1) is not None
            return None, layer(_mlp(2 * in_width if sees_both_ends else in_width, out_width), **arguments)
        if first in ("channels", "out_channels"):
            return nn.Linear(in_width, out_width), layer(out_width, **arguments)
        if layer.__module__.startswith("torch_geometric") and "in_" not in first:  # APPNP and the like take no width.
            return nn.Linear(in_width, out_width), layer(**arguments)
        return None, layer(in_width, head_width, **arguments)
    except (TypeError, ValueError, AssertionError) as error:
        raise UserError(
            f"Cannot build {layer.__name__}: {error}. Set its options like --model.layer_args '{{K: 3}}'."
        ) from None


def gives_unit_rows(layer: type, arguments: dict[str, Any]) -> bool:
    """Whether the layer's `normalize` option is on and means length 1, as GraphSAGE's does. GCNConv's means degrees."""
    if "normalize" not in inspect.signature(layer).parameters:
        return False
    out = _toy_output(lambda: build_layer(layer, 4, 4, 1, 0, arguments)[1], 4)
    return out is not None and torch.allclose(out[:4].norm(dim=1), torch.ones(4))


def _mlp(in_width: int, out_width: int) -> nn.Module:
    hidden = max(out_width, 32)  # A ReLU only as wide as two classes often dies.
    return nn.Sequential(nn.Linear(in_width, hidden), nn.ReLU(), nn.Linear(hidden, out_width))


@torch.no_grad()
def _toy_output(make: Any, width: int) -> Tensor | None:
    """What the layer gives on the toy graph, or None if it fails. The run's random numbers stay as they were."""
    with torch.random.fork_rng([]):
        try:
            return make()(torch.randn(TOY_NODES, width), TOY_EDGES)
        except Exception:
            return None
