"""Builds and calls any model that is written as PyG's examples write theirs."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

from hoplight.engine.batch import GraphBatch
from hoplight.engine.norm import adopt_batch_norms
from hoplight.messages import UserError
from hoplight.models.layer import forward_arguments, named_arguments
from hoplight.models.pooling import Pooling, pool
from hoplight.models.stack import Stack

# A model's arguments of these names come from the data. The others are options.
FROM_THE_DATA = ("in_channels", "num_features", "out_channels", "num_classes", "edge_dim", "graph_dim", "level")


def build_model(
    cls: type, arguments: dict[str, Any], inputs: int, outputs: int, edge_dim: int, graph_dim: int, level: str
) -> Any:
    found = dict(
        zip(FROM_THE_DATA, (inputs, inputs, outputs, outputs, edge_dim or None, graph_dim, level), strict=True)
    )
    takes = constructor_arguments(cls)
    filled = {name: value for name, value in found.items() if name in takes}
    if getattr(cls, "supports_edge_attr", False) and edge_dim:  # PyG's own models pass it on to their layers.
        filled["edge_dim"] = edge_dim
    if graph_dim and "graph_dim" not in takes:
        raise UserError(
            f"{cls.__name__} would ignore --data.features. Give it an argument graph_dim, and use data.graph_features."
        )
    if "pooling" not in takes:  # Then it is for `call_model`.
        arguments = {name: value for name, value in arguments.items() if name != "pooling"}
    try:
        model = cls(**filled, **arguments)
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        raise UserError(f"Cannot build {cls.__name__}: {error}. Set its arguments as --model.NAME VALUE.") from error
    if not isinstance(model, Stack):
        for layer in model.modules():
            if isinstance(layer, MessagePassing) and getattr(layer, "cached", False):
                layer.cached = False  # It would go on using the first graph that it saw.
    adopt_batch_norms(model)
    return model


def model_name(model: nn.Module) -> str:
    return type(model.blocks[0].layer if isinstance(model, Stack) else model).__name__


def constructor_arguments(cls: type) -> dict[str, inspect.Parameter]:
    """The named arguments of a class, with those that its `**kwargs` pass on to its parents."""
    found: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__:
        if "__init__" in vars(base):
            found = named_arguments(vars(base)["__init__"]) | found
            arguments = inspect.signature(vars(base)["__init__"]).parameters.values()
            if not any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
                break
    return found


def gives_embeddings(model: nn.Module) -> bool:
    return "embeddings" in forward_arguments(model)


def call_model(model: nn.Module, data: Data, pooling: Pooling = "mean", embeddings: bool = False) -> Tensor:
    """A row for each node or, for a batch, for each graph. A model that gives a batch's nodes their rows is pooled."""
    if embeddings and not gives_embeddings(model):
        raise UserError(
            f"{type(model).__name__} gives no embeddings. Give its forward an argument embeddings=False, "
            "and return them when that is true."
        )
    options = {"embeddings": True} if embeddings else {}
    if isinstance(model, Stack):
        return model(data, **options)
    has_no_nodes = isinstance(data, GraphBatch) and data.num_nodes == 0  # Few models can take that, so it gets one.
    out = model(**arguments_for(model, _with_blank_node(data) if has_no_nodes else data), **options)
    if not isinstance(out, Tensor):
        raise UserError(f"{type(model).__name__} returns a {type(out).__name__}. Return one tensor of logits.")
    out = out.reshape(-1, 1) if out.dim() < 2 else out
    if not isinstance(data, GraphBatch):
        return out
    if len(out) == data.num_nodes != data.num_graphs:
        return pool(out, data.batch, data.num_graphs, pooling)
    if data.has_empty_graph():  # Pooling without a size loses the last rows, so every graph without nodes gets zeros.
        empty = data.ptr.diff() == 0
        out = torch.nn.functional.pad(out, (0, 0, 0, data.num_graphs - len(out))).masked_fill(empty[:, None], 0)
    return out


def arguments_for(model: nn.Module, data: Data) -> dict[str, Any]:
    """The arguments of `forward`: the data itself, or its attributes by name."""
    takes = forward_arguments(model)
    required = [name for name, argument in takes.items() if argument.default is argument.empty]
    if len(required) == 1 and required[0] not in ("x", "pos"):
        return {required[0]: data}
    inputs: dict[str, Any] = {}
    for name in takes:
        if name == "data":
            inputs[name] = data
        elif name in data:
            inputs[name] = data[name]
        elif name in ("batch_size", "num_graphs") and hasattr(data, "num_graphs"):
            inputs[name] = data.num_graphs
        elif name in required and name == "batch":  # All nodes belong to one graph.
            inputs[name] = data.edge_index.new_zeros(data.num_nodes)
        elif name in required and name in ("edge_weight", "edge_attr"):
            inputs[name] = None
        elif name in required:
            raise UserError(
                f"{type(model).__name__}.forward takes {name}, but the data has only {', '.join(sorted(data.keys()))}. "
                "Add it in --data.pre_transform, or rename the argument."
            )
    return inputs


def _with_blank_node(data: GraphBatch) -> GraphBatch:
    values = data.to_dict()
    for name, value in data:
        if isinstance(value, Tensor) and len(value) == 0 and "edge" not in name:
            values[name] = value.new_zeros(1, *value.shape[1:])
    return GraphBatch.of({**values, "num_nodes": 1, "ptr": (torch.arange(len(data.ptr)) > 0).to(data.ptr)})
