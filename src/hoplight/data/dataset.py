"""What every source is parsed into, and the one place where graphs are checked and cleaned."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from hoplight.data.attributes import Attribute
from hoplight.data.cache import digest
from hoplight.data.columns import Columns
from hoplight.data.encoded import count_targets
from hoplight.engine.graph import Graph
from hoplight.engine.ops.sparse import Sparsity, offsets
from hoplight.messages import UserError

Kind = Literal["classes", "labels", "values", "links"]
Level = Literal["node", "graph", "pair"]
NARROW = 256  # Targets whose mean is this many times their spread lose too much of it in float32.
MAX_DEGREE = 32  # degree features tell degrees apart up to here


@dataclass
class Dataset:
    """One graph whose items are its nodes or some `pairs` of them. With `graph_ptr`, many graphs that are the items."""

    ptr: Tensor
    col: Tensor
    entries: dict[str, Tensor]  # as in `Graph`
    directed: bool
    nodes: Columns
    y: Tensor  # classes: [items], -1 if unknown; labels and values: [items, targets], NaN if unknown
    kind: Kind
    classes: list[str]  # the classes' names, or the targets'
    edges: Columns | None = None  # a row for each entry
    graph_ptr: Tensor | None = None  # graph g has the nodes graph_ptr[g]:graph_ptr[g + 1]
    pairs: Tensor | None = None  # [2, items]
    sides: Tensor | None = None  # In a bipartite graph, 0 for each source and 1 for each destination.
    listed_edges: Tensor | None = None  # [2, rows]: the edges as a file lists them, if it gives them a split
    listed_stages: Tensor | None = None  # that split, coded as in `splits`
    splits: Tensor | None = None  # [given splits, items]: 0 train, 1 val, 2 test, -1 unused
    groups: Tensor | None = None  # items of one group stay on one side of a split
    copies: Tensor | None = None  # So do items with the same number here, which are one thing measured twice.
    graphs: Columns | None = None  # a row for each graph, for the model's head
    metric: str | None = None  # the score usually reported on this data
    ids: Tensor | None = None  # the user's ids as JSON bytes: a million strings unpickle slowly
    smiles: Tensor | None = None  # Likewise each graph's SMILES, if the graphs are molecules.
    order: Tensor | None = None  # the items in the order of the user's file
    unreadable: dict[int, str] = field(default_factory=dict)  # items kept only to hold their place, and why
    notes: list[str] = field(default_factory=list)
    about: dict[str, Any] = field(default_factory=dict)  # what the reader wants kept in the result and checkpoint
    attributes: dict[str, Attribute] = field(default_factory=dict)  # whatever else a PyG source has
    hashes: dict[str, str] = field(default_factory=dict)  # of the content

    @property
    def level(self) -> Level:
        """What the items are."""
        if self.pairs is not None:
            return "pair"
        return "node" if self.graph_ptr is None else "graph"

    @property
    def num_nodes(self) -> int:
        return len(self.ptr) - 1

    def graph(self) -> Graph:
        return Graph(Sparsity(self.ptr, self.col, len(self.ptr) - 1), dict(self.entries), symmetric=not self.directed)

    def known(self) -> Tensor:
        """How many targets each item has."""
        return count_targets(self.y)

    def item_ids(self) -> list[str]:
        return [str(i) for i in range(len(self.y))] if self.ids is None else json.loads(self.ids.numpy().tobytes())

    def node_ids(self) -> list[str]:
        """Of one graph."""
        return [str(node) for node in range(self.num_nodes)] if self.ids is None else self.item_ids()

    def nodes_hash(self) -> str:
        return digest([self.num_nodes, self.ids])[:12]

    def molecules(self) -> list[str]:
        """Each graph's SMILES, or "" if it is unreadable."""
        return [] if self.smiles is None else json.loads(self.smiles.numpy().tobytes())


def as_bytes(texts: list[str]) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(texts).encode()), dtype=torch.uint8)


def assemble(
    origin: object,
    edge_index: Tensor,
    nodes: Columns | int,
    y: Tensor,
    classes: list[str],
    *,
    kind: Kind = "classes",
    graph_sizes: Tensor | None = None,
    edge_weight: Tensor | None = None,
    edges: Columns | None = None,
    directed: bool = False,
    ids: list[str] | None = None,
    **rest: Any,
) -> Dataset:
    """Check a graph, mirror its edges unless `directed`, and merge repeats. `origin` is named in errors.

    `nodes` is the features, or the number of nodes if there are none. With `graph_sizes`, the nodes are
    numbered one graph after another and `y` describes graphs. `rest` are fields of `Dataset`.
    """
    num_nodes = nodes if isinstance(nodes, int) else len(nodes.numbers)
    edge_index, notes = edge_index.long(), list(rest.pop("notes", []))
    _check_edges(origin, edge_index, num_nodes, graph_sizes, edge_weight, edges)
    y = _check_targets(origin, y, classes, kind, num_nodes if graph_sizes is None else len(graph_sizes))
    for what, columns in ("node", nodes), ("edge", edges):
        if isinstance(columns, Columns):
            bad = columns.numbers.isinf() if columns.scale else ~columns.numbers.isfinite()
            refuse(bad.any(1), f"{origin}: {what} {{}} has a feature that is not finite. Correct it.")

    merged, kept = merge_edges(edge_index, num_nodes, directed, edge_weight, edges is not None, notes)
    graph = Graph.from_edges(merged, num_nodes, None if edge_weight is None else edge_weight.float()[kept], kept)
    if kept is not None:
        rows = graph.entries.pop("edge_attr")  # the file row behind each entry
        edges = edges.take(rows) if edges is not None and edge_index.numel() else None
    if isinstance(nodes, int) or not (nodes.names or nodes.categories):
        notes.append("The nodes have no features, so their degrees are used.")
        rest["about"] = {**rest.get("about", {}), "degree_features": True}
        nodes = degree_features(merged[1].bincount(minlength=num_nodes))
    if graph_sizes is not None:
        rest["graph_ptr"] = offsets(graph_sizes)
        if (empty := int((graph_sizes == 0).sum()) - len(rest.get("unreadable", ()))) > 0:
            notes.append(f"{empty:,} graphs have no nodes. They are kept, and pool to zeros.")
    elif "sides" not in rest:
        rest["sides"] = _sides(edge_index, num_nodes)
    if ids is not None:
        rest["ids"] = as_bytes(ids)
    sparsity = graph.sparsity
    return Dataset(
        sparsity.ptr, sparsity.col, graph.entries, directed, nodes, y, kind, classes, edges, notes=notes, **rest
    )


def _sides(edge_index: Tensor, num_nodes: int) -> Tensor | None:
    """If no node is both a source and a destination. A node without edges is on neither side, and gets 2."""
    is_source, is_destination = (ends.bincount(minlength=num_nodes) > 0 for ends in edge_index)
    if (is_source & is_destination).any():
        return None
    return torch.full([num_nodes], 2, dtype=torch.int8).masked_fill_(is_source, 0).masked_fill_(is_destination, 1)


def refuse(bad: Tensor, message: str, first: int = 0) -> None:
    """Raise if anything is bad, with the first position (counted from `first`) in place of the last {}."""
    if bad.any():
        raise UserError(str(int(bad.nonzero()[0, 0]) + first).join(message.rsplit("{}", 1)))


def _check_edges(
    origin: object,
    edge_index: Tensor,
    num_nodes: int,
    sizes: Tensor | None,
    weight: Tensor | None,
    edges: Columns | None,
) -> None:
    if num_nodes == 0:
        raise UserError(f"{origin} holds no nodes. Check that it is the right file.")
    if edge_index.dim() != 2 or len(edge_index) != 2:
        raise UserError(f"{origin}: the edges have shape {list(edge_index.shape)}. They must be pairs of nodes.")
    outside = ((edge_index < 0) | (edge_index >= num_nodes)).any(0)
    refuse(
        outside, f"{origin}: edge row {{}} names a node outside the {num_nodes:,} that exist. Correct or remove it.", 1
    )
    if sizes is not None:
        if (sizes < 0).any() or int(sizes.sum()) != num_nodes:
            raise UserError(f"{origin}: the graphs' sizes do not add up to the {num_nodes:,} nodes. Get a whole copy.")
        source, target = torch.repeat_interleave(sizes)[edge_index]
        refuse(source != target, f"{origin}: edge row {{}} joins two different graphs. Correct or remove it.", 1)
    for values in weight, None if edges is None else edges.numbers:
        if values is not None and len(values) != edge_index.size(1):
            raise UserError(
                f"{origin}: {edge_index.size(1):,} edges, but values for {len(values):,}. Get a whole copy."
            )
    if weight is not None:
        bad = ~(weight.float().isfinite() & (weight >= 0))
        refuse(bad, f"{origin}: edge row {{}} has a negative, infinite or missing weight. Correct or remove it.", 1)


def _check_targets(origin: object, y: Tensor, classes: list[str], kind: Kind, items: int) -> Tensor:
    shape = (items,) if kind == "classes" else (items, len(classes))
    if len(y) != items or y.numel() != np.prod(shape):
        raise UserError(f"{origin}: the labels have shape {list(y.shape)}, not {list(shape)}. Give one row an item.")
    y = y.reshape(shape)  # [N, 1] against [N] would broadcast
    if kind == "classes":
        refuse(
            (y >= len(classes)) | (y != y.long()),
            f"{origin}: item {{}} has none of the {len(classes)} classes. Correct it.",
        )
        return y.long().clamp(min=-1)
    bad = y.float().isinf() if kind == "values" else ~(y.isnan() | (y == 0) | (y == 1))
    refuse(
        bad.any(1),
        f"{origin}: item {{}} has a target that is {'infinite' if kind == 'values' else 'not 0 or 1'}. Correct it.",
    )
    exact = y.double()
    centre = exact.nanmean(0)
    is_narrow = centre.abs() > NARROW * (exact - centre).square().nanmean(0).sqrt()
    return exact if kind == "values" and is_narrow.any() else y.float()


def merge_edges(
    edge_index: Tensor, num_nodes: int, directed: bool, weight: Tensor | None, track: bool, notes: list[str]
) -> tuple[Tensor, Any]:
    """Distinct edges and, if they carry values, the row kept for each: the heaviest, else the first."""
    source, target = edge_index.numpy()
    key = target * num_nodes + source
    listed = _first(np.sort(key)).sum()
    if not directed:
        key = np.minimum(key, source * num_nodes + target)
    kept = None
    if weight is None and not track:
        key.sort()
    else:
        kept = np.lexsort([key] if weight is None else [-weight.numpy(), key])
        key = key[kept]
    first = _first(key)
    merged = torch.from_numpy(np.stack(np.divmod(key[first], num_nodes)[::-1]))
    rows = None if kept is None else torch.from_numpy(kept[first])
    if not directed:
        mirror = merged[0] != merged[1]
        merged = torch.cat([merged, merged[:, mirror].flip(0)], dim=1)
        rows = None if rows is None else torch.cat([rows, rows[mirror]])
    if repeats := len(source) - listed:
        notes.append(f"Merged {repeats:,} repeated edges{'' if weight is None else ', keeping the largest weight'}.")
    if mirrored := merged.size(1) - listed:
        notes.append(f"Symmetrised: added {mirrored:,} reverse edges to the {len(source):,} listed.")
    return merged, rows


def with_missing_reverses(edge_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """The edges as they are, then the reverse of each that has none; and the row that each came from."""
    source, target = edge_index
    one_way = (~torch.isin(target * num_nodes + source, source * num_nodes + target)).nonzero()[:, 0]
    rows = torch.cat([torch.arange(len(source), device=source.device), one_way])
    return torch.cat([edge_index, edge_index[:, one_way].flip(0)], dim=1), rows


def _first(ordered: np.ndarray) -> np.ndarray:
    return np.diff(ordered, prepend=-1) != 0


def degree_features(degree: Tensor) -> Columns:
    values = [*map(str, range(MAX_DEGREE)), f"{MAX_DEGREE}+"]
    codes = degree.clamp(max=MAX_DEGREE)[:, None]
    return Columns(degree.log1p()[:, None], ["log degree"], codes, {"degree": values}, scale=True, closed=True)
