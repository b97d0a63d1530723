"""Prepares a user's own tensors as the model's training data was prepared."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.utils import coalesce

from hoplight.data.columns import Columns, Encoding, width
from hoplight.data.dataset import degree_features, merge_edges, with_missing_reverses
from hoplight.data.descriptors import encode_molecules
from hoplight.data.spec import Spec
from hoplight.data.transforms import build_transform, seeded
from hoplight.engine.batch import GraphBatch, GraphData
from hoplight.messages import UserError
from hoplight.models import Stack
from hoplight.tasks.inputs import as_graph_data


def prepare_call(task: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A forward pre-hook. Batches from our loaders are prepared already."""
    if args and getattr(args[0], "prepared", None) is not None:
        return None
    kwargs = dict(kwargs)
    options = {"embeddings": kwargs.pop("embeddings")} if "embeddings" in kwargs else {}
    args = args or (kwargs.pop("x", None),)
    data = as_graph_data(task.spec["level"], *args, **kwargs).clone_shallow()
    _clean_edges(data, task.spec, merge=isinstance(task.network, Stack))
    _encode(data, task.spec, task.dtype)
    return (_transform(data, task.spec),), options


def _transform(data: GraphData, spec: Spec) -> GraphData:
    """Applies the pre_transform to encoded data, and appends the node inputs."""
    if spec.get("pre_transform"):
        transform = build_transform(spec["pre_transform"], "--data.pre_transform")
        with seeded(0):
            if isinstance(data, GraphBatch):
                changed = Batch.from_data_list([transform(graph) for graph in data.to_data_list()])
            else:
                changed = transform(Data.from_dict(dict(data)))
        data = type(data).of(dict(changed), output_rows=data.output_rows, share=data.share)
    for name in spec.get("node_inputs", []):
        if name not in data:
            raise UserError(f"The model takes {name} as an input. Give it too, as {name}=... or in a Data.")
        data.x = torch.cat([data.x, data[name].reshape(len(data.x), -1).to(data.x)], dim=1)
    return data


def _clean_edges(data: GraphData, spec: Spec, merge: bool) -> None:
    """Edges that are already as training had them keep their order, which PyG's explainers rely on."""
    if spec.get("weighted") is False:
        data.edge_weight = None
    index, directed = data.edge_index, spec.get("directed", False)
    per_edge = [name for name, value in data if isinstance(value, Tensor) and value.shape[:1] == index.shape[1:]]
    alike = index.size(1) in (data.num_nodes, getattr(data, "num_graphs", None))  # Then only its name can tell.
    values = [name for name in per_edge if name not in ("edge_index", "ptr") and ("edge" in name or not alike)]
    if set(values) - {"edge_weight"} and not merge:
        cleaned, rows = (index, None) if directed else with_missing_reverses(index, data.num_nodes)
    else:
        weight = None if data.edge_weight is None else data.edge_weight.detach().cpu()
        cleaned, rows = merge_edges(index.cpu(), data.num_nodes, directed, weight, True, [])
        cleaned, rows = cleaned.to(index.device), rows.to(index.device)
        if cleaned.shape == index.shape and _same_edges(data, cleaned, rows, values):
            return
    if rows is not None:
        data.update({"edge_index": cleaned} | {name: data[name][rows] for name in values})


def _same_edges(data: GraphData, cleaned: Tensor, rows: Tensor, values: list[str]) -> bool:
    before = coalesce(data.edge_index, [data[name] for name in values])
    after = coalesce(cleaned, [data[name][rows] for name in values])
    return all(map(torch.equal, [before[0], *before[1]], [after[0], *after[1]]))


def _encode(data: GraphData, spec: Spec, dtype: torch.dtype) -> None:
    if spec["about"].get("degree_features"):
        degree = data.edge_index[1].bincount(minlength=data.num_nodes).cpu()
        data.x = degree_features(degree).encode(spec["nodes"]).to(data.edge_index.device, dtype)
    else:
        data.x = _encoded(data.x, spec["nodes"], "x").to(dtype)
    if spec["about"].get("rows_sum_to_one"):
        data.x = data.x / data.x.sum(1, keepdim=True).clamp(min=1)
    by_graph = []
    if "graphs" in spec:
        by_graph.append(_encoded(getattr(data, "graph_features", None), spec["graphs"], "graph_features"))
    if "descriptors" in spec:
        if "smiles" not in data:
            raise UserError("The model takes descriptors. Give it the molecules too, as smiles=[...] or in a Data.")
        smiles = [data.smiles] if isinstance(data.smiles, str) else list(data.smiles)
        by_graph.append(encode_molecules(smiles, spec["descriptors"]).to(data.x))
    if by_graph:
        data.graph_features = torch.cat(by_graph, dim=1)
    if data.edge_attr is not None and spec["edges"]:
        data.edge_attr = _encoded(data.edge_attr, spec["edges"], "edge_attr").to(dtype)


def _encoded(values: Tensor | None, encoding: Encoding, name: str) -> Tensor:
    """From the numbers as they were read and a one-hot block for each category, or from integer categories."""
    numbers, categories = encoding["numbers"], encoding["categories"]
    if values is not None:
        values = values[:, None] if values.dim() == 1 else values.flatten(1)
        are_codes = not numbers and all(value.lstrip("-").isdigit() for block in categories.values() for value in block)
        if are_codes and not values.is_floating_point() and values.size(1) == len(categories):
            return Columns.from_integers(values.long().cpu(), list(categories)).encode(encoding).to(values.device)
    if values is None or values.size(1) != width(encoding):
        layout = [f"{len(numbers)} numeric", *(f"{len(block)} one-hot for {key}" for key, block in categories.items())]
        raise UserError(f"{name} must have {width(encoding)} columns: {', '.join(layout[:12])}. See model.spec.")
    values = values if values.is_floating_point() else values.float()
    if not encoding["mean"]:
        return values
    mean, std = values.new_tensor(encoding["mean"]), values.new_tensor(encoding["std"])
    return torch.cat([((values[:, : len(mean)] - mean) / std).nan_to_num(), values[:, len(mean) :]], dim=1)
