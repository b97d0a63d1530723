"""The LightningDataModule that every source extends. A source only says which files it needs and how to read them."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from hoplight.data.cache import digest
from hoplight.data.dataset import Dataset
from hoplight.data.descriptors import fit_descriptors
from hoplight.data.encoded import Encoded
from hoplight.data.full import FullGraph, PartsLoader
from hoplight.data.graph_loader import GraphLoader
from hoplight.data.known_labels import AlsoWithoutLabels, KnownLabels
from hoplight.data.loaders import Redrawn, Repeated, Shuffle
from hoplight.data.parsed import cache_key, parsed
from hoplight.data.sampling import NeighbourLoader, layerwise_batch
from hoplight.data.spec import Spec, encode, fit_spec, with_transforms
from hoplight.data.split_files import with_splits_of
from hoplight.data.splits import Split, split
from hoplight.data.transforms import build_transform, pre_transformed, seeded, transformed
from hoplight.engine import ranks
from hoplight.engine.batch import GraphData
from hoplight.messages import UserError, is_installed, silence
from hoplight.names import name_of

Batches = Iterable[GraphData]


class GraphDataModule(LightningDataModule):
    """Splits, encodes, transforms, caches and batches what `read` returns.

    Args:
        batch_size: Graphs (default 32) or sampled seed nodes (default 1024) a step, over all ranks together.
        fanout: Train on sampled neighbourhoods: neighbours a hop, nearest hop first, -1 for all.
        folds: Where the data has no split of its own: one fold tests, and a fold's worth of the rest validates.
        fold: Which fold tests, or which of the data's own splits to use.
        splits: A .json or .npz file of folds, in place of the data's own split or ours.
        split_seed: Seeds the folds, apart from the training seed.
        pre_transform: Applied to each graph once, and cached. An import path, class_path and init_args, or a list.
        train_transform: Applied to a graph each time that it is trained on. It is named in the same way.
        node_inputs: Node attributes, such as pos, to add to the features x.
        descriptors: For molecules, give the model RDKit's descriptors and a Morgan fingerprint, as graph_features.
        links: For --task link, a published split of the edges: a folder or zip archive in HeaRT's layout.
    """

    trained: Spec | None = None  # A trained model's spec, when this is new data to predict on.
    reads_links = False  # If so, the edges are to be predicted, and `read` need not find any labels.
    reference_model: ClassVar[str | None] = None  # What a benchmark trains if no --model is named.

    def __init__(
        self,
        batch_size: int | None = None,
        fanout: list[int] | None = None,
        folds: int = 10,
        fold: int = 0,
        split_seed: int = 0,
        pre_transform: Any = None,
        train_transform: Any = None,
        node_inputs: list[str] | str | None = None,
        descriptors: bool = False,
        links: str | None = None,
        splits: str | None = None,
    ) -> None:
        super().__init__()
        for name, value, least in ("batch_size", batch_size, 1), ("folds", folds, 2), ("split_seed", split_seed, 0):
            if value is not None and value < least:
                raise UserError(f"--data.{name} is {value}. Give {least} or more.")
        if fanout is not None and not (fanout and all(k > 0 or k == -1 for k in fanout)):
            raise UserError(f"--data.fanout is {fanout}. Give a positive number, or -1 for all, for each layer.")
        self.batch_size, self.fanout = batch_size, fanout
        self.folds, self.fold, self.split_seed = folds, fold, split_seed
        self.pre_transform, self.train_transform = name_of(pre_transform), name_of(train_transform)
        self.node_inputs = node_inputs.split(",") if isinstance(node_inputs, str) else node_inputs or []
        self.descriptors, self.links, self.splits_file = descriptors, links, splits
        self._seed = torch.initial_seed()  # So `seed_everything` governs the shuffling, as it does a DataLoader's.
        self._placed: dict[tuple[Any, ...], Any] = {}

    # What a source defines.

    def files(self) -> list[Path]:
        """The files or folders that `read` needs, downloaded if need be. With none, nothing is cached."""
        return []

    def read(self, *files: Path) -> Dataset:
        raise NotImplementedError

    def changes_on_access(self) -> bool:
        """Whether the source is random, so that each epoch must `read_again`."""
        return False

    def read_again(self, items: Tensor) -> Dataset:
        """Just these graphs, or the one graph, afresh."""
        raise NotImplementedError

    def default_model(self) -> str:
        """The preset in configs/model/ that trains if no --model is named."""
        dataset = self.dataset
        if dataset.level == "node":
            return "node-net"
        if dataset.smiles is not None and is_installed("rdkit"):
            return "molecule-net"
        return "graph-net"

    # From the source to what a model sees.

    @cached_property
    def dataset(self) -> Dataset:
        dataset = parsed(self.read, self.files(), self._cache_key)
        return with_splits_of(self.splits_file, dataset) if self.splits_file and not self.trained else dataset

    @cached_property
    def split(self) -> Split:
        return self.split_of(self.fold)

    def split_of(self, fold: int) -> Split:
        return split(self.dataset, self.folds, fold, self.split_seed)

    def labels_of(self, stage: str) -> Tensor:
        """What the outputs of a stage are scored against."""
        return self.dataset.y[self.split[stage]]

    def protocol(self) -> str:
        """What else a reader must know to understand the scores."""
        return ""

    def sources(self) -> list["GraphDataModule"]:
        """The data modules whose code makes the batches."""
        return [self]

    @cached_property
    def spec(self) -> Spec:
        spec = fit_spec(self.dataset, self.split["train"])
        if self.descriptors:
            spec["descriptors"] = fit_descriptors(self.dataset.molecules(), self.split["train"])
        return with_transforms(spec, self.pre_transform, self.node_inputs, self.encoded)

    def encoded(self, spec: Spec | None = None) -> Encoded:
        """All the data as a model sees it in evaluation."""
        spec = spec or self.spec
        return self._pre_transformed(spec).with_inputs(spec.get("node_inputs", []))

    def transforms(self) -> list[Any]:
        """Those that run on the data after it has been read."""
        named = {"--data.pre_transform": self.pre_transform, "--data.train_transform": self.train_transform}
        return [build_transform(name, option) for option, name in named.items() if name]

    def hashes(self) -> dict[str, str]:
        given = digest([self.dataset.splits, self.dataset.groups])[:12]
        return self.dataset.hashes | {"given_split_hash": given, "split_hash": digest(self.split.values())}

    def for_model(self, spec: Spec, new: bool = False) -> Self:
        """A copy that encodes its data as a trained model expects. `new` data is also read as the model's was."""
        other = copy.copy(self)
        other.spec, other._placed = spec, {}
        if new:
            other.trained = spec
            for name in "dataset", "split", "_cache_key":
                vars(other).pop(name, None)
        return other

    def for_links(self) -> Self:
        if self.splits_file:
            raise UserError("--data.splits splits nodes or graphs. For a split of edges, give --data.links.")
        other = copy.copy(self)
        other.reads_links = True
        for name in "dataset", "split", "spec", "_cache_key":
            vars(other).pop(name, None)
        return other

    def with_split(self, parts: Split) -> Self:
        other = copy.copy(self)
        other.split, other._placed = parts, {}
        vars(other).pop("spec", None)
        return other

    # Batches.

    def train_dataloader(self) -> Batches:
        return self._also_without_labels(self.loader(self.split["train"], train=True))

    def val_dataloader(self) -> Batches:
        loader = self.loader(self.split["val"])
        return Repeated(loader) if isinstance(loader, GraphLoader) else self._also_without_labels(loader)

    def test_dataloader(self) -> Batches:
        return self.loader(self.split["test"])

    def predict_dataloader(self) -> Batches:
        return self.loader(torch.arange(len(self.dataset.y)))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if isinstance(batch, GraphData):  # Our loaders build it there, and may keep features on the host on purpose.
            return batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def mode(self, world: int) -> Literal["graphs", "sampled", "partitioned", "full"]:
        if self.dataset.level == "graph":
            if self.fanout:
                raise UserError(
                    "--data.fanout samples one large graph, but this data is many graphs. Use --data.batch_size."
                )
            return "graphs"
        if self.fanout:
            return "sampled"
        return "partitioned" if world > 1 else "full"

    def step_size(self, train: bool) -> int:
        """How many items a step predicts, at most."""
        if self.dataset.level == "graph":
            return (self.batch_size or 32) * (1 if train else 8)
        return (self.batch_size or 1024) if self.fanout and train else len(self.dataset.y)

    def loader(self, items: Tensor, train: bool = False, model: Any = None) -> Batches:
        """Batches of these items, on the device and in the precision of the model."""
        model = model or (self.trainer and self.trainer.lightning_module)
        network = getattr(model, "network", None)
        # A model that can run on pieces of the graph does not rely on the nodes' numbers.
        renumber = getattr(network, "hops", None) is not None
        placement = (model.device, model.dtype, renumber) if model else (torch.device("cpu"), torch.float32, False)
        seed, epoch = self.epoch_keys()
        shuffled = train and not getattr(self.trainer, "overfit_batches", 0)
        shuffle = (lambda: np.random.default_rng([seed, epoch()])) if shuffled else None

        labels = self.known_labels(network)

        def batches(placed: Any, items: Tensor) -> Batches:
            if labels is None:
                return self._batches(placed, items, self.step_size(train), train, shuffle)
            return self._with_labels(labels, placed, items, train, shuffle)

        def draw() -> Batches:
            with seeded(seed, epoch(), int(items[0])), silence(), torch.inference_mode(False):
                data = self._draw(items, train)
                own_items = items if data.graph_ptr is None else torch.arange(len(items))
                return batches(self._place(data, placement[0], placement[1], False), own_items)

        if self.changes_on_access() or (train and self.train_transform):
            steps = -(-len(items) // self.step_size(train))
            return Redrawn(draw, labels.count_steps(items, self.step_size(train), train) if labels else steps)
        with torch.inference_mode(False):  # Training may reuse what is prepared for an evaluation.
            if placement not in self._placed:
                self._placed[placement] = self._place(self.encoded(), *placement)
            return batches(self._placed[placement], items)

    def epoch_keys(self) -> tuple[int, Callable[[], int]]:
        """What an epoch's random draws depend on: a seed that all ranks share, and a function that gives the epoch."""
        epoch = partial(getattr, self.trainer, "current_epoch") if self.trainer else count().__next__
        return ranks.from_first(lambda: self._seed), epoch

    def known_labels(self, network: Any) -> KnownLabels | None:
        """The training labels, if the network asks for them. New data has none."""
        if not getattr(network, "label_inputs", False) or self.trained:
            return None
        return KnownLabels(self.dataset.y, self.split["train"], self.spec)

    def _draw(self, items: Tensor, train: bool) -> Encoded:
        """The one graph, or just these graphs, after every transform."""
        if self.changes_on_access():
            data = encode(self.read_again(items), self.spec)
            if data.graph_ptr is not None:
                data, items = replace(data, item_ids=items), torch.arange(len(items))
            if self.spec.get("pre_transform"):
                data = pre_transformed(data, self.spec["pre_transform"], None, None)
        else:
            if ("pre-transformed",) not in self._placed:
                self._placed["pre-transformed",] = self._pre_transformed(self.spec)
            data = self._placed["pre-transformed",]
        if train and self.train_transform:
            option = "--data.train_transform"
            data = transformed(data.with_labels_of(items), build_transform(self.train_transform, option), items, option)
        return data.with_inputs(self.spec.get("node_inputs", []))

    def _place(self, data: Encoded, device: torch.device, dtype: Any, renumber: bool) -> Any:
        mode = self.mode(ranks.position()[1])
        if mode in ("graphs", "sampled"):
            return data.to(device, dtype, sampled=mode == "sampled")
        return FullGraph(data, device, dtype, self.dataset.hashes["data_hash"], renumber)

    def _batches(self, placed: Any, items: Tensor, size: int, train: bool, shuffle: Shuffle | None) -> Batches:
        if isinstance(placed, FullGraph):
            split = {} if self.trained else self.split
            if size < len(items):
                return PartsLoader(placed, items, size, shuffle, split)
            return Repeated([placed.batch(items, split)])
        if not self.fanout:
            return GraphLoader(placed, items, size, shuffle)
        if train:
            return NeighbourLoader(placed, items, size, shuffle, self.fanout)
        return Repeated([layerwise_batch(placed, items)])

    def _with_labels(
        self, labels: KnownLabels, placed: Any, items: Tensor, train: bool, shuffle: Shuffle | None
    ) -> Batches:
        if train:
            size = labels.step_size(self.step_size(train))
            steps = self._batches(placed, items, size, train, shuffle)
            return Redrawn(partial(labels.training_steps, steps), labels.count_steps(items, size, train))
        return Repeated(
            labels.shown_in(batch, hidden)
            for nodes, hidden in labels.passes(items)
            for batch in self._batches(placed, nodes, len(nodes), train, None)
        )

    def _also_without_labels(self, batches: Batches) -> Batches:
        network = self.trainer and getattr(self.trainer.lightning_module, "network", None)
        return AlsoWithoutLabels(batches) if getattr(network, "label_inputs", False) else batches

    def _pre_transformed(self, spec: Spec) -> Encoded:
        # The features come through a mapping of the cache that is closed when they are no longer needed. That frees
        # the rows of other ranks, and the rows in their old order.
        files = self.files()
        nodes = parsed(self.read, files, self._cache_key).nodes if files else self.dataset.nodes
        data = encode(replace(self.dataset, nodes=nodes), spec)
        if not spec.get("pre_transform"):
            return data
        encoding = spec["nodes"], spec["edges"]
        return pre_transformed(data, spec["pre_transform"], digest([self.dataset.hashes]), encoding)

    @cached_property
    def _cache_key(self) -> str:
        """Of the files and of the options that a source adds to ours."""
        computed = {name for name, member in vars(GraphDataModule).items() if isinstance(member, cached_property)}
        ours = {*vars(GraphDataModule()), *computed, "trained"}
        options = {name: value for name, value in vars(self).items() if name not in ours and not name.startswith("_")}
        return cache_key(self.read, self.files(), [type(self).__name__, options, self.trained])
