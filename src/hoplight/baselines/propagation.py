"""The baseline that ignores features: label propagation (Zhou et al., 2004) from the training nodes."""

from collections.abc import Iterator

import torch
from torch import Tensor

from hoplight.baselines.targets import as_numbers, as_outputs
from hoplight.data import GraphDataModule
from hoplight.engine.graph import Graph
from hoplight.engine.ops.sparse import Csr

ALPHAS = (0.5, 0.8, 0.95)
HOPS = (1, 2, 3, 4, 6, 10, 20)


def propagated_labels(data: GraphDataModule) -> Iterator[tuple[Tensor, int]]:
    """Each node gets a weighted mean of the labels that reach it, or the training mean if none does."""
    train, prior = data.split["train"], torch.tensor(data.spec["mean"], dtype=torch.float64)
    targets = as_numbers(data.dataset.y[train], data.spec)
    known = ~targets.isnan()
    if known.all():
        known = known[:, :1]
    start = torch.zeros(len(data.dataset.y), len(prior) + known.size(1))
    start[train] = torch.cat([(targets - prior).nan_to_num(), known], dim=1).float()

    matrix = normalised_adjacency(data.dataset.graph())
    totals, reached = [start.clone() for _ in ALPHAS], start
    for hop in range(1, max(HOPS) + 1):
        reached = matrix @ reached
        for alpha, total in zip(ALPHAS, totals, strict=True):
            total.add_(reached, alpha=alpha**hop)
            if hop in HOPS:
                sums, weights = total.tensor_split([len(prior)], dim=1)
                yield as_outputs(prior + sums / weights.clamp(min=1e-30), data.spec), 0


def normalised_adjacency(graph: Graph) -> Csr:
    """D^-½ A D^-½, without self-loops."""
    sparsity = graph.sparsity
    row = sparsity.row()
    weight = graph.entries.get("edge_weight", graph.entries["count"]).float().masked_fill(row == sparsity.col, 0)
    degree = torch.zeros(sparsity.num_rows).index_add_(0, row, weight)
    inverse_root = degree.masked_fill(degree == 0, 1).rsqrt()
    return Csr(sparsity, weight * inverse_root[row] * inverse_root[sparsity.col])
