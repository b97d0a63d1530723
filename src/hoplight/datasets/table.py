"""Users' own graphs: an edge list, a node table and, for graph-level work, a table of graphs."""

from pathlib import Path
from typing import Any, Literal

from hoplight.data import Dataset, GraphDataModule
from hoplight.data.sources import existing
from hoplight.data.targets import TaskName
from hoplight.datasets.tables.formats import GRAPHS, suffix_of
from hoplight.datasets.tables.graph import read_graph
from hoplight.datasets.tables.pairs import read_links
from hoplight.datasets.tables.table import Column
from hoplight.messages import UserError

Some = int | list[int | str] | str | None


class TableDataModule(GraphDataModule):
    """Tables as text, Parquet or Excel, or a graph file. A column is given by name or by position.

    Args:
        edges: The edge list, an adjacency matrix, or a GraphML, GML or GEXF file.
        nodes: The node table: ids, features and labels.
        graphs: A table of graph ids and labels, which makes the task graph-level.
        target: The column, or columns, to predict.
        task: What the target is, if its values cannot tell.
        id: The node table's id column.
        source: The edge list's column of sources.
        destination: The edge list's column of destinations.
        weight: The edge list's column of weights.
        graph_id: The column that says which graph a row belongs to.
        split: A column of train, val and test, in the edge list for --task link; or random, to pass over such a column.
        time: For --task link, the edge list's column of times. The latest edges validate and test.
        group: A column whose groups must not be divided between splits.
        features: Use just these columns of the node table.
        ignore: Never use these columns of the node table.
        categorical: Columns whose numbers are categories.
        missing: Cell values, besides the empty one, that mean a gap.
        directed: Keep the edges' directions.
        unknown_ids: What to do with an edge to an id that the node table lacks.
        bipartite: Whether the two ends of an edge are two kinds of node, each with ids of its own.
        allow_isolated: Go on although most labelled nodes have no edge.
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
        bipartite: bool | None = None,
        allow_isolated: bool = False,
        time: Column | None = None,
        **kwargs: Any,
    ) -> None:
        self.options: dict[str, Any] = {k: v for k, v in locals().items() if k not in ("self", "kwargs", "__class__")}
        super().__init__(**kwargs)

    def default_model(self) -> str:
        return "graph-net" if self.options["graphs"] else "node-net"

    def files(self) -> list[Path]:
        edges = existing(self.options["edges"], "--data.edges")
        if self.reads_links and self.options["nodes"] is None and suffix_of(edges) not in GRAPHS:
            return [edges]
        has_nodes = self.options["nodes"] is None and suffix_of(edges) in GRAPHS
        nodes = edges if has_nodes else existing(self.options["nodes"], "--data.nodes")
        return (
            [edges, nodes, existing(self.options["graphs"], "--data.graphs")]
            if self.options["graphs"]
            else [edges, nodes]
        )

    def read(self, *files: Path) -> Dataset:
        if self.reads_links:
            return read_links(files, self.options, self.trained)
        if self.options["time"] is not None:
            raise UserError("--data.time splits edges. Give --task link too, or leave it out.")
        return read_graph(files, self.options, self.trained)
