"""A model that takes labels as inputs sees training labels only, and never that of the node that it predicts."""

import pytest
import samples
import torch

import hoplight
from hoplight.data.known_labels import AlsoWithoutLabels, KnownLabels
from hoplight.datasets.pyg import PyGDataModule
from hoplight.methods.node_net import NodeNet
from hoplight.tasks import Task
from hoplight.tasks.outputs import outputs

NODES = torch.arange(60)
MASKS = {"train_mask": NODES < 36, "val_mask": (NODES >= 36) & (NODES < 48), "test_mask": NODES >= 48}
MODES = pytest.mark.parametrize("mode", [{}, {"fanout": [-1] * 3, "batch_size": 5}], ids=["full", "sampled"])


def data_with(flipped=(), kind="classes", **mode):
    graph = samples.communities().update(MASKS)
    graph.y[list(flipped)] = (graph.y[list(flipped)] + 1) % 3
    if kind != "classes":
        graph.y = torch.stack([graph.y == 0, graph.y != 1], 1).float() * (1 if kind == "labels" else 2.5)
        graph.y[5, 0] = torch.nan
    return PyGDataModule(graph, **mode)


def task_for(data):
    return Task(data.spec, model=NodeNet, input_linear=True, head=[], hidden_channels=8).double().eval()


@MODES
@pytest.mark.parametrize("kind", ["classes", "labels", "values"])
def test_only_other_training_labels_change_a_prediction(mode, kind):
    data = data_with(kind=kind, **mode)
    task = task_for(data)
    assert data.spec["kind"] == kind

    def predicted(flipped):
        return outputs(task, data_with(flipped, kind, **mode).for_model(data.spec))

    before = predicted([])
    assert torch.equal(predicted(range(36, 60)), before)
    for node in 0, 7, 35:
        after = predicted([node])
        assert torch.equal(after[node], before[node]) and not torch.equal(after, before)


@MODES
def test_a_training_step_shows_every_training_label_but_those_that_it_predicts(mode):
    data = data_with(**mode)
    loader = AlsoWithoutLabels(data.loader(data.split["train"], train=True, model=task_for(data)))
    counted, without_labels = [], 0
    steps = list(loader)
    assert len(steps) == len(loader)
    for batch in steps:
        shown = batch.known_labels[:, -1] == 1
        if batch.share.without_labels:
            without_labels += 1
            assert not batch.known_labels.any()
            continue
        counted += batch.item_ids.tolist()
        assert torch.equal(shown, (batch.n_id < 36) & ~torch.isin(batch.n_id, batch.item_ids))
        assert torch.equal(batch.known_labels[shown, :-1].argmax(1), data.dataset.y[batch.n_id[shown]])
        assert not batch.known_labels[~shown].any()
    assert sorted(counted) == list(range(36)) and without_labels


def test_the_prepared_graph_sampling_and_plain_edges_agree():
    data = data_with()
    task, held_out = task_for(data), NODES[36:]
    expected = outputs(task, data)
    torch.testing.assert_close(outputs(task, data_with(fanout=[1, 1, 1])), expected)
    encoded = data.encoded()
    labels = KnownLabels(encoded.y, data.split["train"], data.spec).rows(NODES, held_out).double()
    by_edges = task(encoded.x.double(), encoded.graph.edges["edge_index"], known_labels=labels)
    torch.testing.assert_close(by_edges[held_out], expected[held_out])


def test_a_whole_run_does_not_depend_on_test_labels_and_new_data_shows_none(capsys):
    graph = samples.communities()
    runs = []
    for name, y in ("one", graph.y), ("two", torch.where(MASKS["test_mask"], (graph.y + 1) % 3, graph.y)):
        result = samples.train("--data=npz", f"--data.path={samples.npz(f'{name}.npz', y=y, **MASKS)}", out=name)
        runs.append(hoplight.predict(name))
        assert result["counts"] == {"train": 36, "val": 12, "test": 12}
    assert runs[0].equals(runs[1]) and "this trains node-net" in capsys.readouterr().out
    assert hoplight.predict("one", "--data.path=one.npz").equals(runs[0])

    shuffled = samples.npz("shuffled.npz", y=graph.y.roll(1))
    as_new = [hoplight.predict("one", f"--data.path={path}") for path in ("two.npz", shuffled)]
    assert as_new[0].equals(as_new[1]) and not as_new[0].equals(runs[0])
    assert "shown no labels" in capsys.readouterr().out
    loaded = hoplight.load("one")(graph.x, graph.edge_index).softmax(1)[:, -1]
    assert loaded.tolist() == pytest.approx(as_new[0].iloc[:, -1].tolist(), abs=1e-5)
    assert hoplight.explain("one", item="3")[0]["probability"] == pytest.approx(runs[0].iloc[3, 2:].max(), abs=1e-4)


def test_labels_alone_are_enough_where_features_say_nothing():
    graph = samples.communities(600)
    graph.x = torch.randn(600, 2)
    options = {"data": "npz", "data.path": samples.npz(graph=graph), "trainer.max_epochs": 10, "data.folds": 4}
    assert samples.train(**options)["metrics"]["test/acc"] > 0.8
    assert samples.train("--model.label_inputs=false", **options)["metrics"]["test/acc"] < 0.6
