"""Models that are written as PyG's examples write them."""

from pathlib import Path

import custom
import pytest
import samples
import torch
from samples import train
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data

import hoplight
from hoplight.datasets.pyg import PyGDataModule
from hoplight.messages import UserError

NODES = ["--data=npz", "--data.path=graph.npz"]
QUIET = ["--trainer.logger=false"]


@pytest.mark.parametrize("data", [[], NODES])
def test_it_trains_predicts_and_is_explained(data):
    samples.npz()
    result = train(*data, "--model=custom.Net", "--model.hidden=5", out="run")
    model, frame = hoplight.load("run").network, hoplight.predict("run")
    assert isinstance(model, custom.Net) and model.out.in_features == 5
    assert model.dropout == 0  # The preset's dropout is the stack's.
    assert result["parameters"] == sum(weight.numel() for weight in model.parameters())
    (item,) = hoplight.explain("run", item=5)
    assert item["probability"] == pytest.approx(frame.iloc[5, 2:].max(), abs=1e-5) and max(item["edge_importance"]) > 0
    assert train(config="run/config.yaml")["metrics"] == result["metrics"]
    with pytest.raises(UserError, match="Net gives no embeddings"):
        hoplight.predict("run", embeddings=True)
    with pytest.raises(UserError, match="Class patterns cannot be generated"):
        hoplight.explain("run")


def test_it_is_evaluated_and_tuned():
    short = [*QUIET, "--trainer.max_epochs=2", "--workers=1"]
    summary = samples.commands.evaluate([*short, "--model=gcn,custom.Net,gps", "--folds=2"])
    assert summary["runs"].tolist() == [2] * 5
    best = samples.commands.tune([*short, "--model=custom.Net", "--trials=3", "--out=study"])
    assert "dropout: 0." in Path("study/trials/1/config.yaml").read_text() and "custom.Net" in best.read_text()


@pytest.mark.parametrize("name", ["GIN", "GAT", "GraphSAGE"])
def test_pygs_models_are_not_stacked(name):
    heads = ["--model.heads=2", "--model.v2=true"] if name == "GAT" else []
    train(*QUIET, *heads, f"--model=torch_geometric.nn.{name}", "--model.pooling=sum", out="run")
    task = hoplight.load("run")
    assert type(task.network) is getattr(pyg, name) and len(task.network.convs) == 3
    x, index, attr = torch.eye(7)[:3], torch.tensor([[0, 1], [1, 0]]), torch.eye(4)[[2, 2]]
    expected = task.network(x, index, edge_attr=attr).sum(0, keepdim=True)
    torch.testing.assert_close(task(x, index, edge_attr=attr), expected)


@pytest.mark.parametrize("way", ["import path", "object"])
def test_a_batch_is_what_pyg_would_make_of_the_source(way):
    custom.SEEN.clear()
    source = "custom.clouds" if way == "import path" else custom.clouds()
    hoplight.train(QUIET, data=source, model=custom.Watcher, trainer={"max_epochs": 1}, **{"data.directed": True})
    graphs = custom.clouds()
    for _, batch in custom.SEEN:
        expected = Batch.from_data_list([graphs[index] for index in batch.item_ids])
        assert isinstance(batch, Batch) and batch.num_graphs == expected.num_graphs and batch.name == expected.name
        assert set(batch.keys()) - {"num_nodes"} == set(expected.keys())
        for name in "x", "y", "pos", "face", "heat", "batch", "ptr":
            torch.testing.assert_close(batch[name], expected[name])
        assert edge_rows(batch) == edge_rows(expected)
        assert (
            torch.equal(batch.to_data_list()[-1].pos, expected.to_data_list()[-1].pos)
            and batch[0].name == expected[0].name
        )


def edge_rows(data):
    return sorted(torch.cat([data.edge_index.T, data.edge_type[:, None], data.edge_attr], 1).tolist())


def test_symmetrising_keeps_each_listed_edge_with_its_own_values():
    index, kinds = torch.tensor([[0, 1, 0, 2], [1, 0, 1, 3]]), torch.tensor([5, 6, 7, 8])
    graph = samples.communities().update({"edge_index": index, "edge_type": kinds})
    (step,) = PyGDataModule(graph).train_dataloader()
    rows = torch.cat([step.edge_index, step.edge_type[None]]).T.tolist()
    assert sorted(rows) == [[0, 1, 5], [0, 1, 7], [1, 0, 6], [2, 3, 8], [3, 2, 8]]
    assert isinstance(step, Data) and len(step.y) == int(step.train_mask.sum()) == 48


def test_forward_is_filled_in_by_name():
    assert (
        train(*QUIET, "--data=custom.clouds", "--model=custom.ByName", "--trainer.max_epochs=90")["metrics"]["val/loss"]
        < 0.2
    )
    with pytest.raises(UserError, match="ByName.forward takes pos, but the data has only"):
        train("--model=custom.ByName")


def test_graphs_without_nodes_keep_their_rows():
    flags = ["--data=tu", f"--data.path={samples.tu_zip()}", *QUIET]
    for model in "custom.Net", "gps":
        train(*flags, model=model, out=model)
        frames = [hoplight.predict(model, data={"batch_size": size}) for size in (1, 32)]
        assert len(frames[0]) == 31 and frames[0]["p_1"].tolist() == pytest.approx(frames[1]["p_1"].tolist(), abs=1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.fault=mixes", "one output alone and another in a batch"),
        ("--model.fault=random", "random in evaluation"),
        ("--model.fault=softmax", "returns probabilities"),
        ("--model.fault=width", r"gives \[4, 3\] for 4 graphs"),
        ("--model.fault=tuple", "returns a tuple"),
        ("--model.falt=x", "Did you mean --model.fault"),
        ("--model.norm=batch", "Unknown option --model.norm"),
        ("--data=npz --data.path=graph.npz --data.fanout=[2]", "Faulty would see only a piece .* sampled"),
        ("--data=npz --data.path=graph.npz --gpus=2 --trainer.accelerator=cpu", "in partitioned training"),
    ],
)
def test_faults_are_refused_by_name(flags, message):
    samples.npz()
    with pytest.raises(UserError, match=message):
        train("--model=custom.Faulty", *flags.split())


@pytest.mark.parametrize("layer", ["custom.VirtualNode", "torch_geometric.nn.GPSConv"])
def test_a_layer_gets_batch(layer):
    train(*QUIET, model=layer, out="run")
    small, large = (hoplight.predict("run", data={"batch_size": size})["p_mutagenic"] for size in (1, 32))
    assert small.tolist() == pytest.approx(large.tolist(), abs=1e-5)


def test_random_walks_are_pygs():
    from torch_geometric.transforms import AddRandomWalkPE

    from hoplight.methods.gps import RandomWalks

    graph = samples.communities(20)
    torch.testing.assert_close(RandomWalks(5)(graph).returns, AddRandomWalkPE(5)(graph).random_walk_pe)


def test_grand_is_its_formula():
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_geometric.utils import to_dense_adj

    samples.npz()
    data, task = samples.build(*NODES, "--model=grand", "--model.order=3", "--task.samples=2", "--task.consistency=0.7")
    (step,), model = data.train_dataloader(), task.network
    index, weight = gcn_norm(step.edge_index)
    mixing = sum(to_dense_adj(index, edge_attr=weight)[0].matrix_power(k) for k in range(4)) / 4
    torch.testing.assert_close(model.eval()(step), model.head(model.hidden(mixing @ step.x)))

    model.train()
    torch.manual_seed(1)
    logits = [model(step) for _ in range(2)]
    mean = (logits[0].softmax(1) + logits[1].softmax(1)) / 2
    target = mean**2 / (mean**2).sum(1, keepdim=True)
    terms = [
        torch.nn.functional.cross_entropy(out[step.train_mask], step.y)
        + 0.7 * ((out.softmax(1) - target) ** 2).sum() / 60
        for out in logits
    ]
    torch.manual_seed(1)
    with pytest.warns(UserWarning, match="self.log"):
        torch.testing.assert_close(task.training_step(step, 0), sum(terms) / 2)
    assert train(*NODES, "--model=grand", "--trainer.max_epochs=30")["metrics"]["test/acc"] > 0.8


def test_a_model_that_follows_the_protocol_is_sampled():
    samples.npz()
    full, sampled = (train(*NODES, *QUIET, *more, model="custom.Piecewise") for more in ([], ["--data.fanout=[-1,-1]"]))
    assert sampled["metrics"] == pytest.approx(full["metrics"], rel=1e-4)
