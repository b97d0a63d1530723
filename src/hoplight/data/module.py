"""The LightningDataModule that every source extends. A source only says which files it needs and how to read them."""

from collections.abc import Iterable
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any, Literal

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from hoplight.data.cache import digest
from hoplight.data.dataset import Dataset
from hoplight.data.full import full_batch, mark_constant, own_part
from hoplight.data.loaders import Batch, GraphLoader, Placed, Steps
from hoplight.data.parsed import cache_key, parsed
from hoplight.data.sampling import NeighbourLoader, layerwise_batch
from hoplight.data.spec import Spec, fit_spec
from hoplight.data.splits import split
from hoplight.engine import ranks
from hoplight.engine.graph import Graph
from hoplight.messages import UserError


class GraphDataModule(LightningDataModule):
    """Splits, encodes, caches and batches what `read` returns.

    Args:
        batch_size: Graphs (default 32) or sampled seed nodes (default 1024) a step, over all ranks together.
        fanout: Train on sampled neighbourhoods: neighbours a hop, nearest hop first, -1 for all.
        folds: Where the data has no split of its own: one fold tests, and a fold's worth of the rest validates.
        fold: Which fold tests, or which of the data's own splits to use.
        split_seed: Seeds the folds, apart from the training seed.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        fanout: list[int] | None = None,
        folds: int = 10,
        fold: int = 0,
        split_seed: int = 0,
    ) -> None:
        super().__init__()
        for name, value, least in ("batch_size", batch_size, 1), ("folds", folds, 2), ("split_seed", split_seed, 0):
            if value is not None and value < least:
                raise UserError(f"--data.{name} is {value}. Give {least} or more.")
        if fanout is not None and not (fanout and all(k > 0 or k == -1 for k in fanout)):
            raise UserError(f"--data.fanout is {fanout}. Give a positive number, or -1 for all, for each layer.")
        self.batch_size, self.fanout = batch_size, fanout
        self.folds, self.fold, self.split_seed = folds, fold, split_seed
        self.trained: Spec | None = None  # a trained model's spec, when this is new data to predict on
        self._placed: dict[tuple[Any, ...], Placed] = {}

    def files(self) -> list[Path]:
        """The files or folders that `read` needs, downloaded if need be. With none, nothing is cached."""
        return []

    def read(self, *files: Path) -> Dataset:
        raise NotImplementedError

    @cached_property
    def dataset(self) -> Dataset:
        return parsed(self.read, self.files(), self._cache_key)

    @cached_property
    def _cache_key(self) -> str:
        """Taken once, before anything is read: from then on `vars` also holds what came of the data."""
        usual = vars(GraphDataModule())
        own = {name: value for name, value in vars(self).items() if name not in usual and not name.startswith("_")}
        return cache_key(self.read, self.files(), [type(self).__name__, own, self.trained])

    @cached_property
    def split(self) -> dict[str, Tensor]:
        return split(self.dataset, self.folds, self.fold, self.split_seed)

    def hashes(self) -> dict[str, str]:
        return {"data_hash": self.dataset.digest, "split_hash": digest(self.split.values())}

    @cached_property
    def spec(self) -> Spec:
        return self.trained or fit_spec(self.dataset, self.split["train"])

    @cached_property
    def x(self) -> Tensor:
        return self.dataset.nodes.encode(self.spec["nodes"])

    def graph(self, dtype: torch.dtype = torch.float32) -> Graph:
        """The whole graph, with its edge features encoded if they are the ones in the spec."""
        graph, edges, encoding = self.dataset.graph(), self.dataset.edges, self.spec["edges"]
        if edges and encoding and edges.categories.keys() >= encoding["categories"].keys():
            graph.entries["edge_attr"] = edges.encode(encoding).to(dtype)
        return graph

    def mode(self, world: int) -> Literal["graphs", "sampled", "partitioned", "full"]:
        if self.dataset.graph_ptr is None:
            return "sampled" if self.fanout else "partitioned" if world > 1 else "full"
        if self.fanout:
            raise UserError(
                "--data.fanout samples one large graph, but this data is many graphs. Use --data.batch_size."
            )
        return "graphs"

    def nodes_per_step(self) -> float:
        share = 1 if self.dataset.graph_ptr is None else min(1, (self.batch_size or 32) / len(self.dataset.y))
        return share * (len(self.dataset.ptr) - 1)

    def train_dataloader(self) -> Iterable[Batch]:
        return self.loader(self.split["train"], train=True)

    def val_dataloader(self) -> Iterable[Batch]:
        return Steps(self.loader(self.split["val"]))  # the same every epoch, so built once

    def test_dataloader(self) -> Iterable[Batch]:
        return self.loader(self.split["test"])

    def predict_dataloader(self) -> Iterable[Batch]:
        return self.loader(torch.arange(len(self.dataset.y)))

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return batch  # the loaders build it there, and may keep features on the host on purpose

    @torch.inference_mode(False)  # training may reuse what is prepared for an evaluation
    def loader(self, items: Tensor, train: bool = False, model: Any = None) -> Iterable[Batch]:
        """Batches of these items, on the device and in the precision of the model."""
        model = model or (self.trainer and self.trainer.lightning_module)
        key = (model.device, model.dtype) if model else (torch.device("cpu"), torch.float32)
        mode = self.mode(ranks.position()[1])
        if key not in self._placed:
            self._placed[key] = self._place(mode, *key)
        data = self._placed[key]
        epoch = partial(getattr, self.trainer, "current_epoch") if self.trainer else count().__next__
        if mode == "graphs":
            size = self.batch_size or 32
            return GraphLoader(data, items, size, epoch) if train else GraphLoader(data, items, 8 * size)
        if self.fanout and train:
            return NeighbourLoader(data, items, self.batch_size or 1024, epoch, self.fanout)
        return Steps(layerwise_batch(data, items) if self.fanout else full_batch(data, items))

    def _place(self, mode: str, device: torch.device, dtype: Any) -> Placed:
        graph = self.graph(dtype)
        if mode in ("graphs", "sampled"):
            x = self.x if mode == "sampled" else self.x.to(device, dtype)
            return Placed(self.dataset, x, graph.to(device), device, dtype)
        graph, nodes = own_part(graph, self.dataset.digest, device)
        # Read through a second mapping of the cache, which goes at once, and other ranks' rows with it.
        files = self.files()
        columns = (parsed(self.read, files, self._cache_key) if files else self.dataset).nodes.take(nodes)
        x = columns.encode(self.spec["nodes"]).to(device, dtype)
        mark_constant(graph, x, len(self.dataset.y))
        return Placed(self.dataset, x, graph, device, dtype, nodes)
