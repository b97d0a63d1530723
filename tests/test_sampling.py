from collections import Counter

import pytest
import samples
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from hoplight.data.sampling import Sampler, choose
from hoplight.datasets.pyg import PyGDataModule
from hoplight.graph import Graph
from hoplight.messages import UserError
from hoplight.tasks import Task
from hoplight.tasks.outputs import outputs


def test_every_subset_is_equally_likely():
    subsets = Counter(frozenset(column) for column in choose(torch.full((20_000,), 6), 3).T.tolist())
    assert len(subsets) == 20 and {len(subset) for subset in subsets} == {3}
    assert chisquare(list(subsets.values())).pvalue > 0.001


@given(
    st.sets(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=60), st.integers(1, 4), st.permutations(range(10))
)
def test_a_hop_holds_distinct_real_neighbours(pairs, fanout, order):
    graph, targets = Graph.from_edges(torch.tensor([*pairs], dtype=torch.long).view(-1, 2).T, 10), order[:4]
    hop, sources = Sampler(graph).hop(torch.tensor(targets), fanout)
    edges = [tuple(edge) for edge in sources[hop.edges["edge_index"]].T.tolist()]
    assert sources[:4].tolist() == targets and len(sources) == len(sources.unique())
    assert len(edges) == len(set(edges)) and set(edges) <= pairs
    for target in targets:
        drawn, there = (sum(b == target != a for a, b in some) for some in (edges, pairs))
        assert drawn == min(fanout, there)


@pytest.mark.parametrize("norm", ["gcn", "mean", "sum"])
def test_sampled_aggregates_are_unbiased(norm):
    index = torch.randint(12, (2, 90)).unique(dim=1)
    graph, x = Graph.from_edges(index, 12, torch.rand(index.size(1))), torch.randn(12, 1).double()
    hops = [Sampler(graph).hop(torch.arange(12), 2) for _ in range(1500)]
    draws = torch.stack([hop.aggregate(x[sources], norm) for hop, sources in hops])
    assert ((draws.mean(0) - graph.aggregate(x, norm)).abs() <= 4.5 * draws.std(0) / 1500**0.5 + 1e-12).all()


@pytest.mark.parametrize("model", samples.LAYERS)
def test_unlimited_fanout_and_layerwise_evaluation_equal_full_batch(model, monkeypatch):
    monkeypatch.setattr("hoplight.data.sampling.CHUNK", 40)
    full, sampled = (
        PyGDataModule(samples.communities(), directed=True, fanout=f, batch_size=7) for f in (None, [-1] * 3)
    )
    task = Task(full.spec, layer=samples.LAYERS[model], hidden_channels=8, norm="batch", residual=True).double().eval()
    everything, some = torch.arange(60), torch.tensor([3, 17, 40])
    expected = outputs(task, full)
    for batch in sampled.loader(everything, train=True, model=task):
        torch.testing.assert_close(task(batch), expected[batch.item_ids])
    sampled.fanout = [1, 1, 1]  # evaluation does not sample
    torch.testing.assert_close(outputs(task, sampled, some), expected[some])
    torch.testing.assert_close(
        outputs(task, sampled, some, embeddings=True), outputs(task, full, some, embeddings=True)
    )


@pytest.mark.parametrize("mode", ["--data.fanout=[2,2,2]", "--gpus=2"])
def test_outside_layers_are_refused_on_a_piece_of_the_graph(mode):
    flags = ["--data=npz", f"--data.path={samples.npz()}", "--trainer.accelerator=cpu", mode]
    with pytest.raises(UserError, match="GCNConv would see only a piece"):
        samples.train(*flags, "--model=torch_geometric.nn.GCNConv")
