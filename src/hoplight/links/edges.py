"""A graph's edges as the items to predict, and the graph that is left when only some of them may be seen."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hoplight.data import Dataset
from hoplight.data.cache import digest
from hoplight.data.dataset import assemble, degree_features
from hoplight.data.splits import STAGES, TEST, TRAIN, VAL, Split
from hoplight.links.published import Published
from hoplight.links.rows import pair_keys, position_among
from hoplight.messages import UserError


def with_published_edges(graph: Dataset, published: Published, origin: object) -> Dataset:
    """The source's nodes, with the published edges in place of its own."""
    edges = torch.cat(list(published.edges.values()), dim=1)
    stages = torch.cat([torch.full([part.size(1)], code) for code, part in enumerate(published.edges.values())])
    other = assemble(origin, edges, graph.num_nodes, graph.y, graph.classes, kind=graph.kind, directed=graph.directed)
    listed: dict[str, Any] = {"listed_edges": edges, "listed_stages": stages, "sides": other.sides}
    hashes = graph.hashes | {"links_hash": digest([edges, *published.negatives.values()])}
    return replace(graph, ptr=other.ptr, col=other.col, entries=other.entries, edges=None, hashes=hashes, **listed)


def as_pairs(graph: Dataset) -> Dataset:
    """The items are the edges, but for self-loops. An undirected edge is one item."""
    source, target = graph.col, graph.graph().sparsity.row()
    pairs = torch.stack([source, target])[:, source != target if graph.directed else source < target]
    pairs = pairs[:, (pairs[0] * graph.num_nodes + pairs[1]).argsort()]
    if graph.sides is not None and not graph.directed:
        pairs = torch.where(graph.sides[pairs[0]] == 1, pairs.flip(0), pairs)
    items: dict[str, Any] = {
        "pairs": pairs,
        "y": torch.ones(pairs.size(1), dtype=torch.long),
        "kind": "links",
        "classes": ["link"],
    }
    dataset = replace(graph, **items, splits=None, groups=None, metric=None, unreadable={}, notes=list(graph.notes))
    if graph.listed_stages is not None:
        dataset.splits = _given_stages(dataset)[None]
    return dataset


def item_of(dataset: Dataset, edges: Tensor) -> Tensor:
    """Each edge's number among the items, or -1."""
    assert dataset.pairs is not None

    def keys(pairs: Tensor) -> Tensor:
        return pairs[0] * dataset.num_nodes + pairs[1] if dataset.directed else pair_keys(pairs, dataset.num_nodes)

    ascending, order = keys(dataset.pairs).sort()
    position = position_among(ascending, keys(edges))
    return torch.cat([order, torch.tensor([-1])])[position]


def _given_stages(dataset: Dataset) -> Tensor:
    """An edge belongs to the first stage that lists it. It is unused if an earlier stage has its reverse."""
    assert dataset.pairs is not None and dataset.listed_edges is not None and dataset.listed_stages is not None
    item, stages = item_of(dataset, dataset.listed_edges), dataset.listed_stages.long()
    listed = (item >= 0) & (stages >= 0)
    item, stages, unused = item[listed], stages[listed], len(STAGES)
    stage = torch.full([len(dataset.y)], unused).scatter_reduce_(0, item, stages, "amin")
    pair = pair_keys(dataset.pairs, dataset.num_nodes).unique(return_inverse=True)[1]
    earliest = torch.full_like(stage, unused).scatter_reduce_(0, pair, stage, "amin")[pair]
    if repeats := int((stages > earliest[item]).sum()):
        dataset.notes.append(f"{repeats:,} held-out edges join nodes that an earlier split joins, and are not scored.")
    return stage.masked_fill((stage == unused) | (stage > earliest), -1).to(torch.int8)


def split_edges(dataset: Dataset, folds: int, fold: int, seed: int) -> Split:
    """The given split, or else one fold tests. Half a fold validates. Both directions of a pair stay together."""
    assert dataset.pairs is not None
    count = folds if dataset.splits is None else 1
    if not 0 <= fold < count:
        raise UserError(f"--data.fold is {fold}, but this data has {count} split(s). Give 0 to {count - 1}.")
    distinct, pair = pair_keys(dataset.pairs, dataset.num_nodes).unique(return_inverse=True)
    place = torch.from_numpy(np.random.default_rng(seed).permutation(len(distinct)))[pair]
    place = (place + 0.5).double() / max(1, len(distinct))  # Each pair's place in a shuffled order, from 0 to 1.
    past_the_fold = (place - fold / folds) % 1
    stage = torch.where(past_the_fold < 1 / folds, TEST, TRAIN) if dataset.splits is None else dataset.splits[0].long()
    if not (stage == VAL).any():
        stage = stage.masked_fill((stage == TRAIN) & (past_the_fold > 1 - 0.5 / max(10, folds)), VAL)
    parts = {name: (stage == code).nonzero()[:, 0] for code, name in enumerate(STAGES)}
    for name, items in parts.items():
        if not len(items):
            raise UserError(
                f"None of the {len(stage):,} edges falls in the {name} split. Give more, or check the split."
            )
    return parts


def visible_graph(dataset: Dataset, items: Tensor) -> Dataset:
    """A data set of nodes without labels, which has these edges and the self-loops, and no trace of any other."""
    whole = dataset.graph()
    item = item_of(dataset, torch.stack([whole.sparsity.col, whole.sparsity.row()]))
    kept = (item < 0) | torch.isin(item, items)
    graph, num_nodes = whole.keeping(kept), dataset.num_nodes
    one_graph = torch.tensor([num_nodes])
    return Dataset(
        graph.sparsity.ptr,
        graph.sparsity.col,
        graph.entries,
        dataset.directed,
        degree_features(graph.degrees()) if dataset.about.get("degree_features") else dataset.nodes,
        torch.zeros(num_nodes, 1),
        "values",
        ["link"],
        edges=dataset.edges and dataset.edges.take(kept),
        about=dataset.about,
        attributes={k: v for k, v in dataset.attributes.items() if v.has_rows(one_graph) and "edge" not in k},
        hashes=dataset.hashes | {"visible_hash": digest([items])},
    )
