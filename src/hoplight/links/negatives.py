"""Pairs that are not edges."""

import numpy as np
import torch
from torch import Tensor

from hoplight.links.rows import Rows
from hoplight.messages import UserError

TRIES = 30  # to keep one end of an edge, and as many again to find any pair at all


class Negatives:
    """Draws pairs that are none of `edges`, in either direction. With `sides`, a pair joins the two sides."""

    def __init__(self, edges: Rows, sides: Tensor | None, lookalikes: Tensor | None = None) -> None:
        self.edges, self.lookalikes = edges, lookalikes
        num_nodes = edges.sparsity.num_rows
        self.side = torch.zeros(num_nodes, dtype=torch.long) if sides is None else sides.long()
        self.by_side = self.side.argsort(stable=True)
        self.sizes = self.side.bincount()
        self.starts = self.sizes.cumsum(0) - self.sizes

    def with_candidates(
        self, edges: Tensor, count: int, rng: np.random.Generator, near: int = 0, similar: int = 0
    ) -> Tensor:
        """[2, edges, 1 + count]: each edge, then copies of it with one end replaced, the second and first in turn.

        In `near` of the copies the new end is a few hops from the one that stays, and in `similar` ones it has
        like features. Where that gives no negative, any node is drawn.
        """
        original = edges.repeat_interleave(count, dim=1)
        pairs, todo = original.clone(), torch.arange(original.size(1))
        copy = todo % count
        end = 1 - (todo // count + copy) % 2
        for attempt in range(2 * TRIES):
            if attempt >= TRIES:
                pairs[1 - end[todo], todo] = self._on_the_side_of(original[1 - end[todo], todo], rng)
            pairs[end[todo], todo] = self._on_the_side_of(original[end[todo], todo], rng)
            if attempt == 0 and near:
                at = todo[copy < near]
                pairs[end[at], at] = self._walk(original[1 - end[at], at], original[end[at], at], rng)
            if attempt == 0 and similar and self.lookalikes is not None:
                at = todo[copy >= count - similar]
                choice = torch.from_numpy(rng.integers(self.lookalikes.size(1), size=len(at)))
                pairs[end[at], at] = self.lookalikes[original[1 - end[at], at], choice]
            drawn, before = pairs[:, todo], original[:, todo]
            unusable = (drawn == before).all(0) | (self.side[drawn] != self.side[before]).any(0) | self._is_edge(drawn)
            if not len(todo := todo[unusable]):
                return torch.cat([edges[:, :, None], pairs.view(2, -1, count)], dim=2)
        raise UserError("Nearly every pair of nodes is an edge, so there is nothing to predict. Drop the weak edges.")

    def _is_edge(self, pairs: Tensor) -> Tensor:
        return (pairs[0] == pairs[1]) | (self.edges.find(*pairs) >= 0)

    def _on_the_side_of(self, nodes: Tensor, rng: np.random.Generator) -> Tensor:
        side = self.side[nodes]
        return self.by_side[self.starts[side] + torch.from_numpy(rng.integers(self.sizes[side].numpy()))]

    def _walk(self, start: Tensor, replaced: Tensor, rng: np.random.Generator) -> Tensor:
        """Where a random walk of two steps ends, or of three if that is needed to reach the other side."""
        nodes = self._step(self._step(start, rng), rng)
        return torch.where(self.side[nodes] == self.side[replaced], nodes, self._step(nodes, rng))

    def _step(self, nodes: Tensor, rng: np.random.Generator) -> Tensor:
        sparsity = self.edges.sparsity
        return sparsity.col[sparsity.ptr[nodes] + torch.from_numpy(rng.integers(self.edges.sizes[nodes].numpy()))]
