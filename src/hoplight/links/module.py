"""The data module of link prediction. It wraps any source of one graph, and decides which edges each stage may see."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from hoplight.data import Dataset, GraphDataModule
from hoplight.data.encoded import Encoded
from hoplight.data.loaders import Redrawn, Repeated
from hoplight.data.module import Batches
from hoplight.data.sources import existing
from hoplight.data.spec import Spec
from hoplight.data.splits import Split
from hoplight.data.transforms import build_transform, seeded, transformed
from hoplight.engine import ranks
from hoplight.engine.batch import GraphData, Share
from hoplight.links import edges
from hoplight.links.negatives import Negatives
from hoplight.links.pair_features import PairFeatures
from hoplight.links.published import Published, read_published
from hoplight.links.rows import Rows
from hoplight.links.steps import MessageGraph, first_is_true
from hoplight.messages import UserError, silence

ROUNDS = 4  # An epoch hides each training edge once, and at most one in this many at a time.
MAX_STEP = 2**17  # edges, unless --data.batch_size says otherwise


class Visible(GraphDataModule):
    """The nodes with some of the edges. All that a model is given is computed from this, so no other edge can leak."""

    def __init__(self, dataset: Dataset, pre_transform: Any, node_inputs: list[str]) -> None:
        super().__init__(pre_transform=pre_transform, node_inputs=node_inputs)
        self.dataset, self.split = dataset, {"train": torch.arange(dataset.num_nodes)}


class LinkDataModule(GraphDataModule):
    """The items are the source's edges. Training, validation and test all pass messages along training edges only.

    Args:
        source: The data module that reads the graph. Its options apply.
        negatives: For each training edge: how many in all, how many near ones, and how many similar ones.
    """

    def __init__(self, source: GraphDataModule, negatives: tuple[int, int, int] = (1, 0, 0)) -> None:
        shared = "batch_size", "fanout", "folds", "fold", "split_seed", "pre_transform", "train_transform"
        super().__init__(**{name: getattr(source, name) for name in (*shared, "node_inputs")})
        self.source, self.negatives = source.for_links(), negatives

    def default_model(self) -> str:
        return "link-net"

    def files(self) -> list[Any]:
        return [*self.source.files(), *([existing(self.source.links, "--data.links")] if self.source.links else [])]

    def sources(self) -> list[GraphDataModule]:
        return [self, self.source]

    @cached_property
    def published(self) -> Published | None:
        return read_published(self.files()[-1], self.source.dataset.node_ids()) if self.source.links else None

    @cached_property
    def dataset(self) -> Dataset:
        graph = self.source.dataset
        if graph.level != "node":
            raise UserError("Links are predicted within one graph, but this data is many graphs. Drop --task link.")
        if self.source.changes_on_access():
            raise UserError("This data set's transform could show held-out edges. Give it as --data.train_transform.")
        if self.published:
            graph = edges.with_published_edges(graph, self.published, self.source.links)
        return edges.as_pairs(graph)

    def split_of(self, fold: int) -> Split:
        return edges.split_edges(self.dataset, self.folds, fold, self.split_seed)

    @cached_property
    def spec(self) -> Spec:
        about = self.dataset.about | {"num_nodes": self.dataset.num_nodes, "nodes_hash": self.dataset.nodes_hash()}
        about["bipartite"] = self.dataset.sides is not None
        return self._visible(self.split["train"]).spec | {"level": "pair", "kind": "links", "about": about}

    def encoded(self, spec: Spec | None = None) -> Encoded:
        """The graph of the training edges or, for new data, of all."""
        items = torch.arange(len(self.dataset.y)) if self.trained else self.split["train"]
        return self._visible(items).encoded(spec or self.spec)

    def with_every_edge(self) -> Self:
        """For predicting, when nothing is held out any more."""
        return self.with_split({"train": torch.arange(len(self.dataset.y))}).for_model(self.spec)

    def for_model(self, spec: Spec, new: bool = False) -> Self:
        other = super().for_model(spec, new)
        other.source = self.source.for_model(spec, new)
        return other

    def candidates(self, stage: str) -> Tensor:
        """[2, edges, 1 + negatives] of validation or test. They depend on the data and the split's seed alone."""
        if (key := ("candidates", stage)) not in self._placed:
            self._placed[key] = self._draw_candidates(stage)
        return self._placed[key]

    def heuristics(self, stage: str) -> Tensor:
        """[edges, 1 + negatives, NAMES] of `pair_features`."""
        if (key := ("heuristics", stage)) not in self._placed:
            graph, candidates = self.message_graph(torch.device("cpu"), torch.float32), self.candidates(stage)
            features = PairFeatures(candidates.flatten(1), graph.surroundings)
            self._placed[key] = features.heuristics.unflatten(0, candidates.shape[1:])
        return self._placed[key]

    def labels_of(self, stage: str) -> Tensor:
        return first_is_true(self.candidates(stage).shape[1:])

    def protocol(self) -> str:
        if self.published and self.published.negatives:
            return f"Each edge is ranked against {self.published.against}."
        across = " across the two sides" if self.dataset.sides is not None else ""
        return f"Each edge is ranked against {self._evaluation_negatives} random non-edges{across} that share one end."

    def mode(self, world: int) -> Literal["full", "sampled"]:
        """Without sampling, each rank encodes the whole graph and scores its share of the pairs."""
        return "sampled" if self.fanout else "full"

    def step_size(self, train: bool) -> int:
        asked = self.batch_size or (1024 if self.fanout else MAX_STEP)
        return min(asked, -(-len(self.split["train"]) // ROUNDS))

    def train_dataloader(self) -> Batches:
        return self.loader(self.split["train"], train=True)

    def val_dataloader(self) -> Batches:
        return self.loader(self.split["val"])

    def loader(self, items: Tensor, train: bool = False, model: Any = None) -> Batches:
        """Of the validation or test edges, or of any training edges."""
        model = model or (self.trainer and self.trainer.lightning_module)
        placement = (model.device, model.dtype) if model else (torch.device("cpu"), torch.float32)
        for stage in "val", "test":
            if torch.equal(items, self.split[stage]):
                return Repeated([self._evaluation_step(stage, placement)])
        seed, epoch = self.epoch_keys()
        steps = -(-len(items) // self.step_size(train))
        return Redrawn(lambda: self._training_steps(items, placement, [seed, epoch()]), steps)

    def message_graph(self, device: torch.device, dtype: torch.dtype) -> MessageGraph:
        if (key := ("graph", device, dtype)) not in self._placed:
            with torch.inference_mode(False):  # Training may reuse what is prepared for an evaluation.
                self._placed[key] = MessageGraph.of(self.encoded(), self.spec, self.fanout, device, dtype)
        return self._placed[key]

    def _training_steps(self, items: Tensor, placement: tuple[Any, Any], seeds: list[int]) -> Iterator[GraphData]:
        whole, rng, pairs = self.message_graph(*placement), np.random.default_rng(seeds), self.dataset.pairs
        assert pairs is not None
        count, near, similar = self.negatives
        lookalikes = whole.surroundings.vectors.lookalikes if similar and whole.surroundings.vectors else None
        negatives = Negatives(whole.neighbours, self.dataset.sides, lookalikes)  # It knows of no held-out edge.
        if self.train_transform:
            whole = self._transformed_graph(placement, seeds)
        size = self.step_size(train=True)
        steps = torch.from_numpy(rng.permutation(items.numpy())).split(size)
        # Sampled steps are small and many, so they share a graph that hides all of their edges.
        steps_a_round = max(1, len(items) // ROUNDS // size) if self.fanout else 1
        for first in range(0, len(steps), steps_a_round):
            group = steps[first : first + steps_a_round]
            graph = whole.without(pairs[:, torch.cat(group)])
            for step in group:
                candidates = negatives.with_candidates(pairs[:, step], count, rng, near, similar)
                own, share = _own_share(len(step), sampled=bool(self.fanout))
                yield graph.step(candidates[:, own], step[own], share, train=True)

    def _transformed_graph(self, placement: tuple[Any, Any], seeds: list[int]) -> MessageGraph:
        option, nodes = "--data.train_transform", torch.arange(self.dataset.num_nodes)
        with seeded(*seeds), silence():
            data = self.encoded({**self.spec, "node_inputs": []})
            data = transformed(data, build_transform(self.train_transform, option), nodes, option)
        return MessageGraph.of(data.with_inputs(self.node_inputs), self.spec, self.fanout, *placement)

    def _evaluation_step(self, stage: str, placement: tuple[Any, Any]) -> GraphData:
        own, share = _own_share(len(self.split[stage]))
        graph = self.message_graph(*placement)
        return graph.step(self.candidates(stage)[:, own], self.split[stage][own], share, train=False)

    def _draw_candidates(self, stage: str) -> Tensor:
        dataset, items = self.dataset, self.split[stage]
        assert dataset.pairs is not None
        if self.published and self.published.negatives:
            listed = self.published.edges[stage]
            item, order = edges.item_of(dataset, listed).sort(stable=True)
            rows = order[torch.searchsorted(item, items)]
            return torch.cat([listed[:, rows, None], self.published.negatives[stage][:, rows]], dim=2)
        known = torch.cat([dataset.pairs, self.source.dataset.graph().edges["edge_index"]], dim=1)
        negatives = Negatives(Rows.of_edges(known, dataset.num_nodes), dataset.sides)
        rng = np.random.default_rng([self.split_seed, int(items.sum()), len(items)])
        return negatives.with_candidates(dataset.pairs[:, items], self._evaluation_negatives, rng)

    @property
    def _evaluation_negatives(self) -> int:
        """Validation runs in every epoch, so a large graph gets fewer."""
        return 100 if len(self.dataset.y) <= 100_000 else 20

    def _visible(self, items: Tensor) -> Visible:
        return Visible(edges.visible_graph(self.dataset, items), self.pre_transform, self.node_inputs)


def _own_share(count: int, sampled: bool = False) -> tuple[slice, Share]:
    """This rank's rows of a step. A step that is smaller than the number of ranks is not split."""
    rank, world = ranks.position()
    if count < world:
        return slice(None), Share(count if rank == 0 else 0, count, spare=rank > 0)
    return slice(rank, None, world), Share(len(range(rank, count, world)), count, split=sampled and world > 1)
