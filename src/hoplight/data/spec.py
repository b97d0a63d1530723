"""What flows from the data to the model, and on into its checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NotRequired, TypedDict

import torch
from torch import Tensor

from hoplight.data.attributes import Attribute
from hoplight.data.columns import Columns, Encoding, width
from hoplight.data.dataset import Dataset, Kind, Level
from hoplight.data.descriptors import BITS, encode_molecules
from hoplight.data.encoded import Encoded
from hoplight.messages import UserError


class Spec(TypedDict):
    """All that a model needs to know of its data, as plain values that a checkpoint can carry."""

    level: Level
    kind: Kind
    classes: list[str]
    metric: str | None
    nodes: Encoding
    edges: Encoding | None
    mean: list[float]  # of the training targets; for classes, their frequencies
    std: list[float]
    about: dict[str, Any]
    graphs: NotRequired[Encoding]  # of the columns that go to the head
    descriptors: NotRequired[Encoding]  # of a molecule's descriptors, which follow those with its fingerprint
    directed: NotRequired[bool]
    weighted: NotRequired[bool]
    pre_transform: NotRequired[Any]
    node_inputs: NotRequired[list[str]]
    widths: NotRequired[list[int]]  # of x and edge_attr, where those two may have changed them


def fit_spec(data: Dataset, train: Tensor) -> Spec:
    """Fitted on the training items alone."""
    y = data.y[train]
    if data.kind == "classes":
        mean = y.bincount(minlength=len(data.classes)).double() / len(y)
        if mean.max() == 1:
            raise UserError(f"Every training item has the class {data.classes[y[0]]!r}. Two or more are needed.")
        std = torch.ones_like(mean)
    else:
        mean = y.double().nanmean(0).nan_to_num()
        std = (y - mean).square().nanmean(0).sqrt().nan_to_num()
    nodes = torch.zeros(len(data.y), dtype=torch.bool).index_fill_(0, train, True)
    if data.graph_ptr is not None:
        nodes = nodes.repeat_interleave(data.graph_ptr.diff())
    edges: Any = data.edges and nodes.repeat_interleave(data.ptr.diff()) & (data.entries["count"] > 0)
    spec = Spec(
        level=data.level,
        kind=data.kind,
        classes=data.classes,
        metric=data.metric,
        nodes=data.nodes.fit(nodes),
        edges=data.edges.fit(edges) if data.edges else None,
        mean=mean.tolist(),
        std=std.masked_fill(std == 0, 1).tolist(),
        about=data.about,
        directed=data.directed,
        weighted="edge_weight" in data.entries,
    )
    if data.graphs:
        spec["graphs"] = data.graphs.fit(train)
    return spec


def with_transforms(spec: Spec, pre_transform: Any, node_inputs: list[str], encoded: Callable[[Spec], Encoded]) -> Spec:
    """A model needs the same transforms on new data, so its spec names them."""
    if not (pre_transform or node_inputs):
        return spec
    spec = {**spec, "pre_transform": pre_transform, "node_inputs": node_inputs}
    data = encoded(spec)
    edge_attr = data.graph.entries.get("edge_attr")
    return {**spec, "widths": [data.x.size(1), 0 if edge_attr is None else edge_attr[0].numel()]}


def input_widths(spec: Spec) -> list[int]:
    """The number of columns in x, and in edge_attr."""
    return spec.get("widths") or [width(spec["nodes"]), width(spec["edges"])]


def graph_width(spec: Spec) -> int:
    """The number of columns in graph_features."""
    return width(spec.get("graphs")) + (width(spec["descriptors"]) + BITS if "descriptors" in spec else 0)


def encode(data: Dataset, spec: Spec) -> Encoded:
    """Edge features are left out unless they are the ones in the spec."""
    graph, attributes, encoding = data.graph(), dict(data.attributes), spec["edges"]
    listed = attributes.pop("edge_attr", None)
    if data.edges and encoding and data.edges.categories.keys() >= encoding["categories"].keys():
        graph.entries["edge_attr"] = data.edges.encode(encoding)
        if listed is not None:
            columns = Columns.from_matrix(listed.values, "edge", many_graphs=data.level == "graph")
            attributes["edge_attr"] = replace(listed, values=columns.encode(encoding))
    by_graph = [data.graphs.encode(spec["graphs"])] if data.graphs and "graphs" in spec else []
    if "descriptors" in spec:
        by_graph.append(encode_molecules(data.molecules(), spec["descriptors"]))
    if by_graph:
        attributes["graph_features"] = Attribute(torch.cat(by_graph, dim=1), torch.ones(len(data.y), dtype=torch.long))
    if spec.get("weighted") is False:  # New data may have weights that the model has never seen.
        graph.entries.pop("edge_weight", None)
        attributes.pop("edge_weight", None)
    x = data.nodes.encode(spec["nodes"])
    if spec["about"].get("rows_sum_to_one") and not data.about.get("rows_sum_to_one"):
        x = x / x.sum(1, keepdim=True).clamp(min=1)
    return Encoded(x, graph, data.y, data.graph_ptr, attributes, torch.arange(len(data.y)))
