"""Sources, splits and batches."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import edge_set
from sklearn.preprocessing import StandardScaler
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.utils import coalesce, to_undirected

import hoplight
from hoplight.data import Columns, assemble
from hoplight.data.splits import split
from hoplight.datasets.arxiv import ArxivDataModule
from hoplight.datasets.mutag import MUTAGDataModule
from hoplight.datasets.npz import NpzDataModule
from hoplight.datasets.pyg import PyGDataModule
from hoplight.datasets.tu import TUDataModule
from hoplight.engine import locality
from hoplight.graph import Graph
from hoplight.messages import UserError


def test_mutag_is_what_pyg_reads():
    data = MUTAGDataModule()
    shutil.copytree(data.path, "pyg/MUTAG/raw")
    theirs = TUDataset("pyg", "MUTAG")
    for batch in data.predict_dataloader():
        expected = next(iter(DataLoader(theirs[batch.item_ids], 256)))
        assert torch.equal(batch.x, expected.x) and torch.equal(batch.y, expected.y)
        assert torch.equal(batch.batch, expected.batch)
        edges = batch.graph.edges
        torch.testing.assert_close(
            coalesce(edges["edge_index"], edges["edge_attr"]), coalesce(expected.edge_index, expected.edge_attr)
        )
    assert [len(items) for items in data.split.values()] == [150, 19, 19]
    assert int((data.dataset.y == data.dataset.classes.index("mutagenic")).sum()) == 125


def test_every_training_graph_comes_once_an_epoch_with_its_own_edges():
    data = MUTAGDataModule(batch_size=7)
    loader, whole, ptr = data.train_dataloader(), data.encoded().graph.edges["edge_index"], data.dataset.graph_ptr
    first, second = list(loader), list(loader)
    assert sorted(torch.cat([b.item_ids for b in first]).tolist()) == data.split["train"].tolist()
    assert not torch.equal(first[0].item_ids, second[0].item_ids)
    for batch in first:
        nodes = torch.cat([torch.arange(ptr[g], ptr[g + 1]) for g in batch.item_ids])
        assert torch.equal(batch.x, data.encoded().x[nodes])
        assert edge_set(nodes[batch.graph.edges["edge_index"]]) == edge_set(whole[:, torch.isin(whole[0], nodes)])


def test_arxiv_is_symmetrised_with_its_split_and_names():
    data, graph = ArxivDataModule(str(samples.arxiv_zip())), samples.communities()
    assert edge_set(data.encoded().graph.edges["edge_index"]) == edge_set(to_undirected(graph.edge_index))
    assert data.split["val"].tolist() == list(range(30, 45))
    assert data.dataset.classes == ["cs na", "cs mm", "cs lo"] and data.dataset.about["official"] is False
    torch.testing.assert_close(data.encoded().x, graph.x)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 9)), max_size=30), st.booleans())
def test_repeats_merge_to_the_heaviest(rows, directed):
    table, expected = torch.tensor(rows, dtype=torch.long).view(-1, 3), {}
    for a, b, weight in rows:
        for pair in [(a, b)] if directed else [(a, b), (b, a)]:
            expected[pair] = max(weight, expected.get(pair, 0))
    dataset = assemble(
        "toy", table[:, :2].T, 6, torch.arange(6) % 2, ["a", "b"], edge_weight=table[:, 2], directed=directed
    )
    edges = dataset.graph().edges
    assert sorted(
        zip(map(tuple, edges["edge_index"].T.tolist()), edges["edge_weight"].tolist(), strict=True)
    ) == sorted(expected.items())


@given(st.lists(st.integers(0, 4), min_size=30, max_size=90), st.integers(2, 10), st.booleans())
def test_folds_are_stratified_disjoint_and_test_everything_once(labels, folds, grouped):
    y, groups = torch.tensor(labels), torch.arange(len(labels)) // 2
    dataset = assemble("toy", torch.zeros(2, 0), len(y), y, list("abcde"), groups=groups if grouped else None)
    splits = [split(dataset, folds, fold, 0) for fold in range(folds)]
    times_tested = torch.cat([s["test"] for s in splits]).bincount(minlength=len(y))
    assert times_tested.min() >= 1
    if not grouped:  # Only a class that cannot reach every fold is tested twice.
        assert (times_tested[y.bincount()[y] >= folds] == 1).all()
    for parts in splits:
        assert sorted(torch.cat([*parts.values()]).tolist()) == list(range(len(y)))
        if grouped:
            assert sum(len(groups[items].unique()) for items in parts.values()) == len(groups.unique())
        else:
            assert (y[parts["test"]].bincount(minlength=5) - y.bincount(minlength=5) / folds).abs().max() < 1


def test_encoding_is_fitted_on_training_rows():
    numbers, train = torch.randn(20, 2) * 5 + 3, torch.arange(20) < 10
    columns = Columns(numbers, codes=(torch.arange(20) // 5)[:, None], categories={"c": list("abcd")}, scale=True)
    x = columns.encode(columns.fit(train))
    np.testing.assert_allclose(x[:, :2], StandardScaler().fit(numbers[train]).transform(numbers), atol=1e-5)
    assert x[:, 2:].sum(0).tolist() == [5, 5] and not x[10:, 2:].any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": None}, r"has no \*_A.txt"),
        ({"A": ["1, 2", "2,"]}, "TOY_A.txt: row 2 is cut short"),
        ({"A": ["1, 2", "2, 1, 3"]}, "TOY_A.txt.*line 2"),
        ({"A": ["1, 2", "3, 4"]}, "row 2 joins two different graphs"),
        ({"A": ["1, 91"]}, "row 1 names a node outside the 90"),
        ({"graph_labels": [0, 1] * 10}, "row 61 names a graph that is not among the 20"),
        ({"graph_labels": [1] * 31}, "Two or more"),
        ({"node_labels": [0] * 89}, "node_labels.txt has 89 rows, but the other files call for 90"),
        ({"node_attributes": ["inf"] * 90}, "not finite"),
    ],
)
def test_inconsistent_tu_files(changes, message):
    with pytest.raises(UserError, match=message):
        samples.train(data="tu", **{"data.path": samples.tu_zip(**changes)})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"raw/node-feat": None}, "has no raw/node-feat"),
        ({"raw/edge": samples.csv_gz([[0, 1]] * 999)[:30]}, "edge.csv.gz is cut short"),
        ({"raw/edge": samples.csv_gz([[0, 1]])}, "edge.csv.gz has 1 rows"),
        ({"raw/node-label": samples.csv_gz([[2, 1]] * 60)}, "2 targets"),
        ({"split/time/test": samples.csv_gz([50, 3])}, "row 2 of the test split is in another split"),
        ({"../../escape": b""}, "leaves its folder"),
    ],
)
def test_inconsistent_ogb_files(changes, message):
    with pytest.raises(UserError, match=message):
        samples.train(data="arxiv", **{"data.path": samples.arxiv_zip(**changes)})


def test_archives_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr("hoplight.data.sources.MAX_BYTES", 10_000)
    for archive in (
        samples.arxiv_zip(big=bytes(10_001)),
        samples.arxiv_zip("b.zip", **{"raw/edge": samples.csv_gz([0] * 9999)}),
    ):
        with pytest.raises(UserError, match="unpacks to more than"):
            samples.train(data="arxiv", **{"data.path": archive})


@pytest.mark.parametrize("make", [samples.tu_zip, samples.arxiv_zip, samples.npz])
def test_any_damage_to_an_archive_is_read_or_refused(make):
    path, rng = make(), np.random.default_rng(0)
    whole, reader = (
        path.read_bytes(),
        {"TOY": TUDataModule, "arxiv": ArxivDataModule, "graph": NpzDataModule}[path.stem],
    )
    refused = 0
    for at in rng.integers(len(whole), size=60):
        path.write_bytes(whole[:at] + rng.bytes(3) + whole[at + 3 :] * int(at % 4 > 0))
        try:
            reader(path=str(path)).read(path)
        except UserError:
            refused += 1
    assert refused > 30


def test_pickles_are_never_opened_unchecked():
    class Trap:
        def __reduce__(self):
            return Path("opened").touch, ()

    samples.write_zip("cora.zip", {"ind.cora.test.index": pickle.dumps(Trap())})
    with pytest.raises(UserError, match="wrong checksum and was not opened"):
        samples.train(data="cora", **{"data.path": "cora.zip"})
    with pytest.raises(UserError, match="pickle"):
        samples.train(data="npz", **{"data.path": samples.npz(y=np.array([Trap()]))})
    torch.save({"format": 1, "trap": Trap()}, "bad.ckpt")
    with pytest.raises(UserError, match="holds more than tensors"):
        hoplight.load("bad.ckpt")
    assert not Path("opened").exists()


def test_pyg_objects():
    graph = samples.communities()
    graph.y = graph.y[:, None]  # [N, 1] must not broadcast
    graph.train_mask, graph.test_mask = torch.arange(60) < 40, torch.arange(60) >= 40
    result = hoplight.train(data=graph, trainer={"max_epochs": 30}, out="run")
    assert result["counts"] == {"train": 35, "val": 5, "test": 20} and result["metrics"]["test/acc"] > 0.8
    assert len(hoplight.predict("run", data=samples.communities(30, seed=1))) == 30

    graphs = [samples.communities(10 + i, seed=i).update({"y": torch.tensor([i / 7])}) for i in range(20)]
    data = PyGDataModule(graphs)
    assert (data.spec["level"], data.spec["kind"], len(data.encoded().x)) == ("graph", "values", 390)
    assert samples.train("--data=samples.communities", "--data.source_args={nodes: 100}")["counts"]["train"] == 80
    graphs[3].edge_index[0, 0] = 13
    with pytest.raises(UserError, match="graph 3 has an edge"):
        hoplight.train(data=graphs)


def test_targets_are_scaled_by_the_training_items_alone():
    graph, train = samples.communities(), torch.arange(60) < 40
    graph.update({"y": torch.randn(60) + 100 * ~train, "train_mask": train, "test_mask": ~train})
    data = PyGDataModule(graph)
    scaler = StandardScaler().fit(graph.y[data.split["train"], None])
    assert data.spec["mean"] + data.spec["std"] == pytest.approx([*scaler.mean_, *scaler.scale_], rel=1e-5)


def test_the_local_order_brings_communities_together(monkeypatch):
    monkeypatch.setattr(locality, "CACHED", 0)
    source = torch.arange(2000).repeat(8)
    target = (source + 20 * torch.randint(100, source.shape)) % 2000  # node i is in community i % 20
    order = locality.local_order(Graph.from_edges(to_undirected(torch.stack([source, target])), 2000).sparsity)
    assert sorted(order.tolist()) == list(range(2000))
    assert (order % 20).diff().count_nonzero() < 400  # 1,999 before


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf")])
def test_bad_weights_are_refused(weight):
    with pytest.raises(UserError, match="edge row 2 has a negative, infinite or missing weight"):
        assemble("toy", torch.eye(2), 2, torch.arange(2), ["a", "b"], edge_weight=torch.tensor([1, weight]))
