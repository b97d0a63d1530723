"""Run on several ranks: checks that the ranks together give one rank's logits and gradients."""

import copy
import itertools
import os

import samples
import torch
import torch.distributed as dist

from hoplight.data import full
from hoplight.data.cache import cached
from hoplight.datasets.pyg import PyGDataModule
from hoplight.engine import locality, ranks
from hoplight.engine.norm import adopt_batch_norms
from hoplight.engine.ops import backend
from hoplight.tasks import Task
from hoplight.tasks.outputs import outputs


def cases(world):
    """Each a graph, whether it is directed, and its nodes' owners (None: METIS)."""
    graph = samples.communities(90, features=6)
    graph.edge_index = torch.cat([graph.edge_index, torch.tensor([[4], [4]])], dim=1)
    graph.edge_weight, graph.edge_attr = torch.rand(graph.num_edges), torch.randn(graph.num_edges, 2)
    graph.train_mask, graph.test_mask = torch.arange(90) < 25, torch.arange(90) > 70
    thirds = torch.arange(90) * world // 90  # only rank 0 has training nodes
    island = graph.edge_subgraph((thirds[graph.edge_index] == 0).sum(0) != 1)  # rank 0 has no boundary
    words = graph.clone().update({"x": (torch.rand(90, 200) < 0.03).float()})
    return [
        (graph, False, None),
        (graph, True, thirds),
        (island, True, thirds),
        (words, False, None),
        (graph, True, thirds * 0),
    ]


def step(task, data):
    (batch,) = data.loader(data.split["train"], train=True, model=task)
    for norm in adopt_batch_norms(task):
        norm.spans_ranks = batch.share.split
    loss = task.loss(task(batch), batch)
    loss.backward(loss.new_tensor(batch.share.targets / batch.share.step_targets))
    gradient = torch.cat([weight.grad.flatten() for weight in task.parameters()])
    return outputs(task, data), ranks.sum_over_ranks(gradient)


def main():
    torch.manual_seed(0)
    models = [{"layer": samples.LAYERS[name]} for name in samples.LAYERS]
    models.append({"layer": "hoplight.models.GINLayer", "edge_features": True})
    expected = []
    for (graph, directed, owners), model in itertools.product(cases(int(os.environ["WORLD_SIZE"])), models):
        data = PyGDataModule(graph, directed=directed)
        task = Task(data.spec, hidden_channels=[40, 8], norm="batch", residual=True, **model).double()
        expected.append((graph, directed, owners, copy.deepcopy(task), step(task, data)))

    dist.init_process_group("gloo")
    locality.CACHED = 0  # and number their nodes differently from the whole graph
    backend.LARGE = 0 if dist.get_rank() == 1 else backend.LARGE  # parts of different sizes get different kernels
    for graph, directed, owners, task, whole in expected:
        data = PyGDataModule(graph, directed=directed)
        full.cached = cached if owners is None else lambda *_, owners=owners: owners
        for ours, theirs in zip(step(task, data), whole, strict=True):
            assert (ours - theirs).norm() <= 1e-9 * theirs.norm(), (task.hparams["layer"], directed, owners)
        assert owners is not None or len(data.test_dataloader().batches[0].x) < 60
    dist.destroy_process_group()
