"""Learning, metrics, and what a run leaves in its folder."""

import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import pytorch_lightning as pl
import samples
import torch
from conftest import ROOT
from samples import last, train
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hoplight
from hoplight.datasets.mutag import MUTAGDataModule
from hoplight.engine.ops.dropout import dropout
from hoplight.messages import UserError
from hoplight.paths import new_folder
from hoplight.tasks import Task
from hoplight.tasks.outputs import outputs
from hoplight.training.callbacks import Resumable


@pytest.mark.parametrize("data", ["mutag", "arxiv"])
@pytest.mark.parametrize("model", [*samples.LAYERS, "torch_geometric.nn.GATv2Conv"])
def test_every_model_learns_at_both_levels(model, data):
    path = {"data.path": samples.arxiv_zip(), "model.hidden_channels": 16} if data == "arxiv" else {}
    train(model=model, data=data, out="run", trainer={"max_epochs": 12, "logger": False}, **path)
    losses = [row["train/loss"] for row in last("run")["history"]]
    assert losses[-1] < 0.95 * losses[0]


@pytest.mark.curves
def test_the_script_runs_quietly_and_leaves_a_whole_folder():
    command = [sys.executable, ROOT / "src/train.py", "--trainer.max_epochs=6", "--trainer.num_sanity_val_steps=2"]
    done = subprocess.run([*command, "--out", "ré sultat"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "on 19 graphs" in done.stdout and "majority class" in done.stdout and "--logdir 'ré sultat'" in done.stdout
    folder = Path("ré sultat")
    result, history = json.loads((folder / "result.json").read_text()), last(folder)["history"]
    best = max(history, key=lambda row: (row["val/acc"], -row["val/loss"]))
    assert (result["best_epoch"], result["metrics"]["val/loss"]) == (best["epoch"], pytest.approx(best["val/loss"]))
    assert result["counts"] == {"train": 150, "val": 19, "test": 19} and len(result["provenance"]["split_hash"]) == 64
    events = EventAccumulator(str(folder)).Reload()
    for tag in "train/loss", "train/acc", "val/loss", "val/acc", "train/lr", "time/epoch":
        assert [event.step for event in events.Scalars(tag)] == list(range(6))
    assert events.Scalars("best/test_acc")[0].value == pytest.approx(result["metrics"]["test/acc"])
    assert "hp_metric" not in events.Tags()["scalars"] and events.PluginTagToContent("hparams")
    assert events.Tags()["images"] == ["test/confusion"] and (folder / "curves.png").stat().st_size > 1000
    assert (folder / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert len(np.loadtxt(folder / "00000/embeddings/tensors.tsv")) == 188
    assert train(config=folder / "config.yaml", trainer={"max_epochs": 6})["metrics"] == result["metrics"]


def test_a_runs_scores_are_scikit_learns():
    result, data = train(out="run", data={"batch_size": 2}), MUTAGDataModule()
    logits = outputs(hoplight.load("run"), data, data.split["test"])
    y, p = data.dataset.y[data.split["test"]], logits.softmax(1)
    expected = {"test/loss": metrics.log_loss(y, p), "test/auroc": metrics.roc_auc_score(y, p[:, 1])}
    assert {key: result["metrics"][key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert result["majority"]["test/acc"] == pytest.approx(y.float().mean())


def test_validating_less_often_changes_no_weight():
    for interval in 1, 3:
        train("--trainer.max_epochs=4", f"--trainer.check_val_every_n_epoch={interval}", out=f"every{interval}")
    torch.testing.assert_close(last("every1")["state_dict"], last("every3")["state_dict"], rtol=0, atol=0)


def test_dropout_masks_differ_between_epochs_ranks_and_seeds():
    masks = set()
    for seed, epoch, rank in itertools.product(range(2), repeat=3):
        trainer = SimpleNamespace(current_epoch=epoch, global_rank=rank)
        Resumable(seed).on_train_epoch_start(trainer, SimpleNamespace(device=torch.device("cpu")))
        masks.add(tuple(dropout(torch.ones(64), 0.5).tolist()))
    assert len(masks) == 8


@pytest.mark.parametrize("features", ["dense", "sparse", "sampled"])
@pytest.mark.parametrize("model", samples.LAYERS)
def test_mixed_precision_is_close_to_full(model, features):
    samples.npz(x=(torch.rand(60, 200) < (0.03 if features == "sparse" else 0.5)).float())
    flags = ["--data=npz", "--data.path=graph.npz", f"--model={model}", "--model.lr=1e-4", "--trainer.logger=false"]
    flags += ["--model.residual=true", *["--data.fanout=[2,2,2]"] * (features == "sampled")]
    full, half = (train(*flags, f"--trainer.precision={p}")["metrics"]["test/loss"] for p in ("32", "bf16-mixed"))
    assert half == pytest.approx(full, rel=0.05) and half != full


def test_lightning_habits():
    stop = [
        "--trainer.callbacks+=EarlyStopping",
        "--trainer.callbacks.monitor=val/loss",
        "--trainer.callbacks.min_delta=9",
    ]
    result = train(*stop, "--trainer.max_epochs=50", out="run")
    assert result["epochs"] == 4
    Path("run/result.json").unlink()
    assert train(*stop, "--trainer.max_epochs=50", out="run")["epochs"] == 4
    assert train("--ckpt_path=run/checkpoints/best.ckpt", "--model.lr=0")["metrics"] == result["metrics"]
    for flag in (
        "fast_dev_run=true",
        "precision=bf16-mixed",
        "precision=64",
        "gradient_clip_val=1",
        "limit_val_batches=0",
    ):
        assert 0 < train(f"--trainer.{flag}", "--model=gat", "--model.norm=batch")["metrics"]["test/loss"] < 2
    assert train("--trainer.limit_train_batches=2")["counts"]["train"] == 64


def test_the_pieces_work_with_a_plain_trainer():
    data = MUTAGDataModule()
    task = Task(data.spec, hidden_channels=8)
    keep = pl.callbacks.ModelCheckpoint(monitor="val/loss")
    trainer = pl.Trainer(max_epochs=2, accelerator="cpu", callbacks=[keep], log_every_n_steps=1)
    trainer.validate(task, data)
    trainer.fit(task, data)
    assert 0 <= trainer.test(Task.load_from_checkpoint(keep.best_model_path), data)[0]["test/acc"] <= 1
    assert sum(len(items) for items, _ in trainer.predict(task, data)) == 188


def test_a_graph_too_large_for_memory_stops_early(monkeypatch):
    monkeypatch.setattr("hoplight.tasks.checks._host_memory", lambda: 10_000)
    flags = ["--data=npz", f"--data.path={samples.npz()}", "--gpus=0"]
    with pytest.raises(UserError, match=r"needs at least .* --data.fanout '\[15,10,5\]'"):
        train(*flags)
    assert train(*flags, "--data.fanout=[15,10,5]")["counts"]["train"] == 48


def test_test_labels_choose_nothing():
    graph, nodes, results = samples.communities(), torch.arange(60), []
    masks = {"train_mask": nodes < 30, "val_mask": (nodes >= 30) & (nodes < 45), "test_mask": nodes >= 45}
    for shift in 0, 1:
        y = torch.where(masks["test_mask"], (graph.y + shift) % 3, graph.y)
        results.append(train("--data=npz", f"--data.path={samples.npz(y=y, **masks)}", "--trainer.max_epochs=15"))
    honest, shifted = ((r["best_epoch"], r["metrics"]["val/loss"], r["metrics"]["test/acc"]) for r in results)
    assert honest[:2] == shifted[:2] and honest[2] > shifted[2] + 0.5


def test_the_split_has_a_seed_of_its_own():
    flags = "--seed_everything=0", "--seed_everything=1", "--data.split_seed=1"
    first, second, third = (train(flag, "--trainer.logger=false")["provenance"]["split_hash"] for flag in flags)
    assert first == second != third


def test_the_sanity_check_never_counts_and_the_last_checkpoint_is_the_last_epoch():
    class Spoil(pl.Callback):  # every epoch ends worse than the one before, and than the untrained model
        def on_train_batch_end(self, trainer, task, *_):
            task.network.head[-1].bias.data[0] += 1

    flags = ["--trainer.num_sanity_val_steps=2", "--model.metric=loss", "--model.lr=0", "--trainer.max_epochs=4"]
    result, history = train(*flags, out="run", callbacks=[Spoil()]), last("run")["history"]
    assert result["best_epoch"] == 0 and len(history) == 4
    assert result["metrics"]["val/loss"] == pytest.approx(history[0]["val/loss"]) and history[0]["val/loss"] > 2


def test_jobs_that_start_together_get_a_folder_each():
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(new_folder, ["same"] * 32))) == 32


@pytest.mark.parametrize("model", samples.LAYERS)
def test_renumbering_the_nodes_changes_no_result(model, monkeypatch):
    graph = samples.communities()
    samples.npz(edge_weight=torch.rand(graph.num_edges))
    flags = ["--data=npz", "--data.path=graph.npz", "--data.directed=true", f"--model={model}", "--model.dropout=0"]
    results = []
    for name, cached in ("plain", 60), ("renumbered", 0):
        monkeypatch.setattr("hoplight.engine.locality.CACHED", cached)
        metrics = train(*flags, "--trainer.precision=64", "--trainer.logger=false", out=name)["metrics"]
        results.append([metrics["test/loss"], *hoplight.predict(name)["p_1"]])
    assert results[1] == pytest.approx(results[0], abs=1e-6)


def test_the_order_of_the_batches_follows_the_seed():
    orders = [
        next(iter(samples.build(f"--seed_everything={seed}")[0].train_dataloader())).item_ids for seed in (0, 0, 1)
    ]
    assert orders[0].tolist() == orders[1].tolist() != orders[2].tolist()
