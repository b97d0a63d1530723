"""Subclasses of Task, logged values and metrics."""

from pathlib import Path

import custom
import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import samples
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from samples import last, train
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch_geometric.loader import DataLoader

import hoplight
from hoplight.datasets.ogb import OGBDataModule
from hoplight.datasets.pyg import PyGDataModule
from hoplight.messages import UserError
from hoplight.tasks import Task
from hoplight.tasks.metrics import METRICS, measure
from hoplight.tasks.objectives import OBJECTIVES

NODES = ["--data=npz", "--data.path=graph.npz"]
QUIET = ["--trainer.logger=false"]


def test_a_loss_has_its_own_options_and_is_stored():
    mild, sharp = (train(*QUIET, "--task=custom.Focal", f"--task.gamma={gamma}", out=f"g{gamma}") for gamma in (0, 3))
    assert sharp["metrics"]["val/loss"] < mild["metrics"]["val/loss"] / 2
    task = hoplight.load("g3")
    assert type(task) is custom.Focal and task.gamma == 3
    assert custom.Focal.load_from_checkpoint("g3/checkpoints/last.ckpt").gamma == 3
    from_python = hoplight.train(QUIET, task=custom.Focal, trainer={"max_epochs": 2}, **{"task.gamma": 3})
    assert from_python["metrics"] == sharp["metrics"]
    with pytest.raises(UserError, match="Did you mean --task.gamma"):
        train("--task=custom.Focal", "--task.gama=1")


def test_replacing_hooks_loses_nothing_and_logged_values_share_the_axis():
    flags = ["--trainer.max_epochs=5", "--lr_scheduler=StepLR", "--lr_scheduler.step_size=1", "--data.batch_size=2"]
    flags += ["--trainer.logger=CSVLogger", "--trainer.logger.save_dir=csv"]
    theirs, ours = train(*flags, task="custom.OwnHooks", out="run"), train(*flags)
    assert {name: theirs["metrics"][name] for name in ours["metrics"]} == pytest.approx(ours["metrics"])
    assert theirs["metrics"]["test/error"] == pytest.approx(1 - ours["metrics"]["test/acc"])
    history, events = last("run")["history"], EventAccumulator("run").Reload()
    assert [row["train/lr"] for row in history] == pytest.approx([0.005 / 10**epoch for epoch in range(5)])
    table = pd.read_csv("csv/lightning_logs/version_0/metrics.csv")
    for stage in "train", "val":  # The last validation batch is smaller, so this also checks the weights.
        losses = [row[f"{stage}/loss"] for row in history]
        assert [(e.step, e.value) for e in events.Scalars(f"{stage}/mine")] == [
            (epoch, pytest.approx(loss, rel=1e-5)) for epoch, loss in enumerate(losses)
        ]
        assert table.dropna(subset=f"{stage}/mine")["step"].tolist() == list(range(5))
        assert theirs["metrics"][f"{stage}/mine"] == pytest.approx(losses[theirs["best_epoch"]], rel=1e-5)
    assert table["test/acc"].dropna().tolist() == pytest.approx([ours["metrics"]["test/acc"]])
    assert "hidden_channels" in Path("csv/lightning_logs/version_0/hparams.yaml").read_text()


@pytest.mark.parametrize(
    ("metric", "mode", "epoch"), [("val/clock", "max", 2), ("clock", "min", 5), ("late", "max", 2), ("late", "min", 3)]
)
def test_a_logged_value_picks_the_epoch(metric, mode, epoch):
    flags = [*QUIET, "--task=custom.OwnHooks", "--trainer.max_epochs=6", f"--model.metric={metric}"]
    with pytest.raises(UserError, match="--model.metric_mode"):
        train(*flags)
    result, history = train(*flags, f"--model.metric_mode={mode}", out="run"), last("run")["history"]
    tied = [row for row in history if row["late"] == history[epoch]["late"]] if metric == "late" else [history[epoch]]
    assert result["best_epoch"] == min(tied, key=lambda row: row["val/loss"])["epoch"]
    assert result["metrics"]["val/loss"] == pytest.approx(history[result["best_epoch"]]["val/loss"])


def test_a_name_that_nothing_logs_is_refused():
    with pytest.raises(UserError, match="nope, which nothing logged"):
        train("--model.metric=nope", "--model.metric_mode=max")


@pytest.mark.parametrize(("metric", "best"), [("mae", min), ("rmse", min), ("r2", max), ("loss", min)])
def test_the_best_epoch_follows_the_metrics_direction(metric, best):
    samples.npz(y=samples.communities().x[:, 0] * 30 + 500)
    result = train(*NODES, *QUIET, f"--model.metric={metric}", "--trainer.max_epochs=12", out="run")
    curve = [row[f"val/{metric}"] for row in last("run")["history"]]
    assert result["best_epoch"] == curve.index(best(curve)) != curve.index({min: max, max: min}[best](curve))


def test_a_regression_loss_is_in_the_targets_units():
    samples.npz(y=samples.communities().x[:, 0] * 30 + 500)
    scores = train(*NODES, *QUIET, "--task=custom.Absolute", "--model=mlp", "--trainer.max_epochs=60")["metrics"]
    assert scores["test/loss"] == pytest.approx(scores["test/mae"], rel=1e-4) and scores["test/r2"] > 0.5


def test_the_last_epoch_can_be_kept(capsys):
    result = train(*QUIET, "--model.keep_epoch=last", "--model.lr=0.1", "--trainer.max_epochs=8", out="run")
    torch.testing.assert_close(hoplight.load("run").state_dict(), last("run")["state_dict"], rtol=0, atol=0)
    assert result["best_epoch"] == 7 and "Kept the last epoch: 7" in capsys.readouterr().out
    flags = ["--task=custom.OwnHooks", "--model.metric=clock", "--model.metric_mode=max", "--trainer.max_epochs=4"]
    assert train(*QUIET, *flags, "--model.keep_epoch=last")["best_epoch"] == 3


@pytest.mark.parametrize("data", [[], NODES, [*NODES, "--data.fanout=[3,3,3]"]])
def test_a_self_supervised_step_needs_no_labels(data):
    samples.npz()
    train(*data, *QUIET, "--task=custom.SelfSupervised", "--model.dropout=0", "--trainer.max_epochs=10", out="run")
    losses = [row["train/loss"] for row in last("run")["history"]]
    assert losses[-1] < losses[0] / 3


def test_own_optimisers():
    train(*QUIET, "--task=custom.OwnOptimiser", out="run")
    assert last("run")["history"][0]["train/lr"] == 0.25
    with pytest.raises(UserError, match="configure_optimizers ignores --lr_scheduler"):
        train("--task=custom.OwnOptimiser", "--lr_scheduler=StepLR", "--lr_scheduler.step_size=1")
    assert train(*QUIET, "--task=custom.Manual")["metrics"] == pytest.approx(train(*QUIET)["metrics"])


@pytest.mark.parametrize("data", [[], [*NODES, "--model=gcn"]])
@pytest.mark.parametrize("how", ["in place", "through .data", "assigned", "edges"])
def test_a_callbacks_edit_counts_for_its_step_alone(data, how):
    class Blank(pl.Callback):
        def on_train_batch_start(self, trainer, task, batch, batch_idx):
            assert batch.x.any() and batch.edge_index.numel()
            if how == "edges":
                batch.edge_index = batch.edge_index[:, :0]
            elif how == "assigned":
                batch.x = batch.x * 0
            else:
                (batch.x if how == "in place" else batch.x.data).zero_()
            out = task(batch.x, batch.edge_index, batch.batch)
            self.expected = task.loss(out if batch.output_rows is None else out[batch.output_rows], batch)

        def on_train_batch_end(self, trainer, task, outputs, *_):
            torch.testing.assert_close(outputs["loss"], self.expected)

    samples.npz(x=(torch.rand(60, 200) < 0.05).float())
    flags = [*data, *QUIET, "--model.dropout=0", "--model.norm=null", "--model.lr=0"]
    assert train(*flags, callbacks=[Blank()])["metrics"] == train(*flags)["metrics"]


def test_a_task_takes_pyg_loaders():
    graphs = custom.clouds()
    task, loader = Task(PyGDataModule(graphs).spec, custom.ByName, lr=0.05), DataLoader(graphs, 7, shuffle=True)
    trainer = pl.Trainer(max_epochs=8, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(task, loader, DataLoader(graphs, 7))
    (scores,), whole = trainer.test(task, DataLoader(graphs, 7)), next(iter(DataLoader(graphs, 40)))
    assert scores["test/loss"] == pytest.approx(F.cross_entropy(task(whole), whole.y).item(), rel=1e-4)
    assert scores["test/acc"] > 0.9

    graph = samples.communities().update({"train_mask": torch.arange(60) < 30, "test_mask": torch.arange(60) >= 45})
    task, trainer = Task(PyGDataModule(graph).spec), pl.Trainer(max_epochs=2, accelerator="cpu", logger=False)
    trainer.fit(task, DataLoader([graph]))
    expected = F.cross_entropy(task(graph)[45:], graph.y[45:]).item()
    assert trainer.test(task, DataLoader([graph]))[0]["test/loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@given(st.integers(0, 999), st.integers(2, 5))
def test_metrics_are_scikit_learns(seed, classes):
    torch.manual_seed(seed)
    p, y = torch.randn(90, classes).double().softmax(1), torch.randint(classes + 2, (90,)).clamp(max=classes - 1)
    hot, scored = (F.one_hot(y), p) if classes > 2 else (y, p[:, 1])
    assert measure(METRICS["classes"], p, y) == pytest.approx(
        {
            "acc": metrics.accuracy_score(y, p.argmax(1)),
            "balanced_acc": metrics.balanced_accuracy_score(y, p.argmax(1)),
            "macro_f1": metrics.f1_score(y, p.argmax(1), average="macro"),
            "auroc": metrics.roc_auc_score(hot, scored),
            "ap": metrics.average_precision_score(hot, scored),
        },
        abs=1e-6,
    )
    one_class = measure(METRICS["classes"], p, y * 0)
    assert one_class["auroc"] is None and one_class["balanced_acc"] == pytest.approx(one_class["acc"])

    flags = (torch.rand(90, classes) < 0.3).float()
    flags[::3, 0], flags[:, -1] = torch.nan, 0
    pairs = [(f[~f.isnan()], q[~f.isnan()]) for f, q in zip(flags.T[:-1], p.T, strict=False)]
    found = measure(METRICS["labels"], p, flags)
    assert found["auroc"] == pytest.approx(np.mean([metrics.roc_auc_score(*pair) for pair in pairs]), abs=1e-6)
    assert found["ap"] == pytest.approx(np.mean([metrics.average_precision_score(*pair) for pair in pairs]), abs=1e-6)
    assert found["acc"] == pytest.approx(((p > 0.5) == flags)[~flags.isnan()].float().mean())

    truth = p * 1e-3 + torch.randn_like(p) * 1e-4
    expected = {"rmse": metrics.mean_squared_error(truth, p * 1e-3) ** 0.5, "r2": metrics.r2_score(truth, p * 1e-3)}
    expected["mae"] = metrics.mean_absolute_error(truth, p * 1e-3)
    assert measure(METRICS["values"], p * 1e-3, truth) == pytest.approx(expected, rel=1e-6)


def test_losses_are_means_and_class_weights_are_torchs():
    out, y = torch.randn(40, 3), torch.arange(40).clamp(max=8) // 4
    spec = {"kind": "classes", "classes": list("abc"), "mean": [0.1, 0.1, 0.8], "std": [1.0] * 3}
    for option, weights in (None, [1.0, 1, 1]), ("balanced", [8.0, 8, 1]), ([1, 2, 3], [1.0, 2, 3]):
        expected = F.cross_entropy(out, y, torch.tensor(weights))
        torch.testing.assert_close(OBJECTIVES["classes"](spec, option).loss(out, y), expected)
    flags = F.one_hot(y).float()
    flags[::2] = torch.nan
    expected = F.binary_cross_entropy_with_logits(out[1::2], flags[1::2], pos_weight=torch.tensor([9, 9, 0.25]))
    torch.testing.assert_close(OBJECTIVES["labels"](spec, "balanced").loss(out, flags), expected)
    values = OBJECTIVES["values"](spec | {"std": [2.0] * 3})
    torch.testing.assert_close(values.loss(out, flags), F.mse_loss(out[1::2], flags[1::2]) / 4)
    assert train(*QUIET, "--model.class_weights=[1,0]")["metrics"]["test/acc"] < 0.5
    with pytest.raises(UserError, match="for each of non-mutagenic, mutagenic"):
        train("--model.class_weights=[1,2,3]")


@pytest.mark.parametrize(("name", "metric"), [("ogbg_molpcba", "ap"), ("muv", "ap"), ("ogbg_moltox21", None)])
def test_ogb_sets_have_ogbs_metric(name, metric):
    files = {
        "edge": [[0, 1]] * 6,
        "num-node-list": [2] * 6,
        "num-edge-list": [1] * 6,
        "graph-label": [[0, 1], [1, 0]] * 3,
    }
    files = {f"raw/{key}": rows for key, rows in files.items()}
    files |= {"split/scaffold/train": [0, 1], "split/scaffold/valid": [2, 3], "split/scaffold/test": [4, 5]}
    path = samples.write_zip("data.zip", {f"{name}/{key}.csv.gz": samples.csv_gz(rows) for key, rows in files.items()})
    assert OGBDataModule(str(path)).spec["metric"] == metric
