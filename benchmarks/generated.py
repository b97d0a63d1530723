"""Simulated data, and a callback that reports on a rank."""

import itertools
import json
import random
import resource
import time
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from hoplight.data import Columns, GraphDataModule, assemble
from hoplight.tasks.scores import Scores


class Citations(GraphDataModule):
    """A graph like arxiv's at any size: 7 links a node, a few hubs, 128 features, 40 classes, 54% for training."""

    def __init__(self, size: int = 169_343, **kwargs):
        super().__init__(**kwargs)
        self.size = size

    def files(self):
        return [Path(__file__)]

    def read(self, *files):
        torch.manual_seed(0)
        y, source = torch.arange(self.size) % 40, torch.randint(self.size, (7 * self.size,))
        kind = torch.where(torch.rand(len(source)) < 0.65, y[source], torch.randint_like(source, 40))
        target = ((torch.rand(len(source)) ** 3 * (self.size // 40)).long() * 40 + kind).clamp(max=self.size - 1)
        x = torch.randn(self.size, 128).add_(0.168 * torch.randn(40, 128)[y])
        stage = torch.bucketize(torch.rand(self.size), torch.tensor([0.54, 0.72])).to(torch.int8)
        return assemble(
            "generated", torch.stack([source, target]), Columns(x), y, list(map(str, range(40))), splits=stage[None]
        )


def planted(seed, count=600):
    """Random trees with two to five short paths attached. In class 1, one path has the types 1-2-3."""
    rng, graphs = random.Random(seed), []
    decoys = [path for path in itertools.product(range(4), repeat=3) if path not in ((1, 2, 3), (3, 2, 1))]
    while len(graphs) < count:
        y, types = len(graphs) % 2, [0] * rng.randint(6, 12)
        edges = [(node, rng.randrange(node)) for node in range(1, len(types))]
        for path in [(1, 2, 3) if y else rng.choice(decoys), *rng.choices(decoys, k=rng.randint(1, 4))]:
            first, tree = len(types), rng.randrange(6)
            edges += [(tree, first + rng.randrange(3)), (first, first + 1), (first + 1, first + 2)]
            types += path
        graphs.append(Data(torch.tensor(types)[:, None], to_undirected(torch.tensor(edges).T), y=torch.tensor([y])))
    return graphs


def motifs(types, edges):
    """Every path of the types 1, 2, 3."""
    both = [*edges, *((b, a) for a, b in edges)]
    return [
        (a, b, c) for a, b in both for again, c in both if again == b and [types[a], types[b], types[c]] == [1, 2, 3]
    ]


class Probe(pl.Callback):
    """Prints a line of JSON for each rank when training ends."""

    def on_fit_start(self, trainer, task):
        self.ends, self.loading, self.sent, self.graph = [], [], [], None

    def on_train_epoch_start(self, trainer, task):
        self.loading.append(0.0)
        self.idle = time.perf_counter()

    def on_train_batch_start(self, trainer, task, batch, index):
        self.loading[-1] += time.perf_counter() - self.idle  # between steps: sampling, and reading features
        self.graph = batch.prepared

    def on_train_batch_end(self, *_):
        self.idle = time.perf_counter()

    def on_train_epoch_end(self, trainer, task):
        self.ends.append(time.perf_counter())
        self.sent.append(getattr(self.graph, "bytes_sent", 0))

    def on_train_end(self, trainer, task):
        (scores,) = (callback for callback in trainer.callbacks if isinstance(callback, Scores))
        epochs = [row["time/epoch"] for row in scores.history]
        report = {
            "gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
            "ends": self.ends,
            "epochs": epochs,
        }
        report |= {"loading": sum(self.loading) / sum(epochs), "sent": self.sent}
        print("\n" + json.dumps(report) + "\n", end="", flush=True)
