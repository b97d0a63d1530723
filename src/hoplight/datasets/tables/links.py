"""What only the graph can tell of its tables: which columns hold ids, and whether a first row is data."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from hoplight.datasets.tables import adjacency
from hoplight.datasets.tables.formats import suffix_of
from hoplight.datasets.tables.read import read_matrix, read_table
from hoplight.datasets.tables.table import Column, Table, is_number, names_in, plain, positions
from hoplight.messages import UserError

IDS = ("id", "node_id", "node", "vertex", "vertex_id")
SOURCES = [
    "source",
    "src",
    "from",
    "source_id",
    "src_id",
    "from_id",
    "from_node_id",
    "id_1",
    "node_1",
    "u",
    "head",
    "start",
]
DESTINATIONS = [
    "target",
    "dst",
    "to",
    "target_id",
    "dst_id",
    "to_id",
    "to_node_id",
    "id_2",
    "node_2",
    "v",
    "tail",
    "end",
    "destination",
    "dest",
]
GRAPHS = ("graph_id", "graph", "gid")
WEIGHTS = ("weight", "edge_weight")
SAMPLE = 2000  # rows


def match(cells: Any, ids: pa.Array) -> Tensor:
    """Where each cell is among the ids, or -1. pandas writes 1 as 1.0 if its column has a gap, so those match too."""
    found = positions(cells, ids)
    if len(unknown := (found < 0).nonzero()[:, 0]):
        found[unknown] = positions(whole_ids(cells.take(unknown.numpy())), whole_ids(ids))
    return found


def whole_ids(cells: Any) -> Any:
    """With 1.0 written as 1."""
    return pc.replace_substring_regex(cells, r"(^|\x00)(-?\d+)\.0+$", r"\1\2")


def endpoints(edges: Table, ids: pa.Array, options: dict[str, Any], graph: int | None) -> tuple[int, int]:
    """The columns that the options name, or else the two whose values are the nodes' ids."""
    given = [edges.find(options[option], option=option) for option in ("source", "destination")]
    other = {"", "id", "edgeid", "index", *map(plain, WEIGHTS + GRAPHS)} if len(edges.names) > 2 else set()
    taken = (*given, graph, edges.find(options["weight"], option="weight"))
    free = [column for column, name in enumerate(edges.names) if plain(name) not in other and column not in taken]
    step = max(1, len(edges) // (5 * SAMPLE))
    samples = {column: edges.columns[column][::step] for column in free}
    share = {column: float((match(cells, ids) >= 0).float().mean()) for column, cells in samples.items()}
    holding = [column for column in free if share[column] >= max(share.values()) / 2 and share[column]]

    named = [edges.find(None, names) for names in (SOURCES, DESTINATIONS)]
    found = [name if end is None and name in (holding or free) else end for end, name in zip(given, named, strict=True)]
    needed = found.count(None)
    candidates = [column for column in holding if column not in found]
    if len(candidates) > needed > 0:  # Ratings and types are small numbers too, but there are few of them.
        variety = {column: len(samples[column].unique()) for column in candidates}
        candidates = [column for column in candidates if variety[column] > max(variety.values()) / 5]
        whole = [column for column in candidates if share[column] == 1]
        candidates = whole if len(whole) >= needed else candidates
    if len(candidates) < needed:  # Then some ids are unknown, and that is said later.
        candidates = [column for column in free if column not in found]
    if len(candidates) < needed:
        raise UserError(
            f"{edges.path} needs a column for each end of an edge, but has {edges.listing()}. Check its separator."
        )
    if len(candidates) > needed > 0:
        raise UserError(
            f"{edges.path}: cannot tell which two of {edges.listing()} are the ends of an edge. "
            "Give --data.source and --data.destination."
        )
    source, destination = (candidates.pop(0) if end is None else end for end in found)
    return source, destination


def id_column(nodes: Table, given: Column | None, mentioned: pa.Array) -> int:
    """The column that holds most of the ids `mentioned` by edges. A usual name wins if it holds many."""
    named = nodes.find(given, IDS, "id")
    mentioned = whole_ids(mentioned).unique()

    def share(column: int) -> float:
        cells = nodes.columns[column]
        cells = whole_ids(cells) if len(cells) and cells[0].as_py().endswith(".0") else cells
        return len(cells.filter(pc.is_in(cells, mentioned)).unique()) / max(1, len(mentioned))

    if named is not None and (given is not None or share(named) >= 0.3):
        return named
    # An unnamed index 0, 1, 2, ... can hold a few more ids than the real column, by chance.
    return max(
        range(len(nodes.columns)),
        key=lambda column: (share(column) - (0 if nodes.names[column] else 0.05), column == named),
    )


def settle(nodes: Table, edge_file: Path, options: dict[str, Any]) -> tuple[Table, int, Table]:
    """The node table and the edge list with their headers settled, and the id column."""
    if suffix_of(edge_file) == ".mtx":
        return _with_matrix(nodes, edge_file, read_matrix(edge_file), None, options)
    named = [options[key] for key in ("source", "destination", "weight")]
    edges = read_table(edge_file, names_in(*named, SOURCES, DESTINATIONS, WEIGHTS, GRAPHS), "edges")
    if options["source"] is None and (square := adjacency.as_matrix(edges)):
        return _with_matrix(nodes, edge_file, *square, options)
    nodes_raw, edges_raw = (table if table.headless is None else table.headless for table in (nodes, edges))
    graph = edges.find(None, [str(options["graph_id"]), *GRAPHS])
    possible_ends = [column for column in range(min(8, len(edges.columns))) if column != graph]
    sample = pa.concat_arrays([edges_raw.columns[column][1:SAMPLE] for column in possible_ends])

    def is_node(row: list[str]) -> bool | None:
        column = id_column(nodes, None, sample)
        linked = any(pc.any(pc.equal(cells[1:], row[column])).as_py() for cells in edges_raw.columns[:8])
        return True if linked and not pc.any(pc.equal(nodes_raw.columns[column][1:], row[column])).as_py() else None

    nodes = nodes.settle_header(options["node_header"], is_node)
    ids = nodes.columns[id_column(nodes, options["id"], sample)]

    def is_edge(row: list[str]) -> bool | None:
        hits = int((match(pa.array(row, ids.type), ids) >= 0).sum())
        if row[0] == "" or (hits < 2 and edges.header is not None):
            return False
        return True if hits else None if all(map(is_number, row[:2])) else False

    edges = edges.settle_header(options["edge_header"], is_edge)
    sample = pa.concat_arrays([edges.columns[column][:SAMPLE] for column in possible_ends])
    return nodes, id_column(nodes, options["id"], sample), edges


def _with_matrix(
    nodes: Table, path: Path, matrix: Any, labels: Any, options: dict[str, Any]
) -> tuple[Table, int, Table]:
    def is_node(row: list[str]) -> bool:
        return len(nodes if nodes.headless is None else nodes.headless) == matrix.shape[0]

    nodes = nodes.settle_header(options["node_header"], is_node if labels is None else lambda row: None)
    column = (nodes.find(options["id"], IDS, "id") or 0) if labels is None else id_column(nodes, options["id"], labels)
    return nodes, column, adjacency.edge_list(path, matrix, labels, nodes.columns[column])


def refuse_repeats(table: Table, column: int, keys: pa.Array) -> None:
    table.refuse(pc.equal(table.columns[column], ""), column, "is no id. Give the row one.")
    if len(keys.unique()) < len(keys):
        table.refuse(
            np.asarray(pc.index_in(keys, keys)) != np.arange(len(keys)), column, "is there twice. Keep one row."
        )
