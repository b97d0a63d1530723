"""Any PyG `Data`, list of them, or `Dataset`."""

import random
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from hoplight.data import Dataset
from hoplight.data.attributes import collect
from hoplight.data.cache import cache_folder, digest
from hoplight.data.split_files import SPLIT_NAMES
from hoplight.data.transforms import seeded
from hoplight.datasets.extras import as_arrays
from hoplight.datasets.npz import KNOWN, NpzDataModule
from hoplight.files import is_intact, replacing
from hoplight.messages import UserError
from hoplight.names import resolve
from hoplight.paths import safe_name

ARRAYS = ("x", "y", "edge_weight", "edge_attr", *(name for names in SPLIT_NAMES for name in names))


class PyGDataModule(NpzDataModule):
    """One `Data` is a node-level task; several are a graph-level one.

    Args:
        source: The object, or the import path of it or of a class or function that makes it.
        source_args: Arguments for that class or function.
    """

    def __init__(self, source: Any = None, source_args: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.source, self.source_args = source, source_args

    def files(self) -> list[Path]:
        return super().files() if self.path else []

    def read(self, *files: Path) -> Dataset:
        if files:
            return super().read(*files)
        return self.from_arrays(self._origin, to_arrays(self._graphs, self._origin, self.trained))

    def changes_on_access(self) -> bool:
        return self.source is not None and has_live_transform(self._graphs)

    def transforms(self) -> list[Any]:
        return [self._graphs.transform, *super().transforms()] if self.changes_on_access() else super().transforms()

    def read_again(self, items: Tensor) -> Dataset:
        graphs = [self._graphs[item] for item in items.tolist()] if self.spec["level"] == "graph" else self._graphs
        reader = self.for_model(self.spec, new=True)
        return reader.from_arrays(self._origin, to_arrays(graphs, self._origin, self.spec))

    @cached_property
    def _graphs(self) -> Any:
        if not isinstance(self.source, str):
            return self.source
        source = resolve(self.source, "data")
        if isinstance(source, Data) or not callable(source):
            return source
        try:
            return source(**self.source_args or {})
        except (TypeError, ValueError) as error:
            raise UserError(
                f"Cannot make {self.source}: {error}. Give arguments as --data.source_args '{{root: data}}'."
            ) from None

    @property
    def _origin(self) -> str:
        return self.source if isinstance(self.source, str) else "The PyG data"


def has_live_transform(source: Any) -> bool:
    """Whether a data set's `transform` must run at every access. One of PyG's that draws no random number need not."""
    transform: Any = None if isinstance(source, Data) else getattr(source, "transform", None)
    parts = getattr(transform, "transforms", [transform]) if transform else []
    if not all(type(part).__module__.startswith("torch_geometric.transforms.") for part in parts):
        return True
    if not parts:
        return False
    with seeded(0):
        before = _random_state()
        next(iter(source))
        return _random_state() != before


def _random_state() -> str:
    return digest([torch.get_rng_state(), np.random.get_state(legacy=False)["state"]["pos"], random.getstate()])


def to_arrays(source: Any, origin: str = "The PyG data", trained: Any = None) -> dict[str, np.ndarray]:
    graphs = [source] if isinstance(source, Data) else list(source) if hasattr(source, "__getitem__") else []
    if not graphs or not all(isinstance(graph, Data) and graph.edge_index is not None for graph in graphs):
        raise UserError(
            f"{origin} is not a PyG Data with an edge_index, or a list or Dataset of them. Give one of those."
        )
    for index, graph in enumerate(graphs):
        edges = graph.edge_index
        if not isinstance(edges, Tensor) or edges.dim() != 2 or len(edges) != 2:
            shape = list(np.shape(edges))
            raise UserError(
                f"{origin}: graph {index} has an edge_index of shape {shape}. Give a tensor of shape [2, edges]."
            )
        if edges.numel() and not 0 <= edges.min() <= edges.max() < graph.num_nodes:
            raise UserError(f"{origin}: graph {index} has an edge to a node that it does not have. Correct it.")
    one = trained["level"] != "graph" if trained else _labels_nodes(graphs)
    if one and len(graphs) > 1:  # `batch` keeps each of them on one side of the split.
        try:
            graphs = [Data.from_dict(Batch.from_data_list(graphs).to_dict())]
        except (KeyError, RuntimeError) as error:
            raise UserError(
                f"{origin}: the graphs do not agree on their attributes ({error}). Give each the same."
            ) from None
    sizes = torch.tensor([graph.num_nodes for graph in graphs])
    starts = sizes.cumsum(0) - sizes
    arrays = {
        "num_nodes": sizes.sum(),
        "edge_index": torch.cat([g.edge_index + s for g, s in zip(graphs, starts, strict=True)], 1),
    }
    for name in (name for name in ARRAYS if name in graphs[0] and (one or not re.search("idx|index", name))):
        try:
            values = [torch.as_tensor(graph[name]).to_dense() for graph in graphs]
            arrays[name] = torch.cat([value.reshape(1, -1) for value in values] if name == "y" and not one else values)
        except (KeyError, RuntimeError):
            raise UserError(f"{origin}: the graphs do not agree on the shape of {name}. Give each the same.") from None
    if not one:
        arrays["graph_sizes"] = sizes
    others = set(graphs[0].keys()) - {*arrays, "num_nodes", "ptr", *([] if one else ["batch"])}
    plain = {name: values.numpy(force=True) for name, values in arrays.items()}
    return plain | as_arrays(collect(graphs, others - KNOWN, origin))


def _labels_nodes(graphs: list[Data]) -> bool:
    """Whether `y` has a row for each node, or there is one graph and no `y`. A graph's own targets are one row."""
    if len(graphs) == 1 and graphs[0].y is None:
        return True
    rows = [np.shape(graph.y)[:1] for graph in graphs]
    return rows == [(graph.num_nodes,) for graph in graphs] and any(graph.num_nodes > 1 for graph in graphs)


def store(source: Any, trained: Any = None) -> Path:
    """Save an object as arrays, so that other ranks, workers and a resumed run can read it."""
    with seeded(0):  # A random transform then gives the same file each time.
        arrays = to_arrays(source, trained=trained)
    content = digest([*arrays, *map(torch.from_numpy, arrays.values())])[:24]
    name = getattr(source, "name", None)  # Most of PyG's data sets have one, and tables show it.
    path = cache_folder() / "pyg" / (f"{safe_name(name)}-{content}.npz" if isinstance(name, str) else f"{content}.npz")
    if not is_intact(path):
        with replacing(path) as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
    return path
