"""From a user's tables to a `Dataset`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from hoplight.data import Columns, Dataset, assemble
from hoplight.data.encoded import count_targets
from hoplight.datasets.tables import edges as edge_lists
from hoplight.datasets.tables import leaks, links, roles
from hoplight.datasets.tables.features import features, trained_features
from hoplight.datasets.tables.read import read_table
from hoplight.datasets.tables.table import Table, listed, names_in, positions, sorted_order
from hoplight.messages import UserError


def read_graph(files: tuple[Path, ...], options: dict[str, Any], trained: Any) -> Dataset:
    """`files` are the edge list, the node table and any table of graphs. `options` are `TableDataModule`'s."""
    named = [options[key] for key in ("target", "id", "graph_id", "split", "group", "features")]
    named += [trained["about"].get("target"), trained["nodes"]["numbers"]] if trained else []
    usual = names_in(*named, links.IDS, links.GRAPHS, roles.TARGETS, roles.SPLITS)
    nodes, *graphs = (
        read_table(path, usual, role, options["missing"])
        for path, role in zip(files[1:], ("nodes", "graphs"), strict=False)
    )
    nodes, id_column, edges = links.settle(nodes, files[0], options)

    graph_level = bool(graphs) or bool(trained and trained["level"] == "graph")
    graph_column = nodes.find(options["graph_id"], links.GRAPHS if graph_level else (), "graph_id")
    if graph_level != (graph_column is not None):
        raise UserError(f"Graph-level work needs both --data.graphs and a column of {nodes.path} as --data.graph_id.")
    edge_graph = edges.find(None, [str(options["graph_id"]), *links.GRAPHS]) if graph_level else None
    ends = links.endpoints(edges, nodes.columns[id_column], options, edge_graph)
    if not graph_level:
        sides = bool(options["bipartite"]) if trained else options["bipartite"]
        nodes, edges = edge_lists.separate_sides(nodes, id_column, edges, ends, sides)
        if options["unknown_ids"] == "add":
            nodes = edge_lists.with_nodes(nodes, id_column, pa.concat_arrays([edges.columns[end] for end in ends]))

    # Where the edge list names graphs too, each graph may number its nodes afresh.
    keys = _keys(nodes, id_column, None if edge_graph is None else graph_column)
    links.refuse_repeats(nodes, id_column, keys)
    order = sorted_order(keys)
    if graph_column is None:
        labels, used = _labels(nodes, id_column, options, trained)
        columns, unreadable = _features(nodes, used, labels, np.arange(len(nodes)), options, trained)
        labels = roles.reorder(labels | {"unreadable": unreadable}, order)
    else:
        labels, columns, graph = _by_graph(nodes, graphs, {id_column, graph_column}, graph_column, options, trained)
        order = order[graph[order].argsort(stable=True)]

    ids = keys.take(order.numpy())
    edge_index = links.match(pa.chunked_array([_keys(edges, end, edge_graph) for end in ends]), ids).view(2, -1)
    weight = edge_lists.read_weights(edges, (*ends, edge_graph), options["weight"])
    known = edge_lists.known_edges(edges, ends, edge_index, nodes, ids, options["unknown_ids"] == "drop")
    edge_index, weight = edge_index[:, known], None if weight is None else weight[known]
    if not (graph_level or trained or options["allow_isolated"]):
        edge_lists.refuse_isolation(edges, edge_index, count_targets(labels["y"]) > 0)
    notes = [note for table in (edges, nodes, *graphs) for note in table.notes]
    directed = options["directed"]
    return assemble(
        edges.path, edge_index, columns.take(order), edge_weight=weight, directed=directed, notes=notes, **labels
    )


def _by_graph(
    nodes: Table, graphs: list[Table], taken: set[int], graph_column: int, options: dict[str, Any], trained: Any
) -> tuple[dict[str, Any], Columns, Tensor]:
    """The graphs' labels, the nodes' features, and each node's graph."""
    items, item_column = _graph_table(graphs, nodes, graph_column)
    item_order = sorted_order(items.columns[item_column])
    graph = positions(nodes.columns[graph_column], items.columns[item_column].take(item_order.numpy()))
    nodes.refuse(graph < 0, graph_column, f"is not in {items.path}. Add it there; its label may be empty.")
    labels, used = _labels(items, item_column, options, trained)
    if unused := [name for column, name in enumerate(items.names) if name and column not in used]:
        items.notes.append(f"Graph columns left out: {listed(unused)}. Repeat one in the node table to use it.")
    if not (trained or options["split"] or "splits" in labels) and roles.split_columns(nodes, None):
        raise UserError(
            f"{nodes.path} holds a split, but whole graphs are split. "
            f"Move it to {items.path}, or give --data.split random."
        )
    by_node = {key: value[item_order[graph]] if key in ("y", "splits") else value for key, value in labels.items()}
    shuffled = np.random.default_rng(0).permutation(len(nodes))  # One node stands for its graph.
    one_each = shuffled[np.unique(graph.numpy()[shuffled], return_index=True)[1]]
    columns, unreadable = _features(nodes, taken, by_node, one_each, options, trained)
    labels = roles.reorder(labels, item_order)
    labels["unreadable"] = {int(graph[row]): reason for row, reason in unreadable.items()}
    return labels | {"graph_sizes": graph.bincount(minlength=len(items))}, columns, graph


def _graph_table(given: list[Table], nodes: Table, graph_column: int) -> tuple[Table, int]:
    """The table of graphs and its id column. New data may have none: its graphs are those of the node table."""
    mentioned = nodes.columns[graph_column].unique()
    if not given:
        return replace(nodes, columns=[mentioned], header=["graph"]), 0
    known = set(mentioned.to_pylist())
    graphs = given[0].settle_header(None, lambda row: True if row[0] in known else None)
    named = graphs.find(None, [nodes.names[graph_column], *links.GRAPHS] if graphs.header else ())
    column = links.id_column(graphs, None, mentioned) if named is None else named
    links.refuse_repeats(graphs, column, graphs.columns[column])
    return graphs, column


def _keys(table: Table, column: int, graph: int | None) -> pa.Array:
    cells = table.columns[column]
    return (
        cells
        if graph is None
        else pc.binary_join_element_wise(table.columns[graph], cells, pa.scalar("\0", cells.type))
    )


def _labels(items: Table, id_column: int, options: dict[str, Any], trained: Any) -> tuple[dict[str, Any], set[int]]:
    """What `assemble` needs to know of each item, and the columns that it came from."""
    random = options["split"] == "random" and "random" not in items.names
    settled = bool(trained or options["features"])
    split = roles.split_columns(items, None if random else options["split"], options["ignore"], settled)
    group = items.find(options["group"], option="group")
    used = {column for column in (id_column, group, *split) if column is not None}
    targets = roles.target_columns(items, options["target"], used, trained)
    if not trained:
        roles.refuse_totals(items, id_column, targets)
    labels = roles.targets(items, targets, options["task"], trained, options["missing"])
    labels |= roles.splits(items, [] if random else split, group)
    about = {"target": [items.names[column] for column in targets]}
    return {**labels, "ids": items.columns[id_column], "about": about}, used | set(targets)


def _features(
    nodes: Table, taken: set[int], labels: dict[str, Any], rows: np.ndarray, options: dict[str, Any], trained: Any
) -> tuple[Columns, dict[int, str]]:
    """Leaks are looked for in `rows`."""
    if trained:
        none: dict[str, Any] = {"numbers": [], "categories": {}}
        return trained_features(nodes, none if trained["about"].get("degree_features") else trained["nodes"])
    asked, ignore, categorical = (nodes.find_all(options[key], key) for key in ("features", "ignore", "categorical"))
    if leaked := taken & set(asked):
        raise UserError(
            f"{nodes.names[leaked.pop()]!r} is the target, id, split or group. Take it out of --data.features."
        )
    every = [column for column, name in enumerate(nodes.names) if name] if options["features"] is None else asked
    free = [column for column in every if column not in taken and column not in ignore]
    columns = features(nodes, free, categorical, bool(asked))
    if asked:
        return columns, {}
    used = {*columns.names, *columns.categories}
    names = [*labels["about"]["target"], *roles.TARGETS]
    suspects = [column for column in free if nodes.names[column] in used]
    rows = rows[(labels["splits"][rows] != 2).numpy()] if "splits" in labels else rows
    copies = leaks.copies(nodes, suspects, labels["y"], labels["kind"], rows, names)
    return columns.without([nodes.names[column] for column in copies]), {}
