"""The nodes' features with length 1, so that their dot products are cosines."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array, diags_array, issparse
from torch import Tensor

from hoplight.data.transforms import seeded
from hoplight.engine.ops.pairs import crossed_dots
from hoplight.engine.ops.sparse import Csr
from hoplight.links.rows import Rows, largest

LOOKALIKES = 100
CHUNK = 2**14  # pairs at once


class Vectors:
    """Dense features, centred."""

    def __init__(self, x: Tensor) -> None:
        self.own: Any = F.normalize(x - x.mean(0))

    def smoothed(self, neighbours: Rows) -> Any:
        """Each node's vector averaged with its neighbours', as GCN does it, and given length 1 again."""
        inverse_root = (1 + neighbours.sizes).rsqrt()
        around = Csr(neighbours.sparsity, inverse_root[neighbours.sparsity.col]) @ self.own
        return F.normalize(around.addcmul_(self.own, inverse_root[:, None]), out=around)

    def cosines(self, pairs: Tensor, smoothed: Any) -> Tensor:
        return crossed_dots(pairs, self.own, smoothed)

    @cached_property
    def lookalikes(self) -> Tensor:
        """[nodes, LOOKALIKES]: the nodes with the most similar features. It takes time for every pair of nodes."""
        own = _dense(self.own)
        return torch.cat([largest(part @ own.T, min(LOOKALIKES, len(own))) for part in own.split(256)])


class WordVectors(Vectors):
    """Bags of words, weighted by tf-idf. They stay sparse."""

    def __init__(self, x: Tensor) -> None:
        row, col = x.nonzero(as_tuple=True)
        rarity = ((1 + len(x)) / (1 + col.bincount())).log() + 1
        self.own = _unit_rows(csr_array(((x[row, col] * rarity[col]).numpy(), (row, col)), shape=tuple(x.shape)))

    def smoothed(self, neighbours: Rows) -> Any:
        inverse_root, sparsity = (1 + neighbours.sizes).rsqrt(), neighbours.sparsity
        shape = (sparsity.num_rows, sparsity.num_cols)
        adjacency = csr_array((inverse_root[sparsity.col].numpy(), sparsity.col.numpy(), sparsity.ptr.numpy()), shape)
        return _unit_rows((adjacency + diags_array(inverse_root.numpy())) @ self.own)

    def cosines(self, pairs: Tensor, smoothed: Any) -> Tensor:
        found = []
        for u, v in (chunk.numpy() for chunk in pairs.split(CHUNK, dim=1)):
            own_u, own_v, around_u, around_v = self.own[u], self.own[v], smoothed[u], smoothed[v]
            crossed = ((own_u * around_v).sum(1) + (around_u * own_v).sum(1)) / 2
            found.append(np.stack([(own_u * own_v).sum(1), crossed, (around_u * around_v).sum(1)], axis=1))
        return torch.from_numpy(np.concatenate(found)).float()


def node_vectors(x: Tensor) -> Vectors:
    x = x.detach().float().cpu()
    are_words = x.min() >= 0 and x.count_nonzero() < 0.1 * x.numel()
    return WordVectors(x) if are_words else Vectors(x)


def compressed(vectors: Any, width: int) -> Tensor:
    """Dense vectors of at most that width, with about the same dot products."""
    vectors = _dense(vectors)
    if vectors.size(1) <= width:
        return vectors
    with seeded(0):
        left, singular_values, _ = torch.svd_lowrank(vectors, min(width, len(vectors)))
    return left * singular_values


def _dense(vectors: Any) -> Tensor:
    return torch.from_numpy(vectors.toarray()) if issparse(vectors) else vectors


def _unit_rows(matrix: Any) -> Any:
    lengths = np.sqrt(matrix.power(2).sum(1))
    matrix.data /= np.repeat(lengths, np.diff(matrix.indptr))
    matrix.sort_indices()
    return matrix
