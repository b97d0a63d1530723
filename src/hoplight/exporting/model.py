"""The module that is exported: raw tensors in, and what `hoplight predict` writes out."""

from typing import Any

import torch
from torch import Tensor, nn

from hoplight.data.descriptors import LIMIT
from hoplight.exporting.inputs import Encoder, clean_edges, degree_columns
from hoplight.models import Stack
from hoplight.models.pooling import pool
from hoplight.models.whole import arguments_for
from hoplight.tasks import Task


class Attributes:
    """Stands in for PyG's `Data`, which torch cannot trace."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def __getattr__(self, name: str) -> Any:
        if name in self.values or name in ("edge_weight", "edge_attr", "batch"):
            return self.values.get(name)
        raise AttributeError(f"it reads data.{name}, which is not among the exported inputs")

    __getitem__ = __getattr__

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def keys(self) -> list[str]:
        return list(self.values)


class Standalone(nn.Module):
    """`names` are the inputs, in order. With `pools`, the network gives a row for each node of a batch."""

    def __init__(self, task: Task, names: list[str], pools: bool) -> None:
        super().__init__()
        self.network, self.objective, self.pooling = task.network, task.objective, task.pooling
        self.spec: Any = task.spec
        self.names, self.pools = names, pools
        self.dtype: Any = task.dtype
        keys = {"x": "nodes", "edge_attr": "edges", "graph_features": "graphs", "descriptors": "descriptors"}
        encodings: dict[str, Any] = {name: self.spec.get(key) for name, key in keys.items() if name in names}
        self.encoders = nn.ModuleDict({name: Encoder(found) for name, found in encodings.items() if found})
        self.encoders.to(task.dtype)

    def forward(self, *tensors: Tensor) -> Tensor:
        values = self.prepare(dict(zip(self.names, tensors, strict=True)))
        data: Any = Attributes(values)
        out = (
            self.network(data) if isinstance(self.network, Stack) else self.network(**arguments_for(self.network, data))
        )
        out = out[:, None] if out.dim() == 1 else out
        if self.pools:
            out = pool(out, values["batch"], values["num_graphs"], self.pooling)
        return self.objective.predict(self.objective.in_units(out))

    def prepare(self, values: dict[str, Any]) -> dict[str, Any]:
        about, nodes = self.spec["about"], values["x"].size(0)
        directed = self.spec.get("directed", False)
        values["edge_index"], rows = clean_edges(values["edge_index"], nodes, directed, values.get("edge_weight"))
        for name in values:
            if name.startswith("edge_") and name != "edge_index":
                values[name] = values[name][rows]
        if about.get("degree_features"):
            values["x"] = degree_columns(values["edge_index"], nodes, self.dtype)
        if "descriptors" in values:
            values["descriptors"] = values["descriptors"].asinh()
        for name, encoder in self.encoders.items():
            values[name] = encoder(values[name])
        if about.get("rows_sum_to_one"):
            values["x"] = values["x"] / values["x"].sum(1, keepdim=True).clamp(min=1)
        for name in self.spec.get("node_inputs", []):
            values["x"] = torch.cat([values["x"], values[name].reshape(nodes, -1).to(self.dtype)], dim=1)

        by_graph = [values["graph_features"]] if "graph_features" in values else []
        if "descriptors" in values:
            by_graph += [values["descriptors"].clamp(-LIMIT, LIMIT), values["fingerprint"].log1p()]
        if by_graph:
            values["graph_features"] = torch.cat(by_graph, dim=1)
        if "batch" in values:
            values["num_graphs"] = by_graph[0].size(0) if by_graph else values["batch"].max().item() + 1
            torch._check(values["num_graphs"] >= 1)
        return values | {"num_nodes": nodes}
