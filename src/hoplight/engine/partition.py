"""Splits a graph into parts of equal work with few edges between them."""

import numpy as np
import torch
from torch import Tensor

from hoplight.engine.ops.sparse import Sparsity

NODE_COST = 70  # in edges: at width 256, a node's dense products take as long as this many of its messages


def partition(sparsity: Sparsity, parts: int) -> Tensor:
    """The rank that owns each node."""
    import pymetis
    from scipy.sparse import csr_array, triu

    size = sparsity.num_rows
    if size < 4 * parts:  # too small for METIS
        return torch.arange(size) % parts
    matrix = csr_array((np.ones(len(sparsity.col), bool), sparsity.col.numpy(), sparsity.ptr.numpy()), (size, size))
    upper = triu(matrix + matrix.T, k=1, format="csr")  # METIS wants both directions and no loops
    both, index = upper + upper.T, pymetis.zero_copy_dtype()
    adjacency = pymetis.CSRAdjacency(both.indptr.astype(index), both.indices.astype(index))
    work = (sparsity.ptr.diff() + NODE_COST).numpy().astype(index)
    split = pymetis.part_graph(parts, adjacency, vweights=work, options=pymetis.Options(seed=0))
    return torch.tensor(np.asarray(split.vertex_part), dtype=torch.long)
