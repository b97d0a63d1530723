"""The class patterns of a run: what its model allows, the search, and how often each pattern is in the data."""

from typing import Any

import torch
from torch import Tensor

from hoplight.data import GraphDataModule
from hoplight.engine.ops.sparse import Sparsity, select_rows
from hoplight.explaining.graphs import VALENCE
from hoplight.explaining.xgnn import Judge, margin, search
from hoplight.messages import UserError
from hoplight.models import Stack
from hoplight.tasks import Task

CHUNK = 2**15  # partial matches extended at once


def node_types(task: Task) -> list[str]:
    spec, why = task.spec, None
    if spec["level"] != "graph" or spec["kind"] != "classes":
        why = "this model does not put graphs into classes"
    elif not isinstance(task.network, Stack) or spec.get("widths") or task.network.graph_dim:
        why = "a whole model or a transform may need more than the node types and edges of generated graphs"
    elif "edge_attr" in task.network.blocks[0].inputs:
        why = "this model needs edge features, which generated graphs lack"
    elif spec["nodes"]["numbers"] or len(spec["nodes"]["categories"]) != 1:
        why = "this model's nodes have other features than one categorical type"
    if why:
        raise UserError(f"Class patterns cannot be generated: {why}. Explain one prediction with --item ID.")
    return next(iter(spec["nodes"]["categories"].values()))


class Corpus:
    """The data's graphs, with a type for each node."""

    def __init__(self, data: GraphDataModule, names: list[str]) -> None:
        dataset = data.dataset
        assert dataset.graph_ptr is not None
        x = data.encoded().x
        self.y, self.graph, self.size = dataset.y, torch.repeat_interleave(dataset.graph_ptr.diff()), len(x)
        self.types = torch.where(x.any(1), x.argmax(1), -1)
        source, target = dataset.graph().edges["edge_index"]
        source, target = source[source != target], target[source != target]
        self.neighbours, self.keys = Sparsity.of(target, source, self.size, self.size)[0], target * self.size + source
        known = self.types >= 0
        seen = torch.zeros(len(names), dtype=torch.long).scatter_reduce_(
            0, self.types[known], self.neighbours.ptr.diff()[known], "amax"
        )
        atoms = "atom" in data.spec["nodes"]["categories"] or all(name in VALENCE for name in names)
        # Types without a known valence may have as many neighbours as they ever have in the data.
        self.limits = torch.tensor(
            [VALENCE.get(name, most) if atoms else most for name, most in zip(names, seen.tolist(), strict=True)]
        )

    def containing(self, types: list[int], edges: list[list[int]]) -> Tensor:
        """Which graphs hold the pattern as a subgraph, not necessarily an induced one.

        Each of the pattern's nodes but the first must have an edge to an earlier one.
        """
        found = torch.zeros(len(self.y), dtype=torch.bool)
        stack = [(self.types == types[0]).nonzero()]
        while stack:  # depth first, so memory stays bounded and a graph is dropped at its first match
            matches = stack.pop()
            matches = matches[~found[self.graph[matches[:, 0]]]]
            if (node := matches.size(1)) == len(types):
                found[self.graph[matches[:, 0]]] = True
            elif len(matches):
                first, *others = [a for a, b in edges if b == node]
                _, row, entries = select_rows(self.neighbours.ptr, matches[:, first])
                matches, new = matches[row], self.neighbours.col[entries]
                keep = (self.types[new] == types[node]) & (matches != new[:, None]).all(1)
                matches = torch.cat([matches, new[:, None]], dim=1)[keep]
                for other in others:
                    matches = matches[torch.isin(matches[:, -1] * self.size + matches[:, other], self.keys)]
                stack += matches.split(CHUNK)
        return found


def class_patterns(task: Task, data: GraphDataModule, max_nodes: int, count: int) -> list[dict[str, Any]]:
    """For each class, the best few graphs of each size, best first."""
    names, classes = node_types(task), task.spec["classes"]
    corpus, judge = Corpus(data, names), Judge(task, len(names))
    for target in range(len(classes)):
        search(judge, target, corpus.limits, max_nodes)
    patterns = []
    for target, name in enumerate(classes):
        graphs, logits = judge.best(target, count)
        margins = margin(logits, target)
        for index in margins.argsort(descending=True, stable=True).tolist():
            types, edges = graphs.describe(index)
            found = corpus.containing(types, edges)
            patterns.append(
                {"class": name, "probability": float(logits[index].softmax(0)[target]), "margin": float(margins[index])}
                | {"nodes": [names[t] for t in types], "edges": edges}
                | {
                    "occurs": {
                        c: [int(found[corpus.y == i].sum()), int((corpus.y == i).sum())] for i, c in enumerate(classes)
                    }
                }
            )
    return patterns
