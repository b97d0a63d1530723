"""An edge list whose links are to be predicted. It needs no node table, and may have a split or times of its own."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from hoplight.data import Columns, Dataset, assemble
from hoplight.data.splits import TEST, TRAIN, VAL
from hoplight.data.targets import no_labels
from hoplight.datasets.tables import adjacency, links, roles
from hoplight.datasets.tables import edges as edge_lists
from hoplight.datasets.tables.features import features, trained_features
from hoplight.datasets.tables.formats import from_columns, suffix_of
from hoplight.datasets.tables.read import read_matrix, read_table
from hoplight.datasets.tables.table import Table, is_number, names_in, plain, sorted_order
from hoplight.messages import UserError

TIMES = ("time", "timestamp", "date", "datetime", "year")
END_NAMES = (*links.SOURCES, *links.DESTINATIONS)
VAL_FROM, TEST_FROM = 0.85, 0.9  # of the pairs, in the order in which they first appear


def read_links(files: tuple[Path, ...], options: dict[str, Any], trained: Any) -> Dataset:
    if options["graphs"] or options["group"] is not None:
        raise UserError("--task link predicts the edges of one graph. Drop --data.graphs and --data.group.")
    nodes, id_column, edges, ends = (
        _with_nodes(files, options, trained) if len(files) > 1 else _alone(files[0], options)
    )
    _refuse_listed_negatives(edges, ends)
    keys = nodes.columns[id_column]
    links.refuse_repeats(nodes, id_column, keys)
    order = sorted_order(keys)
    ids = keys.take(order.numpy())
    edge_index = links.match(pa.chunked_array([edges.columns[end] for end in ends]), ids).view(2, -1)
    known = edge_lists.known_edges(edges, ends, edge_index, nodes, ids, options["unknown_ids"] == "drop")
    stages, used = (None, []) if trained else _stages(edges, edge_index, options)
    weight = edge_lists.read_weights(edges, (*ends, *used), options["weight"])

    extra: dict[str, Any] = {"sides": None} if options["bipartite"] is False else {}
    if options["bipartite"]:
        names = [edge_lists.side_prefix(edges, end) for end in ends]
        prefixed = [edges.columns[end][0].as_py().startswith(name) for end, name in zip(ends, names, strict=True)]
        extra["about"] = {"prefixes": [name if used else "" for name, used in zip(names, prefixed, strict=True)]}
    if stages is not None:
        extra |= {"listed_edges": edge_index[:, known], "listed_stages": stages[known]}
        if weight is not None:  # Repeats are merged, and a later one must not raise the weight of a training edge.
            weight = weight.masked_fill(_has_an_earlier_stage(edge_index, stages, len(ids)), 0)
    columns = _features(nodes, id_column, options, trained).take(order) if len(nodes.columns) > 1 else len(ids)
    return assemble(
        edges.path,
        edge_index[:, known],
        columns,
        **no_labels(len(ids)),
        edge_weight=None if weight is None else weight[known],
        directed=options["directed"],
        ids=ids.to_pylist(),
        order=order.argsort(),
        notes=[*edges.notes, *(nodes.notes if len(files) > 1 else [])],
        **extra,
    )


def read_pairs(path: Path, ids: pa.Array, prefixes: list[str]) -> tuple[list[list[str]], Tensor]:
    """A file of pairs to score: its two columns, and their positions among the ids, or -1.

    With --data.bipartite, the ids of one side have their column's name in front. The file need not repeat that.
    """
    table = read_table(path, names_in(END_NAMES), "pairs")
    typed = pc.replace_substring(ids, max(prefixes), "", max_replacements=1) if any(prefixes) else ids

    def is_pair(row: list[str]) -> bool:
        cells = pa.array(row, ids.type)
        return (
            bool(((links.match(cells, typed) >= 0) | (links.match(cells, ids) >= 0)).any())
            or table.header is None
            and all(map(is_number, row))
        )

    table = table.settle_header(None, is_pair)
    ends = links.endpoints(
        table, pa.concat_arrays([ids, typed]), dict.fromkeys(["source", "destination", "weight"]), None
    )
    found = []
    for end, prefix in zip(ends, prefixes, strict=True):
        cells = table.columns[end]
        with_prefix = links.match(pc.replace_substring_regex(links.whole_ids(cells), "^(.)", prefix + r"\1"), ids)
        found.append(
            torch.where(with_prefix >= 0, with_prefix, links.match(cells, ids)) if prefix else links.match(cells, ids)
        )
    return [table.columns[end].to_pylist() for end in ends], torch.stack(found)


def _with_nodes(files: tuple[Path, ...], options: dict[str, Any], trained: Any) -> tuple[Table, int, Table, Any]:
    usual = names_in(options["id"], options["features"], links.IDS, roles.TARGETS)
    nodes, id_column, edges = links.settle(read_table(files[1], usual, "nodes", options["missing"]), files[0], options)
    ends = links.endpoints(_without_stage_columns(edges, options), nodes.columns[id_column], options, None)
    nodes, edges = edge_lists.separate_sides(nodes, id_column, edges, ends, options["bipartite"])
    if options["unknown_ids"] == "add":
        nodes = edge_lists.with_nodes(nodes, id_column, pa.concat_arrays([edges.columns[end] for end in ends]))
    return nodes, id_column, edges, ends


def _alone(path: Path, options: dict[str, Any]) -> tuple[Table, int, Table, Any]:
    """The nodes are the ids that the edge list names."""
    named = [options[key] for key in ("source", "destination", "weight", "split", "time")]
    if suffix_of(path) == ".mtx":
        square: Any = read_matrix(path), None
    else:
        edges = read_table(path, names_in(*named, END_NAMES, links.WEIGHTS, TIMES), "edges")
        square = options["source"] is None and adjacency.as_matrix(edges)
    if square:
        numbers = pc.cast(pa.array(np.arange(square[0].shape[0])), pa.large_string())
        ids = numbers if square[1] is None else square[1]
        return from_columns(path, ["id"], [ids]), 0, adjacency.edge_list(path, square[0], square[1], ids), (0, 1)

    edges = _with_header_settled(edges, options["edge_header"])
    ends = _ends_by_name(edges, options)
    for end in ends:
        edges.refuse(pc.equal(edges.columns[end], ""), end, "is no id. Complete the row, or remove it.")
    columns = [links.whole_ids(cells) if at in ends else cells for at, cells in enumerate(edges.columns)]
    edges = replace(edges, columns=columns)
    nodes = from_columns(path, ["id"], [columns[ends[0]].unique()])
    nodes, edges = edge_lists.separate_sides(nodes, 0, edges, ends, options["bipartite"])
    return edge_lists.with_nodes(nodes, 0, edges.columns[ends[1]]), 0, edges, ends


def _with_header_settled(edges: Table, given: bool | None) -> Table:
    """With no node table to tell, a first row is an edge if one of its ids comes again."""
    first = edges.first_row() if edges.header is None and len(edges) > 1 else []
    if len(first) > 1 and not any(first[1:]):  # An edge has two ends, so this is a title.
        edges.notes.append(f"{edges.path.name}: {first[0][:60]!r} stands above the table and is not a row.")
        edges = replace(edges.with_header(), header=None)
    raw = edges if edges.headless is None else edges.headless

    def is_edge(row: list[str]) -> bool | None:
        later = pa.concat_arrays([cells[1:] for cells in raw.columns[:2]])
        if pc.any(pc.is_in(later, pa.array(row[:2], later.type))).as_py():
            return True
        others_have_digits = pc.all(pc.match_substring_regex(later[: links.SAMPLE], r"\d")).as_py()
        return False if others_have_digits and not re.search(r"\d", "".join(row[:2])) else None

    return edges.settle_header(given, is_edge)


def _ends_by_name(edges: Table, options: dict[str, Any]) -> tuple[int, int]:
    """With no node table to tell, the ends are the named columns, or else the only two that nothing else claims."""
    found = [
        edges.find(options[option], names, option)
        for option, names in (("source", links.SOURCES), ("destination", links.DESTINATIONS))
    ]
    other = {
        "",
        "id",
        "edgeid",
        "index",
        "rating",
        *map(plain, (*links.WEIGHTS, *TIMES, *roles.SPLITS, *roles.TARGETS)),
    }
    claimed = [
        *found,
        *(edges.find(options[key], option=key) for key in ("weight", "split", "time") if options[key] != "random"),
    ]
    free = [
        at
        for at, name in enumerate(edges.names)
        if at not in claimed and (len(edges.names) == 2 or plain(name) not in other)
    ]
    if None in found and len(free) != found.count(None) and (edges.header or len(free) < found.count(None)):
        raise UserError(
            f"{edges.path}: cannot tell which two of {edges.listing()} are the ends of an edge. "
            "Give --data.source and --data.destination."
        )
    source, destination = (free.pop(0) if end is None else end for end in found)
    return source, destination


def _without_stage_columns(edges: Table, options: dict[str, Any]) -> Table:
    """Years may look like ids. A column without a name is never taken for an end."""
    time = edges.find(options["time"], TIMES if len(edges.names) > 2 else (), "time")
    return edges if time is None else edges.named("" if at == time else name for at, name in enumerate(edges.names))


def _refuse_listed_negatives(edges: Table, ends: tuple[int, int]) -> None:
    column = edges.find(None, ("label", "y", "link", "edge", "exists", "is_edge", "is_link"))
    if column is not None and column not in ends and len(edges.columns[column].unique()) == 2:
        absent = pc.is_in(pc.utf8_lower(edges.columns[column]), pa.array(roles.NO, pa.large_string()))
        edges.refuse(absent, column, "marks a pair that is no edge. Remove such rows: negatives are drawn for you.")


def _stages(edges: Table, edge_index: Tensor, options: dict[str, Any]) -> tuple[Tensor | None, list[int | None]]:
    """Each row's stage if the file decides it, and the columns that did."""
    time = edges.find(options["time"], option="time")
    if time is not None:
        if options["split"] is not None:
            raise UserError("--data.time and --data.split would both split the edges. Give one of them.")
        edges.notes.append(f"Split by {edges.names[time]}: the latest edges test.")
        return _by_time(_times(edges, time), edge_index), [time]
    columns = [] if options["split"] == "random" else roles.split_columns(edges, options["split"], settled=True)
    if not columns and (usual := edges.find(None, TIMES)) is not None:
        edges.notes.append(
            f"The split is random. To test on the latest edges, give --data.time {edges.names[usual]!r}."
        )
    return roles.splits(edges, columns, None).get("splits"), columns


def _times(edges: Table, column: int) -> np.ndarray:
    """Numbers, or dates with the year first. In other dates the day and the month could be either way round."""
    values, text = edges.numbers(column)
    if text.any():
        dates = pd.to_datetime(edges.columns[column].to_pandas(), format="ISO8601", errors="coerce", utc=True)
        values = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    edges.refuse(~np.isfinite(values), column, "is not a time. Write a number, or a date such as 2024-12-31.")
    return values


def _by_time(times: np.ndarray, edge_index: Tensor) -> Tensor:
    """Edges of one moment stay together, so the shares are as near 85, 5 and 10% as that allows."""
    low, high = edge_index.sort(0).values.numpy()
    first = pd.Series(times).groupby([low, high]).min()
    moments, counts = np.unique(first, return_counts=True)
    if len(moments) < 3:
        raise UserError(f"The edges have {len(moments)} different times, too few for three splits. Drop --data.time.")
    before = (counts.cumsum() - counts) / counts.sum()
    test = 2 + np.abs(before[2:] - TEST_FROM).argmin()
    val = 1 + np.abs(before[1:test] - VAL_FROM).argmin()
    return torch.from_numpy(
        np.select([times >= moments[test], times >= moments[val]], [TEST, VAL], TRAIN).astype("int8")
    )


def _has_an_earlier_stage(edge_index: Tensor, stages: Tensor, num_nodes: int) -> Tensor:
    pair = (torch.minimum(*edge_index) * num_nodes + torch.maximum(*edge_index)).unique(return_inverse=True)[1]
    stages = stages.long().masked_fill(stages < 0, TEST + 1)
    return stages > stages.scatter_reduce(0, pair, stages, "amin", include_self=False)[pair]


def _features(nodes: Table, id_column: int, options: dict[str, Any], trained: Any) -> Columns:
    if trained:
        none: dict[str, Any] = {"numbers": [], "categories": {}}
        return trained_features(nodes, none if trained["about"].get("degree_features") else trained["nodes"])[0]
    asked, categorical = (nodes.find_all(options[key], key) for key in ("features", "categorical"))
    unused = {id_column, *roles.split_columns(nodes, None, settled=True)}
    unused |= {*nodes.find_all(options["ignore"], "ignore"), *nodes.find_all(options["target"], "target")}
    every = asked or [column for column, name in enumerate(nodes.names) if name and column not in unused]
    return features(nodes, every, categorical, bool(asked))
