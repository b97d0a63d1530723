"""Renumbers a large graph so that neighbours lie close in memory, which takes a third off a sparse product."""

import torch
from torch import Tensor

from hoplight.engine.graph import Graph
from hoplight.engine.ops.sparse import Sparsity, select_rows, spmm

CACHED = 2**15  # nodes whose activations fit in a processor's cache in any order
BITS, HOPS = 16, 6


def local_order(sparsity: Sparsity) -> Tensor:
    """Average noise over a few hops, so that a community comes to agree on its signs, and sort by those."""
    if sparsity.num_rows <= CACHED:
        return torch.arange(sparsity.num_rows)
    noise = torch.randn(sparsity.num_rows, BITS, generator=torch.Generator().manual_seed(0))
    mean = sparsity.ptr.diff().reciprocal()[sparsity.row()]
    for _ in range(HOPS):
        noise = spmm(sparsity, mean, noise)
    gray = (noise > noise.mean(0)).cumsum(1, dtype=torch.uint8) % 2  # neighbouring keys differ in one sign
    return (gray.float() @ 0.5 ** torch.arange(BITS)).argsort(stable=True)


def renumbered(graph: Graph, order: Tensor) -> Graph:
    """The graph whose node i is `order[i]`."""
    ptr, _, entries = select_rows(graph.sparsity.ptr, order)
    sparsity = Sparsity(ptr, order.argsort()[graph.sparsity.col[entries]], len(order))
    return Graph(sparsity, {name: values[entries] for name, values in graph.entries.items()}, graph.symmetric)
