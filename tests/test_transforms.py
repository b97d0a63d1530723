"""--data.pre_transform, --data.train_transform, a data set's own transform, and --data.node_inputs."""

import sys
from pathlib import Path

import custom
import pytest
import samples
import torch
from samples import last, train
from torch_geometric import transforms as T

import hoplight
from hoplight.datasets.mutag import MUTAGDataModule
from hoplight.datasets.pyg import PyGDataModule
from hoplight.messages import UserError

NODES = ["--data=npz", "--data.path=graph.npz"]
QUIET = ["--trainer.logger=false"]


@pytest.fixture(autouse=True)
def nothing_seen():
    custom.SEEN.clear()


def test_a_pre_transform_runs_once_for_all_folds_and_again_on_new_data():
    flags = ["--data=tu", f"--data.path={samples.tu_zip()}", "--data.pre_transform=custom.add_size", *QUIET]
    flags.append("--model=gcn")
    for fold in range(3):
        train(*flags, "--data.node_inputs=size_of_graph", f"--data.fold={fold}", out=f"fold{fold}")
    assert len(custom.SEEN) == 31 and hoplight.load("fold0").network.widths[0] == 4
    again = hoplight.predict("fold0", data="tu", **{"data.path": samples.tu_zip("copy.zip")})
    assert again.equals(hoplight.predict("fold0"))


def test_an_edited_pre_transform_runs_again(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    for number in 1, 22:
        Path("marks.py").write_text(f"def size(): return {number}\ndef mark(data): return data.update({{'m': size()}})")
        sys.modules.pop("marks", None)
        assert next(iter(MUTAGDataModule(pre_transform="marks.mark").test_dataloader())).m[0] == number


def test_each_fold_transforms_its_own_encoding():
    files = samples.tables()
    for fold in range(2):
        flags = ["--data=table", *(f"--data.{key}={path}" for key, path in files.items()), f"--data.fold={fold}"]
        plain, changed = (
            samples.build(*flags, *more)[0] for more in ([], ["--data.pre_transform=custom.square_features"])
        )
        x = plain.encoded().x
        torch.testing.assert_close(changed.encoded().x, torch.cat([x, x**2], 1))


def test_a_transform_may_change_a_graphs_nodes_and_edges():
    graphs = [graph.update({"edge_attr": None, "edge_type": None, "face": None}) for graph in custom.clouds()]
    data = PyGDataModule(graphs, directed=True, pre_transform=[T.ToUndirected(), T.VirtualNode(), T.Cartesian()])
    (batch,) = data.predict_dataloader()
    for ours, graph in zip(batch.to_data_list(), graphs, strict=True):
        theirs = T.Cartesian()(T.VirtualNode()(T.ToUndirected()(graph)))
        torch.testing.assert_close(
            (ours.x, ours.edge_index, ours.edge_attr), (theirs.x, theirs.edge_index, theirs.edge_attr)
        )
    assert samples.edge_set(batch.graph.edges["edge_index"]) == samples.edge_set(batch.edge_index)


def test_every_way_to_name_a_transform():
    walks = {"class_path": "torch_geometric.transforms.AddRandomWalkPE", "init_args": {"walk_length": 3}}
    Path("c.yaml").write_text(f"data:\n  pre_transform: [custom.add_size, {walks}]")
    option = "--data.pre_transform"
    for flags in (
        ["--config=c.yaml"],
        [f"{option}=[custom.add_size, {walks}]"],
        [f"{option}=custom.add_size", f"{option}+={walks['class_path']}", f"{option}.walk_length=3"],
        [f"{option}=custom.add_size", f"{option}+={walks['class_path']}", f"{option}.init_args.walk_length=3"],
    ):
        assert samples.config(*flags)["data.pre_transform"] == ["custom.add_size", walks]
    options = {"data.node_inputs": ["random_walk_pe"], "trainer.max_epochs": 1}
    results = [
        hoplight.train(QUIET, data={"pre_transform": transform}, **options)
        for transform in (walks, T.AddRandomWalkPE(3), lambda data: T.AddRandomWalkPE(3)(data))
    ]
    assert results[0]["metrics"] == results[1]["metrics"] == results[2]["metrics"]
    assert "walk_length: 3" in Path(results[1]["out"], "config.yaml").read_text()


@pytest.mark.parametrize("data", [[], NODES])
def test_a_train_transform_is_drawn_anew_and_only_for_training(data):
    samples.npz()
    flags = [*data, *QUIET, "--data.train_transform=custom.drop_edges", "--data.batch_size=500"]
    train(*flags, "--model=custom.Watcher", "--trainer.max_epochs=3")
    whole = samples.build(*data)[0]
    full = sum(step.num_edges for step in whole.train_dataloader())
    drawn = [step.edge_index.size(1) for training, step in custom.SEEN if training]
    assert len(set(drawn)) == 3 and all(0.4 * full < count < 0.6 * full for count in drawn)
    assert custom.SEEN[-1][1].num_edges == next(iter(whole.test_dataloader())).num_edges


@pytest.mark.parametrize("data", [[], NODES, [*NODES, "--data.fanout=[-1,-1,-1]"]])
@pytest.mark.parametrize("transform", ["custom.drop_edges", "custom.jitter"])
def test_a_train_transform_reaches_the_stack_and_resumes(data, transform):
    samples.npz()
    flags = [*data, *QUIET, "--model.dropout=0", "--model.lr=0.001"]
    train(*flags, out="plain")
    flags.append(f"--data.train_transform={transform}")
    train(*flags, "--trainer.max_epochs=1", out="resumed")
    assert train(*flags, out="resumed")["metrics"] == train(*flags, out="whole")["metrics"]
    assert last("whole")["history"][0]["train/loss"] != pytest.approx(last("plain")["history"][0]["train/loss"])


def test_a_train_transform_sees_only_training_labels():
    samples.npz()
    hoplight.train(
        NODES, QUIET, trainer={"max_epochs": 1}, train_transform=lambda data: custom.SEEN.append(data.y) or data
    )
    assert int((custom.SEEN[0] >= 0).sum()) == 48


@pytest.mark.parametrize("way", ["import path", "object"])
def test_a_data_sets_own_transform_runs_at_every_access(way):
    source = "custom.Clouds" if way == "import path" else custom.Clouds()
    hoplight.train(QUIET, data=source, model=custom.Watcher, trainer={"max_epochs": 2}, out="run")
    graphs = custom.clouds()
    for stage in True, False:
        steps = [step for training, step in custom.SEEN if training == stage][-3:]
        assert len({float(step.x.sum()) for step in steps}) == len(steps) > 1
        for step in steps:
            assert torch.equal(step.pos, torch.cat([graphs[index].pos for index in step.item_ids]))
            assert torch.equal(step.y, step.item_ids % 2)
    assert len(hoplight.predict("run")) == 40
    assert PyGDataModule(custom.Clouds(T.RandomJitter(0.1))).changes_on_access()
    assert not PyGDataModule(custom.Clouds(T.Compose([T.Constant()]))).changes_on_access()


def test_the_stack_names_unused_attributes_and_can_take_them(capsys):
    flags = [*QUIET, "--data=custom.clouds", "--trainer.max_epochs=15"]
    train(*flags)
    assert "Not used: face, heat, name, pos, edge_type" in capsys.readouterr().out
    assert train(*flags, "--data.node_inputs=[pos]", out="run")["metrics"]["val/loss"] < 0.1
    assert "6 features" in capsys.readouterr().out and hoplight.explain("run", item=0)
    with pytest.raises(UserError, match="names heat, which is no node attribute .* has pos"):
        train(*flags, "--data.node_inputs=[heat]")


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("custom.nothing", "Cannot import the transform"),
        ("subprocess.Popen", "is no transform"),
        ("AddRandomWalkPE", "--data.pre_transform.NAME"),
        (lambda data: None, "must return a Data"),
        (lambda data: data.nope, "fails: AttributeError"),
        (lambda data: data.update({"y": data.y * 0}), "changed y"),
        (T.VirtualNode(), "changed the number of nodes"),
    ],
)
def test_a_faulty_transform_is_refused(transform, message):
    samples.npz()
    with pytest.raises(UserError, match=message):
        hoplight.train(NODES, pre_transform=transform)
