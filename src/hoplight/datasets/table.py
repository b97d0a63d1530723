"""Users' own graphs: an edge list, a node table and, for graph-level work, a table of graphs."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from hoplight.data import Columns, Dataset, GraphDataModule, assemble
from hoplight.data.sources import existing
from hoplight.data.targets import TaskName
from hoplight.datasets.tables import leaks, links, roles
from hoplight.datasets.tables.read import read_table
from hoplight.datasets.tables.table import MISSING, Column, Table, names_in, positions, sorted_order
from hoplight.messages import UserError

Some = int | list[int | str] | str | None


class TableDataModule(GraphDataModule):
    """Tables as CSV, TSV, space-separated text, gzip or Parquet. A column is given by name or by position.

    Args:
        edges: The edge list.
        nodes: The node table: ids, features and labels.
        graphs: A table of graph ids and labels, which makes the task graph-level.
        target: The column, or columns, to predict.
        task: What the target is, if its values cannot tell.
        id: The node table's id column.
        source: The edge list's column of sources.
        destination: The edge list's column of destinations.
        weight: The edge list's column of weights.
        graph_id: The column that says which graph a row belongs to.
        split: A column of train, val and test; or random, to pass over such a column.
        group: A column whose groups must not be divided between splits.
        features: Use just these columns of the node table.
        ignore: Never use these columns of the node table.
        categorical: Columns whose numbers are categories.
        missing: Cell values, besides the empty one, that mean a gap.
        directed: Keep the edges' directions.
        unknown_ids: What to do with an edge to an id that the node table lacks.
        node_header: Whether the node table has a header, if that is guessed wrongly.
        edge_header: Likewise for the edge list.
    """

    def __init__(
        self,
        edges: str | None = None,
        nodes: str | None = None,
        graphs: str | None = None,
        target: Some = None,
        task: TaskName | None = None,
        id: Column | None = None,
        source: Column | None = None,
        destination: Column | None = None,
        weight: Column | None = None,
        graph_id: Column | None = None,
        split: Column | None = None,
        group: Column | None = None,
        features: Some = None,
        ignore: Some = None,
        categorical: Some = None,
        missing: list[int | str] | None = None,
        directed: bool = False,
        unknown_ids: Literal["refuse", "drop", "add"] = "refuse",
        node_header: bool | None = None,
        edge_header: bool | None = None,
        **kwargs: Any,
    ) -> None:
        self.options: dict[str, Any] = {k: v for k, v in locals().items() if k not in ("self", "kwargs", "__class__")}
        super().__init__(**kwargs)

    def files(self) -> list[Path]:
        names = ["edges", "nodes", *["graphs"] * bool(self.options["graphs"])]
        return [existing(self.options[name], f"--data.{name}") for name in names]

    def read(self, *files: Path) -> Dataset:
        options, trained = self.options, self.trained
        named = [options[key] for key in ("target", "id", "graph_id", "split", "group", "features")]
        named += [trained["about"].get("target"), trained["nodes"]["numbers"]] if trained else []
        usual = names_in(*named, links.IDS, links.GRAPHS, roles.TARGETS, roles.SPLITS)
        ends = [options[key] for key in ("source", "destination", "weight")]
        edges = read_table(files[0], names_in(*ends, links.SOURCES, links.DESTINATIONS, links.WEIGHTS, links.GRAPHS))
        nodes, *rest = (self.with_gaps(read_table(path, usual)) for path in files[1:])
        nodes, id_column, edges = links.settle(nodes, edges, options)

        # Where the edge list names graphs too, each graph may number its nodes afresh.
        graph_level = bool(rest) or bool(trained and trained["level"] == "graph")
        graph_column = nodes.find(options["graph_id"], links.GRAPHS if graph_level else (), "graph_id")
        if graph_level != (graph_column is not None):
            raise UserError(
                f"Graph-level work needs both --data.graphs and a column of {nodes.path} as --data.graph_id."
            )
        edge_graph = edges.find(None, [str(options["graph_id"]), *links.GRAPHS]) if graph_level else None
        if not graph_level and options["unknown_ids"] == "add":
            nodes = self.add_nodes(nodes, id_column, edges)
        keys = self.keys(nodes, id_column, None if edge_graph is None else graph_column)
        links.refuse_repeats(nodes, id_column, keys)
        order = sorted_order(keys)

        items, item_column, taken = nodes, id_column, {id_column}
        if graph_column is not None:
            items, item_column = self.graph_table(rest, nodes, graph_column)
            item_order = sorted_order(items.columns[item_column])
            graph = positions(nodes.columns[graph_column], items.columns[item_column].take(item_order.numpy()))
            nodes.refuse(graph < 0, graph_column, f"is not in {items.path}. Add it there; its label may be empty.")
            order, taken = order[graph[order].argsort(stable=True)], {id_column, graph_column}
        labels, used = self.labels(items, item_column)
        if graph_level and not (trained or options["split"] or "splits" in labels) and roles.split_columns(nodes, None):
            raise UserError(
                f"{nodes.path} holds a split, but whole graphs are split. "
                f"Move it to {items.path}, or give --data.split random."
            )
        by_node = labels if graph_column is None else labels | {"y": labels["y"][item_order[graph]]}
        features, unreadable = self.features(nodes, taken if graph_level else taken | used, by_node)
        edge_index, weight = self.edges(edges, edge_graph, keys.take(order.numpy()), nodes.path)

        if graph_column is None:
            labels = roles.reorder({**labels, "unreadable": unreadable}, order)
        else:
            labels = roles.reorder(labels, item_order)
            labels["unreadable"] = {int(graph[row]): reason for row, reason in unreadable.items()}
            labels["graph_sizes"] = graph.bincount(minlength=len(items))
        notes = [note for table in (edges, nodes, *rest) for note in table.notes]
        return assemble(
            edges.path,
            edge_index,
            features.take(order),
            edge_weight=weight,
            directed=options["directed"],
            notes=notes,
            **labels,
        )

    def with_gaps(self, table: Table) -> Table:
        table.missing = MISSING if self.options["missing"] is None else ["", *map(str, self.options["missing"])]
        if table.headless is not None:
            table.headless.missing = table.missing
        return table

    def keys(self, table: Table, column: int, graph: int | None) -> pa.Array:
        cells = table.columns[column]
        return (
            cells
            if graph is None
            else pc.binary_join_element_wise(table.columns[graph], cells, pa.scalar("\0", cells.type))
        )

    def add_nodes(self, nodes: Table, id_column: int, edges: Table) -> Table:
        ends = links.endpoints(edges, self.options["source"], self.options["destination"])
        ids = pa.concat_arrays([edges.columns[end] for end in ends]).unique()
        new = ids.filter(pc.and_not(pc.not_equal(ids, ""), pc.is_in(ids, nodes.columns[id_column])))
        nodes.notes.append(f"Added {len(new):,} nodes that only the edge list names.")
        empty = pa.repeat(pa.scalar("", ids.type), len(new))
        return replace(
            nodes,
            columns=[pa.concat_arrays([c, new if i == id_column else empty]) for i, c in enumerate(nodes.columns)],
        )

    def graph_table(self, given: list[Table], nodes: Table, graph_column: int) -> tuple[Table, int]:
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

    def labels(self, items: Table, id_column: int) -> tuple[dict[str, Any], set[int]]:
        """What `assemble` needs to know of each item, and the columns that it came from."""
        options = self.options
        random = options["split"] == "random" and "random" not in items.names
        split = roles.split_columns(items, None if random else options["split"])
        group = items.find(options["group"], option="group")
        used = {column for column in (id_column, group, *split) if column is not None}
        targets = roles.target_columns(items, options["target"], used, self.trained)
        labels = roles.targets(items, targets, options["task"], self.trained)
        labels |= roles.splits(items, [] if random else split, group)
        about = {"target": [items.names[column] for column in targets]}
        return {**labels, "ids": items.columns[id_column], "about": about}, used | set(targets)

    def features(self, nodes: Table, taken: set[int], labels: dict[str, Any]) -> tuple[Columns, dict[int, str]]:
        if self.trained:
            none: dict[str, Any] = {"numbers": [], "categories": {}}
            return roles.trained_features(
                nodes, none if self.trained["about"].get("degree_features") else self.trained["nodes"]
            )
        asked, ignore, categorical = (nodes.find_all(self.options[k], k) for k in ("features", "ignore", "categorical"))
        if leaked := taken & set(asked):
            raise UserError(
                f"{nodes.names[leaked.pop()]!r} is the target, id, split or group. Take it out of --data.features."
            )
        every = [index for index, name in enumerate(nodes.names) if name] if self.options["features"] is None else asked
        free = [column for column in every if column not in taken and column not in ignore]
        names = [*labels["about"]["target"], *roles.TARGETS]
        copies = [] if asked else leaks.copies(nodes, free, labels["y"], labels["kind"], names)
        return roles.features(nodes, [column for column in free if column not in copies], categorical, bool(asked)), {}

    def edges(self, edges: Table, graph: int | None, keys: pa.Array, nodes: Path) -> tuple[Tensor, Tensor | None]:
        ends = links.endpoints(edges, self.options["source"], self.options["destination"], graph)
        edge_index = positions(pa.chunked_array([self.keys(edges, end, graph) for end in ends]), keys).view(2, -1)
        weight, column = None, edges.find(self.options["weight"], links.WEIGHTS, "weight")
        if column is not None:
            values, _ = edges.numbers(column)
            edges.refuse(
                ~((values >= 0) & (values < 3e38)), column, "is not a weight. Give a finite number, 0 or more."
            )
            weight = torch.from_numpy(values.astype(np.float32))
        if unused := [name for i, name in enumerate(edges.names) if name and i not in (*ends, graph, column)]:
            edges.notes.append(f"Edge columns left out: {', '.join(unused[:12])}. --data.weight names a weight.")
        if self.options["unknown_ids"] == "drop":
            known = (edge_index >= 0).all(0)
            edges.notes.append(f"Dropped {int((~known).sum()):,} edges to ids that the node table lacks.")
            return edge_index[:, known], None if weight is None else weight[known]
        for end, found in zip(ends, edge_index, strict=True):
            edges.refuse(
                found < 0, end, f"is not an id in {nodes}. Add it there, or give --data.unknown_ids add or drop."
            )
        return edge_index, weight
