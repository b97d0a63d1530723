"""A checkpoint is enough, and reads new data as its model was trained to."""

import os
import shutil
from pathlib import Path

import custom
import numpy as np
import pandas as pd
import pytest
import samples
import torch
from samples import train
from torch_geometric.data import Batch
from torch_geometric.datasets import Planetoid

import hoplight
from hoplight.datasets.npz import NpzDataModule
from hoplight.messages import UserError

QUIET = ["--trainer.logger=false"]


def weighted_tables():
    nodes, edges = samples.rows()
    edges = [["w", "b", "a"], *([1 + row % 7, target, source] for row, (source, target) in enumerate(edges[1:]))]
    return samples.tables(nodes, edges)


def test_a_lone_checkpoint_reads_new_files_as_it_was_trained_to():
    files = weighted_tables()
    reading = {"directed": True, "weight": "w", "source": "a", "destination": "b"}
    train("--data=table", *QUIET, data=files | reading, out="run")
    expected = hoplight.predict("run")
    train(*QUIET, out="other")
    shutil.move("run/checkpoints/best.ckpt", "other/checkpoints/moved.ckpt")
    shutil.rmtree("run")
    for reader in [], ["--data=table"]:
        pd.testing.assert_frame_equal(hoplight.predict("other/checkpoints/moved.ckpt", reader, data=files), expected)
    with pytest.raises(UserError, match="needs --data.edges"):
        hoplight.predict("other/checkpoints/moved.ckpt")


def test_new_data_must_have_the_models_inputs_and_no_others_count():
    nodes, edges = samples.rows()
    weighted = samples.write_rows(
        "weighted.csv", [[*row, 1 + at % 5 if at else "weight"] for at, row in enumerate(edges)]
    )
    files = samples.tables()
    train("--data=table", *QUIET, data=files | {"edges": weighted}, out="weighted")
    with pytest.raises(UserError, match="needs edge weights"):
        hoplight.predict("weighted", data=files)
    train("--data=table", *QUIET, model="gcn", data=files, out="plain")
    assert hoplight.predict("plain", data={"edges": weighted}).equals(hoplight.predict("plain"))

    hoplight.train(QUIET, data=custom.clouds(), model=custom.ByName, trainer={"max_epochs": 1}, out="clouds")
    assert len(hoplight.predict("clouds", data=[graph.update({"name": None}) for graph in custom.clouds(5)])) == 5
    with pytest.raises(UserError, match="needs pos"):
        hoplight.predict("clouds", data=[graph.update({"pos": None}) for graph in custom.clouds(5)])


@pytest.mark.parametrize("directed", [False, True])
def test_load_and_predict_agree_on_a_users_own_graph(directed):
    graph = samples.communities()
    graph.update({"y": graph.x[:, 0] * 40 + 900, "edge_weight": torch.rand(graph.num_edges)})
    hoplight.train(QUIET, data=graph, model="gcn", trainer={"max_epochs": 3}, out="run", **{"data.directed": directed})
    expected, model = hoplight.predict("run")["prediction"].tolist(), hoplight.load("run")
    assert hoplight.predict("run", data=graph)["prediction"].tolist() == pytest.approx(expected)
    for out in model(graph), model(graph.x, graph.edge_index, edge_weight=graph.edge_weight):
        assert out[:, 0].tolist() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", ["scaled", "featureless"])
def test_load_takes_a_tables_raw_numbers(kind):
    graph = samples.communities()
    x = graph.x * 50 + 300 if kind == "scaled" else graph.x[:, :0]
    table = pd.DataFrame(x.numpy()).add_prefix("f").assign(id=range(60), label=graph.y.numpy())
    table.to_csv("nodes.csv", index=False)
    pd.DataFrame(graph.edge_index.T.numpy(), columns=["source", "target"]).to_csv("edges.csv", index=False)
    train("--data=table", "--data.nodes=nodes.csv", "--data.edges=edges.csv", "--model=gcn", *QUIET, out="run")
    out = hoplight.load("run")(x, graph.edge_index).softmax(1).detach()
    np.testing.assert_allclose(out, hoplight.predict("run").iloc[:, 2:], atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "gin", "model.edge_features": True, "data.node_inputs": ["pos"]},
        {"model": "gps"},
        {"model": "custom.ByName"},
    ],
)
def test_load_takes_a_batch_of_raw_graphs(options):
    graphs = custom.clouds()
    if options["model"] == "gin":  # Integer features are categories.
        graphs = [graph.update({"x": (graph.x > 0).long() * 7}) for graph in graphs]
    hoplight.train(QUIET, data=graphs, trainer={"max_epochs": 2}, out="run", **options)
    out = hoplight.load("run")(Batch.from_data_list(graphs)).softmax(1).detach()
    np.testing.assert_allclose(out, hoplight.predict("run").iloc[:, 2:], atol=1e-5)


def test_a_cora_model_scales_the_rows_of_any_source(real):
    shutil.copytree(real / "planetoid/Cora/raw", "pyg/Cora/raw")
    graph = Planetoid("pyg", "Cora")[0]
    train("--data=cora", f"--data.path={real}/planetoid", *QUIET, "--trainer.max_epochs=20", out="run")
    expected = hoplight.predict("run").iloc[:, 2:]
    np.testing.assert_allclose(hoplight.predict("run", data=graph).iloc[:, 2:], expected, atol=1e-5)
    np.testing.assert_allclose(hoplight.load("run")(graph).softmax(1).detach(), expected, atol=1e-5)


def test_a_copied_project_reads_its_own_files(monkeypatch, capsys):
    os.mkdir("project")
    monkeypatch.chdir("project")
    train("--data=table", *QUIET, data=samples.tables(), out="logs/run")
    expected = hoplight.predict("logs/run")
    shutil.copytree(".", "../copy")
    samples.tables(edges=samples.rows()[1][:9])
    monkeypatch.chdir("../copy")
    assert hoplight.predict("logs/run").equals(expected)
    assert samples.config("--config=logs/run/config.yaml")["data.nodes"] == str(Path.cwd() / "nodes.csv")


def test_runs_on_pyg_objects_outlive_the_cache():
    graph, short = samples.communities(), {"trainer.max_epochs": 1, "trainer.logger": False}
    hoplight.train(data=graph, out="run", **short)
    expected = hoplight.predict("run")
    flags = [
        f"--data.path={next(Path('cache/pyg').iterdir()).absolute()}",
        "--data=pyg",
        *QUIET,
        "--trainer.max_epochs=1",
        "--workers=1",
    ]
    samples.commands.evaluate([*flags, "--folds=1", "--out=table"])
    best = samples.commands.tune([*flags, "--trials=1", "--out=study"])
    shutil.rmtree("cache")
    assert hoplight.predict("run").equals(expected) and len(hoplight.predict("table/pyg/node-net/fold0-seed0")) == 60
    assert train(config=best) and train(config="run/config.yaml", out="run")["epochs"] == 2


def test_a_propagation_run_predicts_on_its_own_data_in_another_place():
    train("--data=npz", f"--data.path={samples.npz()}", "--model.propagation=labels", *QUIET, out="run")
    expected = hoplight.predict("run")
    shutil.move("graph.npz", "moved.npz")
    assert hoplight.predict("run", data={"path": "moved.npz"}).equals(expected)
    with pytest.raises(UserError, match="cannot predict on another"):
        hoplight.predict("run", data={"path": samples.npz(graph=samples.communities(seed=1))})


def damage(path, share):
    content = bytearray(path.read_bytes())
    start = int(share * len(content))
    content[start : start + 1000] = b"\x55" * len(content[start : start + 1000])
    path.write_bytes(content)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.8, 0.99])
def test_damage_is_refused_in_a_checkpoint_and_mended_in_the_cache(share):
    train("--data=npz", f"--data.path={samples.npz(graph=samples.communities(900))}", *QUIET, out="run")
    expected = hoplight.predict("run")
    for entry in Path("cache").glob("*.pt"):
        damage(entry, share)
    assert hoplight.predict("run").equals(expected)
    assert torch.equal(NpzDataModule("graph.npz").dataset.y, samples.communities(900).y)
    damage(Path("run/checkpoints/best.ckpt"), share)
    with pytest.raises(UserError, match="best.ckpt is cut short or damaged"):
        hoplight.predict("run")
