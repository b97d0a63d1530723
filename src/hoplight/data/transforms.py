"""Applies users' transforms. Each sees one graph at a time, as in PyG."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import Compose

from hoplight.data.attributes import Attribute, collect
from hoplight.data.cache import cached, digest
from hoplight.data.encoded import Encoded
from hoplight.data.graph_loader import single_graphs
from hoplight.engine.batch import EDGES, GraphData
from hoplight.engine.graph import Graph
from hoplight.engine.ops.sparse import offsets
from hoplight.fingerprints import fingerprint
from hoplight.messages import UserError
from hoplight.names import resolve

Transform = Callable[[Data], Data]
Changes = dict[str, Any]  # What a transform made of the graphs, as plain values that the cache can hold.


def build_transform(named: Any, option: str) -> Transform:
    """From an import path, a `class_path` with `init_args`, or a list of those."""
    if isinstance(named, list):
        return Compose([build_transform(part, option) for part in named])
    if isinstance(named, str):
        named = {"class_path": named}
    if not isinstance(named, dict) or "class_path" not in named or named.keys() - {"class_path", "init_args"}:
        raise UserError(f"{option} cannot be {named!r}. Give an import path, or class_path and init_args, or a list.")
    path, arguments = str(named["class_path"]), named.get("init_args") or {}
    found = resolve(path if "." in path else f"torch_geometric.transforms.{path}", "transform")
    # A checkpoint names its transform, so no class is built unless its objects can be called.
    if not callable(found) or isinstance(found, type) and "__call__" not in dir(found):
        raise UserError(f"{option} {path} is no transform. Give a function or class that takes and returns a Data.")
    if not isinstance(found, type):
        return (lambda data: found(data, **arguments)) if arguments else found
    try:
        return found(**arguments)
    except (TypeError, ValueError, AssertionError) as error:
        raise UserError(f"Cannot build {path}: {error}. Set its arguments as {option}.NAME VALUE.") from None


def transformed(data: Encoded, transform: Transform, items: Tensor, option: str) -> Encoded:
    """The one graph, or just these graphs, after the transform."""
    return _apply_changes(data, _run(data, transform, items, option), items)


def pre_transformed(data: Encoded, named: Any, data_key: str | None, encoding: Any) -> Encoded:
    """All the data after `--data.pre_transform`, cached under the data, the options and the transform's code."""
    option, items = "--data.pre_transform", torch.arange(len(data.y))
    transform = build_transform(named, option)

    def run() -> Changes:
        with seeded(0):
            changes = _run(data, transform, items, option)
        if "y" in changes["attributes"]:
            raise UserError(f"{option} changed y, on which the task and the split depend. Change it in the source.")
        return changes | {"encoding": digest([encoding]) if changes["read_features"] else None}

    if data_key is None:
        return _apply_changes(data, run(), items)
    key = digest([data_key, named, fingerprint(transform, transformed), metadata.version("torch-geometric")])
    changes = cached("transformed", key, run)
    # Each fold encodes features by its own training items. Folds share a result unless it was made from features.
    if changes["encoding"] not in (None, digest([encoding])):
        changes = cached("transformed", digest([key, encoding]), run)
    return _apply_changes(data, changes, items)


@contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    """Random numbers that every rank shares, and that leave the run's own as they were."""
    states = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng([]):
            seed_cpu(*numbers)
            yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


def seed_cpu(*numbers: int) -> int:
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    return seed


def _run(data: Encoded, transform: Transform, items: Tensor, option: str) -> Changes:
    before = list(single_graphs(data, items))
    after = [_call(transform, graph, option) for graph in before]
    read_features = any(graph.was_read("x") or graph.was_read("edge_attr") for graph in before)
    names = set(after[0].keys()) - {"num_nodes"}
    unchanged: set[str] = set()
    if data.graph_ptr is None or len(items) == len(data.y):  # Then the old values still have the right rows.
        unchanged = {name for name in names if _same(name, before, after)}
        if (
            not {*EDGES} & (names | {*before[0].keys()}) <= unchanged
            or "x" not in unchanged
            and _resized(before, after)
        ):
            unchanged -= {*EDGES}
            read_features |= "edge_attr" in names
    sizes = torch.tensor([len(graph.x) if "x" not in unchanged else graph.num_nodes for graph in after])
    if data.graph_ptr is None and sizes[0] != len(data.x):
        raise UserError(f"{option} changed the number of nodes, which the labels and the split rely on. Keep them all.")
    attributes = collect(after, names - unchanged, option)
    return {
        "attributes": {name: attribute.plain() for name, attribute in attributes.items()},
        "unchanged": sorted(unchanged),
        "sizes": sizes,
        "read_features": read_features,
    }


def _call(transform: Transform, graph: GraphData, option: str) -> Data:
    try:
        out = transform(graph)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{option} fails: {error!r}. HOPLIGHT_DEBUG=1 shows where.") from error
    if not isinstance(out, Data) or not {"x", "edge_index"} <= set(out.keys()):
        raise UserError(f"{option} must return a Data with x and edge_index. End it with `return data`.")
    if "y" not in out:
        out.y = graph.original("y")
    return out


def _same(name: str, before: Sequence[GraphData], after: Sequence[Data]) -> bool:
    def same(old: GraphData, new: Data) -> bool:
        if isinstance(new, GraphData) and not new.edited(name):
            return True
        value, original = new[name], old.original(name)
        tensors = isinstance(value, Tensor) and isinstance(original, Tensor)
        if not tensors or (value.shape, value.dtype) != (original.shape, original.dtype):
            return False
        return torch.allclose(value, original, rtol=0, atol=0, equal_nan=True)

    return all(map(same, before, after))


def _resized(before: Sequence[GraphData], after: Sequence[Data]) -> bool:
    return any(old.original("num_nodes") != len(new.x) for old, new in zip(before, after, strict=True))


def _apply_changes(data: Encoded, changes: Changes, items: Tensor) -> Encoded:
    unchanged, sizes = changes["unchanged"], changes["sizes"]
    attributes = {name: Attribute(**plain) for name, plain in changes["attributes"].items()}
    x = data.x if "x" in unchanged else attributes.pop("x").values.reshape(int(sizes.sum()), -1).float()
    y = data.y if "y" in unchanged else attributes.pop("y").values
    graph = data.graph
    if "edge_index" not in unchanged:
        edges = {name: attributes[name].of_batch(torch.arange(len(sizes))) for name in EDGES if name in attributes}
        graph = Graph.from_edges(edges.pop("edge_index"), len(x), **edges)
    attributes |= {name: attribute for name, attribute in data.attributes.items() if name in unchanged}
    if data.graph_ptr is None:
        return Encoded(x, graph, y, None, attributes, data.item_ids)
    return Encoded(x, graph, y, offsets(sizes), attributes, data.item_ids[items])
