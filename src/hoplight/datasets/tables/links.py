"""What only the graph can tell of its tables: which columns hold ids, and whether a first row is data."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hoplight.datasets.tables.table import Column, Table, plain
from hoplight.messages import UserError

IDS = ("id", "node_id", "node", "vertex", "vertex_id")
SOURCES = ("source", "src", "from", "source_id", "from_id", "from_node_id", "id_1", "node_1", "u", "head", "start")
DESTINATIONS = (
    "target",
    "dst",
    "to",
    "target_id",
    "to_id",
    "to_node_id",
    "id_2",
    "node_2",
    "v",
    "tail",
    "end",
    "destination",
    "dest",
)
GRAPHS = ("graph_id", "graph", "gid")
WEIGHTS = ("weight", "edge_weight")
SAMPLE = 2000  # rows


def endpoints(
    edges: Table, source: Column | None, destination: Column | None, graph: int | None = None
) -> tuple[int, int]:
    """The named columns, else the first two that are not an index, a weight or a graph id."""
    found = [edges.find(source, SOURCES, "source"), edges.find(destination, DESTINATIONS, "destination")]
    other = {"", "id", "edgeid", "index", *map(plain, WEIGHTS + GRAPHS)} if len(edges.names) > 2 else set()
    free = [i for i, name in enumerate(edges.names) if plain(name) not in other and i not in (*found, graph)]
    first, second = (free.pop(0) if index is None and free else index for index in found)
    if first is None or second is None:
        raise UserError(
            f"{edges.path} needs a column for each end of an edge, but has {edges.listing()}. Check its separator."
        )
    return first, second


def id_column(nodes: Table, given: Column | None, mentioned: pa.Array) -> int:
    """The column that holds most of the ids `mentioned` by edges. A usual name wins if it holds half."""
    named = nodes.find(given, IDS, "id")
    mentioned = mentioned.unique()

    def share(column: int) -> float:
        return len(nodes.columns[column].filter(pc.is_in(nodes.columns[column], mentioned)).unique()) / max(
            1, len(mentioned)
        )

    if named is not None and (given is not None or share(named) >= 0.5):
        return named
    # An unnamed index 0, 1, 2, ... can hold a few more ids than the real column, by chance.
    return max(
        range(len(nodes.columns)),
        key=lambda column: share(column) - 0.05 * (not nodes.names[column]) + 1e-9 * (column == named),
    )


def settle(nodes: Table, edges: Table, options: dict) -> tuple[Table, int, Table]:
    """Both tables with their headers settled, and the id column."""
    nodes_raw, edges_raw = (table if table.headless is None else table.headless for table in (nodes, edges))
    sample = pa.concat_arrays([column[1:SAMPLE] for column in edges_raw.columns[:4]])

    def is_node(row: list[str]) -> bool | None:
        column = id_column(nodes, None, sample)
        linked = any(pc.any(pc.equal(cells[1:], row[column])).as_py() for cells in edges_raw.columns[:4])
        return True if linked and not pc.any(pc.equal(nodes_raw.columns[column][1:], row[column])).as_py() else None

    nodes = nodes.settle_header(options["node_header"], is_node)
    ids = nodes.columns[id_column(nodes, options["id"], sample)]

    def is_edge(row: list[str]) -> bool | None:
        hits = np.asarray(pc.is_in(pa.array(row, ids.type), ids.filter(pc.is_in(ids, pa.array(row, ids.type))))).sum()
        if row[0] == "" or (hits < 2 and edges.header is not None):
            return False
        return True if hits else None if all(map(str.isdigit, row[:2])) else False

    edges = edges.settle_header(options["edge_header"], is_edge)
    if edges.header is None and len(edges.columns) > 2 and options["source"] is None:
        counter = edges.columns[0][:SAMPLE].to_pylist() == [str(row) for row in range(min(SAMPLE, len(edges)))]
        if counter and pc.all(pc.is_in(edges.columns[2], ids)).as_py():
            raise UserError(
                f"{edges.path}: column 0 could be row numbers or sources. Give --data.source and --data.destination."
            )
    ends = endpoints(edges, options["source"], options["destination"])
    return (
        nodes,
        id_column(nodes, options["id"], pa.concat_arrays([edges.columns[end][:SAMPLE] for end in ends])),
        edges,
    )


def refuse_repeats(table: Table, column: int, keys: pa.Array) -> None:
    table.refuse(pc.equal(table.columns[column], ""), column, "is no id. Give the row one.")
    if len(keys.unique()) < len(keys):
        table.refuse(
            np.asarray(pc.index_in(keys, keys)) != np.arange(len(keys)), column, "is there twice. Keep one row."
        )
