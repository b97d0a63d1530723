"""Uses a trained model on a graph: scores given pairs, and finds each node's best missing links."""

from collections.abc import Iterator
from typing import Any

import torch
from scipy.sparse import csr_array
from torch import Tensor

from hoplight.engine.batch import Share
from hoplight.links.module import LinkDataModule
from hoplight.links.pair_features import PairFeatures
from hoplight.links.rows import Rows, largest
from hoplight.links.vectors import compressed

EXACT = 12_000_000  # Up to this many pairs, every one is scored.
SHORTLIST = 25  # Otherwise this many more than are asked for come from each of two searches.
PAIRS = 2**18  # at once
BLOCK = 2**23  # dot products at once
MULTIPLICATIONS = 2.5e12  # Features are compressed if the search by dot product would take more.


class Ranker:
    """The nodes are embedded once, on every known edge."""

    @torch.no_grad()
    def __init__(self, task: Any, data: LinkDataModule) -> None:
        self.task, self.dataset = task, data.dataset
        self.graph = data.message_graph(task.device, task.dtype)
        self.known = Rows.of(*data.encoded().graph.edges["edge_index"], *[self.dataset.num_nodes] * 2)
        self.everyone = torch.arange(self.dataset.num_nodes)
        step = self.graph.step(self.everyone.expand(2, -1)[:, :, None], None, Share(), train=False)
        self.nodes = task(step, embeddings=True)
        self.sources = task.decoder.as_source(self.nodes)

    @torch.no_grad()
    def logits(self, pairs: Tensor) -> Tensor:
        device, dtype, found = self.task.device, self.task.dtype, []
        for chunk in pairs.split(PAIRS, dim=1):
            common = inputs = None
            if self.task.decoder.uses_pair_features:
                features = PairFeatures(chunk, self.graph.surroundings)
                common, inputs = features.common_matrix(None, device, dtype), features.as_inputs(device, dtype)
            found.append(self.task.decode(self.sources, self.nodes, chunk.to(device), common, inputs).cpu())
        return torch.cat(found)

    def is_exact(self) -> bool:
        return len(self.nodes) ** 2 <= EXACT or self.task.hparams["decoder"] == "dot"

    def top(self, count: int) -> tuple[Tensor, Tensor]:
        """Pairs and their logits: for each node in turn, its best links that are not edges yet, best first."""
        pairs, logits = [], []
        for rows, candidates in self._candidates(count):
            asked = torch.stack([rows[:, None].expand_as(candidates), candidates])
            valid = self._is_open(*asked)
            scores = torch.full(candidates.shape, -torch.inf).masked_scatter_(
                valid, self.logits(asked[:, valid]).float()
            )
            best, column = scores.sort(descending=True, stable=True)
            best, column = best[:, :count], column[:, :count]
            pairs.append(asked.gather(2, column.expand(2, -1, -1))[:, best > -torch.inf])
            logits.append(best[best > -torch.inf])
        return torch.cat(pairs, dim=1), torch.cat(logits)

    def _is_open(self, source: Tensor, target: Tensor) -> Tensor:
        """Whether the pair could be a new edge. A repeat of the candidate before it does not count."""
        possible = (source != target) & (self.known.find(source, target) < 0)
        possible[:, 1:] &= target[:, 1:] != target[:, :-1]
        if (sides := self.dataset.sides) is not None:
            possible &= (sides[source] != sides[target]) & (sides[source] < 2) & (sides[target] < 2)
            if self.dataset.directed:
                possible &= sides[source] == 0
        return possible

    def _candidates(self, count: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Some nodes, and [nodes, candidates] in ascending order."""
        num_nodes = len(self.nodes)
        if num_nodes**2 <= EXACT:
            for rows in self.everyone.split(max(1, PAIRS // num_nodes)):
                yield rows, self.everyone.expand(len(rows), -1)
            return
        size, vectors = min(count + SHORTLIST, num_nodes), self._search_vectors()
        for rows in self.everyone.split(max(1, PAIRS // size)):
            by_dot = torch.cat(
                [self._by_dot_product(*vectors, part, size) for part in rows.split(max(1, BLOCK // num_nodes))]
            )
            lists = [by_dot, self._by_walks(rows, size)] if self.task.decoder.uses_pair_features else [by_dot]
            yield rows, torch.cat(lists, dim=1).sort().values

    @torch.no_grad()
    def _search_vectors(self) -> tuple[Tensor, Tensor]:
        """For each end of a pair. Their dot product is the decoder's, plus about what it gives to alike features."""
        decoder, surroundings = self.task.decoder, self.graph.surroundings
        sources = self.sources * decoder.scale / self.nodes.size(1) ** 0.5
        if not (decoder.uses_pair_features and surroundings.vectors):
            return sources, self.nodes
        affordable = max(16, int(MULTIPLICATIONS / len(self.nodes) ** 2) - self.nodes.size(1))
        features = compressed((surroundings.smoothed + surroundings.vectors.own) / 2, affordable).to(self.nodes)
        return torch.cat([sources, decoder.weight_of_likeness() * features], 1), torch.cat([self.nodes, features], 1)

    def _by_dot_product(self, sources: Tensor, targets: Tensor, rows: Tensor, size: int) -> Tensor:
        """The nodes with the largest dot product with each of these consecutive ones, less its known links."""
        products = sources[rows[0] : rows[-1] + 1] @ targets.T
        known = slice(int(self.known.sparsity.ptr[rows[0]]), int(self.known.sparsity.ptr[rows[-1] + 1]))
        products[self.known.row[known] - rows[0], self.known.sparsity.col[known]] = -torch.inf
        if (sides := self.dataset.sides) is not None:
            products.masked_fill_((sides[rows, None] != 1 - sides).to(products.device), -torch.inf)
        return largest(products, size).cpu()

    def _by_walks(self, rows: Tensor, size: int) -> Tensor:
        """The nodes with the highest resource allocation with each of these. A short list is filled with the node."""
        neighbours = self.graph.neighbours
        ptr, col = neighbours.sparsity.ptr.numpy(), neighbours.sparsity.col.numpy()
        shape = [len(self.nodes)] * 2
        # Through a hub every pair gets almost nothing, and a hub's pairs would take most of the time.
        share = (1 / neighbours.sizes[neighbours.sparsity.col]).numpy()
        first_step = csr_array((share, col, ptr), shape)[rows.numpy()]
        first_step.data[first_step.data < 1 / (8 * size)] = 0
        first_step.eliminate_zeros()
        reached = (first_step @ csr_array((share**0, col, ptr), shape)).tocoo()
        row, target, score = (torch.from_numpy(part) for part in (reached.row, reached.col, reached.data))
        row, target = row.long(), target.long()
        score = score.masked_fill(self.known.find(rows[row], target) >= 0, 0)
        order = (row - score.double() / (score.max() + 1 if len(score) else 1)).argsort()  # by row, then by score
        place = torch.arange(len(row)) - torch.searchsorted(row, row)
        lists = rows[:, None].repeat(1, size)
        lists[row[place < size], place[place < size]] = target[order][place < size]
        return lists
