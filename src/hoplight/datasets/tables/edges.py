"""Matches an edge list to the nodes, and stops where the graph that comes out cannot be the one that was meant."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from hoplight.datasets.tables import links
from hoplight.datasets.tables.table import Table, listed, words
from hoplight.messages import UserError

# Words that say which end of an edge a column is, and not what kind of node.
ENDS = r"id|idx|no|node|source|src|from|start|target|dst|dest|destination|to|end|orig|origin|[abuvij]|\d+"
RELATIONS = r"follow|cit(ing|ed|er)|send|receiv|recipient|parent|child|call|pay|head|tail"


def separate_sides(
    nodes: Table, id_column: int, edges: Table, ends: tuple[int, int], option: bool | None
) -> tuple[Table, Table]:
    """Customer 7 and vendor 7 are two nodes. The side that the node table lacks gets nodes of its own."""
    kinds = [_kind(edges.names[end]) for end in ends]
    own = _kind(nodes.names[id_column])
    if option is None and edges.header and kinds[0] != kinds[1] and not re.search(RELATIONS, " ".join(kinds)):
        first, second = (edges.columns[end][: 50 * links.SAMPLE] for end in ends)
        numbered = pc.all(pc.match_substring_regex(first, r"^\d+(\.0+)?$")).as_py()
        if all(kinds) and numbered and pc.any(pc.is_in(second, first)).as_py():
            raise UserError(
                f"{edges.path}: {edges.names[ends[0]]!r} and {edges.names[ends[1]]!r} share numbers. Give "
                "--data.bipartite true if they are two kinds of node, or false if one number is one node."
            )
    if not option:
        return nodes, edges
    other = ends[0] if own and kinds[1] == own else ends[1]
    cells = links.whole_ids(edges.columns[other])
    columns = list(edges.columns)
    columns[other] = pc.replace_substring_regex(cells, "^(.)", side_prefix(edges, other) + r"\1")
    return with_nodes(nodes, id_column, columns[other]), replace(edges, columns=columns)


def side_prefix(edges: Table, column: int) -> str:
    """What the ids of one kind of node get in front."""
    return edges.names[column].replace("\\", "") + " "


def with_nodes(nodes: Table, id_column: int, mentioned: pa.Array) -> Table:
    """With an empty row for each of these ids that it lacks."""
    ids = mentioned.unique()
    new = ids.filter(pc.and_(pc.not_equal(ids, ""), pa.array((links.match(ids, nodes.columns[id_column]) < 0).numpy())))
    nodes.notes.append(f"Added {len(new):,} nodes that only the edge list names.")
    empty = pa.repeat(pa.scalar("", ids.type), len(new))
    columns = [pa.concat_arrays([cells, new if at == id_column else empty]) for at, cells in enumerate(nodes.columns)]
    return replace(nodes, columns=columns)


def read_weights(edges: Table, used: tuple[int | None, ...], option: Any) -> Tensor | None:
    column = edges.find(option, links.WEIGHTS, "weight")
    if unused := [name for at, name in enumerate(edges.names) if name and at not in (*used, column)]:
        edges.notes.append(f"Edge columns left out: {listed(unused)}. --data.weight names a weight.")
    if column is None:
        return None
    values, _ = edges.numbers(column)
    edges.refuse(~((values >= 0) & (values < 3e38)), column, "is not a weight. Give a finite number, 0 or more.")
    return torch.from_numpy(values.astype(np.float32))


def known_edges(
    edges: Table, ends: tuple[int, int], edge_index: Tensor, nodes: Table, ids: pa.Array, drop: bool
) -> Any:
    """Which edges join two known nodes. Advice is only given where following it leaves a sound graph."""
    known = (edge_index >= 0).all(0)
    if known.all():
        return slice(None)
    keeps_most = known.sum() >= len(known) / 2
    if drop and keeps_most:
        edges.notes.append(f"Dropped {int((~known).sum()):,} edges to ids that the node table lacks.")
        return known
    remedies = ["add"] if len(edge_index[edge_index >= 0].unique()) >= len(ids) / 2 else []
    remedies += ["drop"] if keeps_most else []
    advice = f"Add it there, or give --data.unknown_ids {' or '.join(remedies)}."
    if not remedies:
        advice = "Most ids do not match: check --data.id, --data.source and --data.destination."
    elif _is_off_by_one(edges, ends, edge_index, ids):
        advice = "One file seems to count from 0 and the other from 1. Number them alike."
    side = 0 if (edge_index[0] < 0).any() else 1
    edges.refuse(edge_index[side] < 0, ends[side], f"is not an id in {nodes.path}. {advice}")
    return known


def refuse_isolation(edges: Table, edge_index: Tensor, labelled: Tensor) -> None:
    linked = torch.zeros_like(labelled).index_fill_(0, edge_index.flatten(), True)
    if (isolated := int((labelled & ~linked).sum())) > labelled.sum() / 2:
        raise UserError(
            f"{edges.path} leaves {isolated:,} of the {int(labelled.sum()):,} labelled nodes without an edge, so its "
            "ids may not be the node table's. If the graph is really that sparse, give --data.allow_isolated true."
        )


def _is_off_by_one(edges: Table, ends: tuple[int, int], edge_index: Tensor, ids: pa.Array) -> bool:
    """The only unknown id lies just past one end of the numbers, and the node at the other end has no edge."""
    unknown = {
        cell
        for end, found in zip(ends, edge_index, strict=True)
        for cell in edges.columns[end].filter((found < 0).numpy()).unique()[:2].to_pylist()
    }
    first, last = ids[0].as_py(), ids[-1].as_py()  # They are sorted.
    if (first, unknown) == ("0", {str(len(ids))}):
        return not (edge_index == 0).any()
    return (first, last, unknown) == ("1", str(len(ids)), {"0"}) and not (edge_index == len(ids) - 1).any()


def _kind(name: str) -> str:
    return " ".join(
        sorted(
            word.rstrip("0123456789")
            for word in words(name)
            if not re.fullmatch(ENDS, word.rstrip("0123456789") or word)
        )
    )
