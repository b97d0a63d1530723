"""The free rows, and the interval beside a test score, against PyG, scikit-learn and SciPy."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, bootstrap
from sklearn.metrics import root_mean_squared_error
from torch_geometric.nn.models import LabelPropagation
from torch_geometric.utils import remove_self_loops

from hoplight.baselines import catalogue, propagation
from hoplight.datasets.pyg import PyGDataModule
from hoplight.tasks import Task
from hoplight.tasks.intervals import interval, wilson
from hoplight.tasks.metrics import METRICS


def test_label_propagation_is_pygs(monkeypatch):
    monkeypatch.setattr(propagation, "ALPHAS", [0.8])
    monkeypatch.setattr(propagation, "HOPS", [90])
    data = PyGDataModule(samples.communities())
    ((ours, _),) = propagation.propagated_labels(data)
    edges = remove_self_loops(data.dataset.graph().edges["edge_index"])[0]
    theirs = LabelPropagation(90, 0.8)(data.dataset.y, edges, data.split["train"], post_step=lambda out: out)
    torch.testing.assert_close(ours.exp().float(), theirs / theirs.sum(1, keepdim=True), atol=1e-4, rtol=0)


def test_propagated_values_are_means_of_the_neighbours_and_the_training_mean_elsewhere():
    graph = samples.communities(6)
    graph.edge_index, graph.y = torch.tensor([[0, 1], [3, 4]]), torch.tensor([1.5, 4.5, 9.0, 0.1, 0.2, 0.3])
    graph.update(
        {"train_mask": torch.arange(6) < 3, "val_mask": torch.arange(6) == 3, "test_mask": torch.arange(6) > 3}
    )
    for out, _ in propagation.propagated_labels(PyGDataModule(graph)):
        assert out[3:, 0].tolist() == pytest.approx([1.5, 4.5, 5.0], abs=1e-5)


@pytest.mark.parametrize("baseline", [catalogue.LINEAR, catalogue.PROPAGATION, catalogue.FOREST])
def test_test_labels_choose_nothing(baseline):
    flags = ["--data=npz", f"--data.path={samples.npz()}"]
    if baseline is catalogue.FOREST:
        flags = ["--data=smiles", f"--data.path={samples.molecules()}", "--data.split=random", "--data.folds=4"]
    data, task = samples.build(*flags)
    before = catalogue.fit(baseline, data, task)["metrics"]
    y, test = data.dataset.y.clone(), data.split["test"]
    y[test] = (y[test] + 1) % len(data.dataset.classes)
    data.dataset.y = y
    after = catalogue.fit(baseline, data, task)["metrics"]
    assert after["val/loss"] == before["val/loss"] and after["test/acc"] < 0.3 and before["test/acc"] > 0.7


@pytest.mark.parametrize(("data", "row"), [("npz", "label propagation"), ("smiles", "fingerprint forest")])
def test_tables_and_single_runs_show_them(data, row, capsys):
    path = samples.npz() if data == "npz" else samples.molecules()
    flags = [f"--data={data}", f"--data.path={path}", "--trainer.max_epochs=1", "--trainer.logger=false"]
    samples.commands.evaluate([*flags, "--folds=3", "--workers=1", "--out=table"])
    runs = pd.read_csv("table/runs.csv").query("fold == 0").set_index("model")
    assert {row, "linear, no edges", "majority"} < set(runs.index)

    result = samples.train(*flags, "--data.folds=3", "--baselines=true", out="run")
    best, key = result["baseline"], f"test/{result['headline']}"
    assert runs.loc[best["name"], "val"] == pytest.approx(runs.loc[[row, "linear, no edges"], "val"].max())
    assert runs.loc[best["name"], "test"] == pytest.approx(best[key])
    assert f"best cheap baseline ({best['name']}): {key} {best[key]:.4f}" in capsys.readouterr().out


def test_a_run_prints_its_interval(capsys):
    result = samples.train(out="run")
    right, count = round(result["metrics"]["test/acc"] * 19), result["counts"]["test"]
    low, high = binomtest(right, count).proportion_ci(method="wilson")
    assert json.loads(Path("run/result.json").read_text())["interval"] == pytest.approx([low, high], abs=1e-6)
    assert f"95% interval {low:.4f} to {high:.4f}" in capsys.readouterr().out


@given(st.integers(1, 5000), st.floats(0, 1))
def test_wilsons_interval_is_scipys(count, share):
    right = round(share * count)
    assert wilson(right / count, count) == pytest.approx(
        binomtest(right, count).proportion_ci(method="wilson"), abs=1e-6
    )


def test_the_bootstrap_is_scipys_and_knows_when_it_cannot_tell():
    y = torch.randn(400, 1).double()
    prediction = y + torch.randn(400, 1)
    pair = y[:, 0].numpy(), prediction[:, 0].numpy()
    theirs = bootstrap(pair, root_mean_squared_error, paired=True, n_resamples=1000, rng=np.random.default_rng(0))
    assert interval(METRICS["values"]["rmse"], prediction, y) == pytest.approx(theirs.confidence_interval, abs=0.02)
    assert interval(METRICS["classes"]["auroc"], torch.eye(2).repeat(3, 1), torch.tensor([0, 1] * 3)) is None


def test_the_linear_baseline_ignores_class_weights():
    data = PyGDataModule(samples.communities())
    plain, weighted = (Task(data.spec, class_weights=weights) for weights in (None, [1.0, 5.0, 0.1]))
    assert (
        catalogue.fit(catalogue.LINEAR, data, plain)["metrics"]
        == catalogue.fit(catalogue.LINEAR, data, weighted)["metrics"]
    )
