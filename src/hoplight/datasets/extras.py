"""A source's other arrays, such as `pos` and `edge_type`, as the attributes that a model is given.

In an .npz file, an array with a row for each node, edge or graph needs nothing more. Any other comes with its
layout, as `NAME.sizes`, `NAME.axis` and `NAME.increments`, or is text as `NAME.json`.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hoplight.data.attributes import Attribute
from hoplight.data.dataset import with_missing_reverses
from hoplight.engine.ops.sparse import offsets

LAYOUT = (".sizes", ".axis", ".increments")


def as_arrays(attributes: dict[str, Attribute]) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for name, attribute in attributes.items():
        if isinstance(attribute.values, list):
            arrays[f"{name}.json"] = np.frombuffer(bytearray(json.dumps(attribute.values).encode()), np.uint8)
            continue
        arrays |= {name: attribute.values, f"{name}.sizes": attribute.sizes, f"{name}.axis": attribute.axis}
        if attribute.increments is not None:
            arrays[f"{name}.increments"] = attribute.increments
    return {name: np.asarray(values) for name, values in arrays.items()}


def extra_attributes(
    arrays: Mapping[str, np.ndarray], edge_index: Tensor, node_counts: Tensor, directed: bool
) -> dict[str, Attribute]:
    graph_of_node, ones = torch.repeat_interleave(node_counts), torch.ones_like(node_counts)
    edge_counts = graph_of_node[edge_index[0]].bincount(minlength=len(node_counts))
    attributes, of_edges = {}, {}
    for name, array in arrays.items():
        if name.endswith(".json"):
            attributes[name.removesuffix(".json")] = Attribute(json.loads(array.tobytes()), ones)
        elif not name.endswith(LAYOUT) and array.dtype.kind in "biuf" and array.ndim:
            values = torch.tensor(array)
            layout = {end[1:]: torch.tensor(arrays[name + end]) for end in LAYOUT if name + end in arrays}
            usual = (edge_counts, node_counts, ones) if "edge" in name else (node_counts, edge_counts, ones)
            fitting = [
                sizes for sizes in [layout.get("sizes"), *usual] if sizes is not None and sizes.sum() == len(values)
            ]
            if fitting:
                found = Attribute(values, fitting[0], int(layout.get("axis", 0)), layout.get("increments"))
                of_nodes = found.has_rows(node_counts) and "edge" not in name
                if found.has_rows(edge_counts) and found.axis == 0 and not of_nodes:
                    of_edges[name] = values
                else:
                    attributes[name] = found
    if of_edges.keys() - {"edge_weight"}:
        attributes |= _listed_edges(edge_index, of_edges, graph_of_node, node_counts, directed)
    return attributes


def _listed_edges(
    edge_index: Tensor, values: dict[str, Tensor], graph_of_node: Tensor, node_counts: Tensor, directed: bool
) -> dict[str, Attribute]:
    """The edges as the source lists them, with any missing reverse. Merging them would lose some of their values."""
    rows = torch.arange(edge_index.size(1))
    if not directed:
        edge_index, rows = with_missing_reverses(edge_index, len(graph_of_node))
    graph, order = graph_of_node[edge_index[0]].sort(stable=True)
    sizes = graph.bincount(minlength=len(node_counts))
    within_graph = edge_index[:, order] - offsets(node_counts)[graph]
    if "edge_attr" in values:
        values = values | {"edge_attr": values["edge_attr"].reshape(len(values["edge_attr"]), -1)}
    attributes = {name: Attribute(column[rows[order]], sizes) for name, column in values.items()}
    return attributes | {"edge_index": Attribute(within_graph.T.contiguous(), sizes, -1, node_counts)}
