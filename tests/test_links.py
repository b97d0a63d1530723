"""Link prediction: no held-out edge reaches a model, and the scores are what NetworkX and scikit-learn give."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import samples
import torch
from forked import train_on_ranks
from hypothesis import given
from hypothesis import strategies as st
from samples import build, edge_set
from scipy.stats import rankdata
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import average_precision_score, roc_auc_score

import hoplight
from hoplight.baselines import catalogue
from hoplight.links import ranking
from hoplight.links.negatives import Negatives
from hoplight.links.pair_features import PairFeatures, Surroundings
from hoplight.links.rows import Rows, largest
from hoplight.links.steps import first_is_true
from hoplight.links.vectors import node_vectors
from hoplight.messages import UserError
from hoplight.tasks.metrics import METRICS, measure

NPZ = ["--task=link", "--data=npz", "--data.path=graph.npz"]
EDGES = ["--task=link", "--data=table", "--data.edges=edges.csv"]
QUIET = ["--trainer.logger=false"]
edge_lists = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), min_size=1, max_size=30)


def train(*flags, **options):
    return samples.train(*flags, *QUIET, **options)


def unordered(index):
    return {frozenset(pair) for pair in index.flatten(1).T.tolist()}


def write_edges(*columns, header=("source", "target")):
    return samples.write_rows("edges.csv", [header, *zip(*columns, strict=True)])


@given(edge_lists)
def test_heuristics_are_networkxs(edges):
    graph = nx.empty_graph(12)
    graph.add_edges_from((a, b) for a, b in edges if a != b)
    pairs = torch.combinations(torch.arange(12)).T
    listed = pairs.T.tolist()
    ours = PairFeatures(pairs, Surroundings(Rows.of_edges(torch.tensor(edges).T, 12), None))
    common = [sorted(nx.common_neighbors(graph, *pair)) for pair in listed]
    assert ours.common.col.tolist() == sum(common, []) and ours.heuristics[:, 0].tolist() == list(map(len, common))
    for column, index in (1, nx.adamic_adar_index), (2, nx.resource_allocation_index):
        assert ours.heuristics[:, column].tolist() == pytest.approx([score for *_, score in index(graph, listed)])


@pytest.mark.parametrize("words", [True, False])
def test_similarities_are_cosines_of_tf_idf_and_of_its_gcn_average(words):
    x, graph = (torch.rand(60, 200) < (0.04 if words else 0.5)).float(), samples.communities()
    pairs = torch.randint(60, (2, 300))
    vectors = torch.tensor(TfidfTransformer().fit_transform(x.numpy()).toarray()).float()
    vectors = vectors if words else torch.nn.functional.normalize(x - x.mean(0))
    adjacency = torch.eye(60)
    adjacency[tuple(graph.edge_index)] = adjacency[tuple(graph.edge_index.flip(0))] = 1
    root = adjacency.sum(1).rsqrt()
    around = torch.nn.functional.normalize(root[:, None] * adjacency * root @ vectors)
    expected = [vectors @ vectors.T, (vectors @ around.T + around @ vectors.T) / 2, around @ around.T]
    surroundings = Surroundings(Rows.of_edges(graph.edge_index, 60), node_vectors(x))
    ours = PairFeatures(pairs, surroundings).as_inputs("cpu", torch.float32)[:, 3:6]
    torch.testing.assert_close(ours, torch.stack([matrix[tuple(pairs)] for matrix in expected], 1), atol=1e-4, rtol=0)


def test_metrics_count_ties_half():
    scores, y = torch.randint(6, (40, 13)).double() / 6, first_is_true((40, 13))
    ours, rank = measure(METRICS["links"], scores, y), rankdata(-scores, axis=1)[:, 0]
    assert ours["mrr"] == pytest.approx(np.mean(1 / rank)) and ours["hits@3"] == pytest.approx(np.mean(rank <= 3))
    assert ours["auroc"] == pytest.approx(roc_auc_score(y.flatten(), scores.flatten()))
    assert ours["ap"] == pytest.approx(average_precision_score(y.flatten(), scores.flatten()))


@given(edge_lists, st.booleans(), st.integers(0, 4))
def test_negatives_are_never_edges_and_join_the_two_sides(edges, bipartite, near):
    edges = torch.tensor(edges).T
    edges = torch.stack([edges[0], edges[1] + 20]) if bipartite else torch.stack([edges[0], edges.sum(0) + 1])
    sides = (torch.arange(40) >= 20).to(torch.int8) if bipartite else None
    negatives = Negatives(Rows.of_edges(edges, 40), sides, torch.randint(40, (40, 5)))
    drawn = negatives.with_candidates(edges, 4, np.random.default_rng(0), near, 4 - near)
    negatives = drawn[:, :, 1:]
    assert torch.equal(drawn[:, :, 0], edges) and (negatives[0] != negatives[1]).all()
    assert not unordered(negatives) & unordered(edges) and (negatives == edges[:, :, None]).any(0).all()
    assert not bipartite or (negatives[0] < 20).all() and (negatives[1] >= 20).all()


@pytest.mark.parametrize("directed", [False, True])
def test_the_folds_test_each_edge_once_and_negatives_depend_on_the_split_alone(directed):
    samples.npz(graph=samples.communities(200))
    flags = [*NPZ, f"--data.directed={directed}"]
    data, _ = build(*flags)
    splits, pairs = [data.split_of(fold) for fold in range(10)], data.dataset.pairs
    assert torch.equal(torch.cat([parts["test"] for parts in splits]).sort().values, torch.arange(pairs.size(1)))
    for parts in splits:
        assert [len(items) / pairs.size(1) for items in parts.values()] == pytest.approx([0.85, 0.05, 0.1], abs=0.01)
        assert sum(len(unordered(pairs[:, items])) for items in parts.values()) == len(unordered(pairs))
    other, _ = build(*flags, "--model=gat", "--seed_everything=5", "--task.negatives=7")
    assert torch.equal(other.candidates("test"), data.candidates("test"))
    assert not unordered(data.candidates("test")[:, :, 1:]) & unordered(pairs)


@pytest.mark.parametrize("directed", [False, True])
def test_a_step_sees_neither_its_own_edges_nor_held_out_ones(directed):
    write_edges(*samples.communities().edge_index.tolist())
    data, task = build(*EDGES, f"--data.directed={directed}")
    pairs, scored = data.dataset.pairs, []
    training = unordered(pairs[:, data.split["train"]])
    for batch in [*data.loader(data.split["train"], True, task), *data.loader(data.split["test"], False, task)]:
        own = batch.edge_label_index.view(2, *batch.y.shape)[:, :, 0]
        scored += batch.item_ids.tolist()
        assert torch.equal(own, pairs[:, batch.item_ids])
        assert unordered(batch.edge_index) == training - unordered(own)
        assert edge_set(batch.graph.edges["edge_index"]) == edge_set(batch.edge_index)
        assert torch.equal(batch.x[:, 1:].argmax(1), batch.edge_index[1].bincount(minlength=60))
        again = PairFeatures(batch.edge_label_index, Surroundings(Rows.of_edges(batch.edge_index, 60), None))
        assert torch.equal(batch.pair_features, again.as_inputs("cpu", torch.float32))
    assert sorted(scored) == sorted([*data.split["train"].tolist(), *data.split["test"].tolist()])


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--data.directed=true", "--model=gat"],
        ["--data.fanout=[3,3]", "--data.batch_size=20"],
        [
            "--data.pre_transform=AddRandomWalkPE",
            "--data.pre_transform.walk_length=3",
            "--data.node_inputs=random_walk_pe",
        ],
    ],
)
def test_other_held_out_edges_give_the_same_weights(flags):
    source, target = samples.communities().edge_index.tolist()
    weights = []
    for shift in 1, 2:
        held_out = [
            (node, (node + 25 + shift) % 60, stage)
            for stage, first in (("val", 0), ("test", 9))
            for node in range(first, first + 9)
        ]
        rows = [*((a, b, "train") for a, b in zip(source, target, strict=True)), *held_out]
        write_edges(
            *zip(*rows, strict=True),
            [1 + len(row[2]) * (1 + shift * (row[2] != "train")) for row in rows],
            header=["source", "target", "split", "weight"],
        )
        train(*EDGES, *flags, "--model.keep_epoch=last", out=f"run{shift}")
        weights.append(samples.last(f"run{shift}")["state_dict"])
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_on_a_random_graph_the_roc_auc_is_a_half():
    write_edges(*np.random.default_rng(0).integers(1000, size=(2, 10_000)))
    assert train(*EDGES, "--trainer.max_epochs=6")["metrics"]["test/auroc"] == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    "flags",
    [
        ["--task.decoder=dot"],
        ["--task.decoder=mlp", "--model=sage", "--model.num_layers=2"],
        ["--model=torch_geometric.nn.GraphSAGE", "--model.num_layers=2"],
        ["--data.fanout=[4,4]", "--data.batch_size=200", "--trainer.max_epochs=4"],
        ["--data.train_transform=custom.drop_edges"],
    ],
)
def test_it_learns(flags):
    rng = np.random.default_rng(0)
    source = rng.integers(300, size=1500)
    write_edges(source, source // 15 * 15 + rng.integers(15, size=1500))
    assert train(*EDGES, "--trainer.max_epochs=15", *flags)["metrics"]["test/auroc"] > 0.9


def test_a_time_column_tests_the_latest_edges_and_a_repeat_is_not_tested():
    source, target = torch.combinations(torch.arange(30))[torch.randperm(435)[:200]].T.tolist()
    dates = [str(np.datetime64("2020-01-01") + day) for day in range(201)]
    write_edges([*source, target[0]], [*target, source[0]], dates, header=["from", "to", "Date"])
    data, _ = build(*EDGES, "--data.time=date", "--data.directed=true")
    ids = data.dataset.node_ids()
    day = {(ids.index(str(a)), ids.index(str(b))): at for at, (a, b) in enumerate(zip(source, target, strict=True))}
    days = [[day[tuple(pair)] for pair in data.dataset.pairs[:, items].T.tolist()] for items in data.split.values()]
    assert max(days[0]) < min(days[1]) and max(days[1]) < min(days[2])
    assert [len(part) / 200 for part in days] == pytest.approx([0.85, 0.05, 0.1], abs=0.03)
    assert "1 held-out edges join nodes that an earlier split joins" in " ".join(data.dataset.notes)


@pytest.mark.parametrize("above", [[], [("source", "target")], [("Paper", "cites")], [("sep=", ""), ("a", "b")]])
@pytest.mark.parametrize("repeats", [True, False])
def test_an_edge_list_alone_loses_no_row_and_gains_none(above, repeats):
    rows = [[f"n{a}", f"n{b}"] for a, b in samples.communities().edge_index.T.tolist()]
    rows = rows if repeats else [[f"a{at}", f"b{at}"] for at in range(60)]
    samples.write_rows("edges.csv", [*above, *rows], ";")
    data, _ = build(*EDGES, "--data.directed=true")
    ids = np.array(data.dataset.node_ids())
    assert sorted(ids[data.dataset.pairs.T.numpy()].tolist()) == sorted(rows)


@pytest.mark.parametrize(
    ("header", "cell", "flags", "message"),
    [
        (["source", "target", "label"], lambda at: at % 2, [], "row 2.*no edge"),
        (["source", "target", "when"], lambda at: "01/02/2020", ["--data.time=when"], "row 2.*not a time"),
        (["source", "target", "split"], lambda at: "train" if at else "tst1", [], "row 2.*not one of train"),
        (["a", "b", "c"], lambda at: at, [], "--data.source and --data.destination"),
    ],
)
def test_doubtful_edge_lists_stop(header, cell, flags, message):
    write_edges(range(40), range(1, 41), map(cell, range(40)), header=header)
    with pytest.raises(UserError, match=message):
        build(*EDGES, *flags)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("decoder", ["dot", "ncn"])
def test_the_top_links_are_the_best_of_all_pairs(decoder, directed, monkeypatch):
    files = samples.tables()
    train("--task=link", "--data=table", f"--task.decoder={decoder}", data=files | {"directed": directed}, out="run")
    nodes, edges = ([row[:2] for row in table[1:]] for table in samples.rows())
    ids, known = (
        [row[0] for row in nodes],
        {*map(tuple, edges), *(() if directed else (tuple(row[::-1]) for row in edges))},
    )
    missing = [(a, b) for a in ids for b in ids if a != b and (a, b) not in known]
    every = hoplight.predict("run", **{"data.pairs": samples.write_rows("pairs.csv", [("source", "target"), *missing])})
    assert list(zip(every["source"], every["target"], strict=True)) == missing
    expected = every.groupby("source", sort=False)["score"].nlargest(3)
    for exact in ranking.EXACT, 0:
        monkeypatch.setattr(ranking, "EXACT", exact)
        top = hoplight.predict("run", top=3)
        assert top["source"].tolist() == np.repeat(ids, 3).tolist()
        found = top.merge(every, on=["source", "target"])
        assert found["score_x"].tolist() == pytest.approx(found["score_y"].tolist(), abs=1e-5) and len(found) == 180
        assert np.isclose(top["score"], expected, atol=1e-5).mean() >= (1 if exact or decoder == "dot" else 0.9)


@given(st.integers(1, 3000), st.integers(1, 12))
def test_largest_is_topk(columns, count):
    values = torch.randn(3, columns + count)
    assert torch.equal(largest(values, count), values.topk(count).indices)


def test_a_bipartite_graph_gets_links_across_and_pairs_by_the_users_ids(capsys):
    rng = np.random.default_rng(0)
    write_edges(rng.integers(30, size=200), rng.integers(25, size=200), header=["user_id", "item_id"])
    with pytest.raises(UserError, match="--data.bipartite"):
        train(*EDGES)
    train(*EDGES, "--data.bipartite=true", out="run")
    assert "across the two sides" in capsys.readouterr().out
    top = hoplight.predict("run", top=2, out="top.csv")
    assert len(top) == 110 and (top["source"].str.startswith("item") != top["target"].str.startswith("item")).all()
    user, item, score = top.iloc[0]
    samples.write_rows("pairs.csv", [[user, item.removeprefix("item_id ")], [user, "999"]])
    given = hoplight.predict("run", "--data.pairs=pairs.csv")
    assert given["score"][0] == pytest.approx(score, abs=1e-5) and given["error"].notna().tolist() == [False, True]
    for out, why in ("edges.csv", "is an input"), ("pairs.csv", "other than predictions"):
        with pytest.raises(UserError, match=why):
            hoplight.predict("run", top=2, out=out)
    write_edges(range(50), range(50, 100), header=["user_id", "item_id"])
    with pytest.raises(UserError, match="an embedding for each"):
        hoplight.predict("run", "--data.edges=edges.csv", top=2)


def test_load_scores_pairs_as_predict_does():
    graph = samples.communities()
    hoplight.train(QUIET, task="link", data=graph.clone().update({"y": None}), trainer={"max_epochs": 2}, out="run")
    top = hoplight.predict("run", top=1)
    pairs = torch.tensor(top[["source", "target"]].astype(int).to_numpy()).T
    logits = hoplight.load("run")(graph.x, graph.edge_index, edge_label_index=pairs)
    assert logits.sigmoid().tolist() == pytest.approx(top["score"].tolist(), abs=1e-5)
    assert hoplight.predict("run", embeddings=True).shape == (60, 65)


def test_tables_searches_and_resuming_work():
    samples.npz()
    flags = [*NPZ, "--trainer.max_epochs=2", "--workers=1"]
    samples.commands.evaluate([*flags, "--folds=2", "--out=table"])
    models = ["link-net", "common neighbours", "all pairs tied", "Adamic-Adar", "feature similarity"]
    assert pd.read_csv("table/summary.csv")["model"].tolist() == models
    assert "100 random non-edges" in Path("table/summary.md").read_text()
    assert list(Path("table/graph/link-net/fold0-seed0").glob("events.*"))
    assert train(config=samples.commands.tune([*flags, "--trials=2", *QUIET]))["level"] == "pair"

    flags = [*NPZ, "--model.schedule=null"]
    train(*flags, out="broken")
    assert (
        train(*flags, "--trainer.max_epochs=4", out="broken")["metrics"]
        == train(*flags, "--trainer.max_epochs=4")["metrics"]
    )


@pytest.mark.parametrize("flags", [[], ["--data.fanout=[-1,-1]", "--data.batch_size=31"]])
def test_two_ranks_match_one(flags):
    from test_ranks import EXACT, assert_like_one_rank

    write_edges(*samples.communities().edge_index.tolist())
    flags = [*EDGES, *EXACT, *flags, "--model.input_dropout=0", "--trainer.max_epochs=2"]
    train_on_ranks(2, *flags)
    assert_like_one_rank(*flags)


def test_a_published_split_is_used_as_it_is():
    samples.npz()
    edges = samples.communities().edge_index.T.tolist()
    files = {"train_pos": edges[:150], "valid_pos": [[0, 31], [1, 32]], "test_pos": [[33, 2]]}
    files |= {"valid_neg": [[5, 35]], "test_neg": [[6, 36], [7, 37]]}
    members = {f"split/{name}.txt": "".join(f"{a}\t{b}\r\n" for a, b in rows) for name, rows in files.items()}
    data, _ = build(*NPZ, f"--data.links={samples.write_zip('links.zip', members)}")
    assert data.candidates("test").permute(1, 2, 0).tolist() == [[[33, 2], [6, 36], [7, 37]]]
    assert unordered(data.encoded().graph.edges["edge_index"]) == unordered(torch.tensor(edges[:150]).T)
    with pytest.raises(UserError, match="test_pos.txt names the node '77'"):
        build(*NPZ, f"--data.links={samples.write_zip('bad.zip', members | {'split/test_pos.txt': '1 77'})}")
    with pytest.raises(UserError, match="Give --task link"):
        build(*NPZ[1:], "--data.links=links.zip")


def test_the_free_rows_reproduce_hearts_citeseer(real):
    flags = [f"--data.path={real / 'planetoid'}", f"--data.links={real / 'links/heart_citeseer.zip'}"]
    data, task = build("--task=link", "--data=citeseer", *flags)
    scores = [100 * catalogue.fit(baseline, data, task)["metrics"]["test/mrr"] for baseline in catalogue.OF_PAIRS[:2]]
    assert scores == pytest.approx([8.42, 10.82], abs=0.005)
