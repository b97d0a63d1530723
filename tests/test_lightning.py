"""Each of Lightning's Trainer flags and bundled callbacks takes effect, or is refused by name."""

import inspect
from pathlib import Path

import pandas as pd
import pytest
import pytorch_lightning as pl
import samples
import torch
from pytorch_lightning import callbacks as bundled
from samples import last, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hoplight
from hoplight.messages import UserError

QUIET = ["--trainer.logger=false"]


class Spy(pl.Callback):
    def __init__(self):
        self.batches, self.rates, self.gradients, self.weights, self.validations, self.sanity = [], [], [], [], 0, 0

    def on_train_batch_start(self, trainer, task, batch, batch_idx):
        self.trainer = trainer
        self.batches.append(batch.item_ids.tolist())
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])
        self.deterministic = torch.are_deterministic_algorithms_enabled()

    def on_train_batch_end(self, trainer, task, *_):
        self.gradients.append(
            torch.cat(
                [weight.grad.flatten() for weight in task.parameters() if weight.grad is not None] or [torch.zeros(1)]
            )
        )
        self.weights.append(task.network.head[-1].bias.detach().clone())

    def on_before_backward(self, trainer, task, loss):
        self.anomaly = torch.is_anomaly_enabled()

    def on_validation_end(self, trainer, task):
        self.validations += trainer.state.fn == "fit" and not trainer.sanity_checking
        self.sanity += trainer.sanity_checking

    def on_test_batch_end(self, *_):
        self.inference = torch.is_inference_mode_enabled()


# For each flag: its value with any other flags that it needs, and what must then hold of the spy and the result.
EFFECTS = {
    "max_epochs": ("3", lambda spy, result: result["epochs"] == 3),
    "max_steps": ("7", lambda spy, result: len(spy.batches) == 7),
    "max_time": ("00:00:00:00", lambda spy, result: len(spy.batches) == 1),
    "min_epochs": ("2 --trainer.max_time=00:00:00:00", lambda spy, result: len(spy.batches) > 5),
    "min_steps": ("7 --trainer.max_time=00:00:00:00", lambda spy, result: len(spy.batches) == 7),
    "fast_dev_run": ("2", lambda spy, result: len(spy.batches) == 2),
    "limit_train_batches": ("0.4", lambda spy, result: result["counts"]["train"] == 64),
    "limit_val_batches": ("0", lambda spy, result: spy.validations == 0 and "val/acc" not in result["metrics"]),
    "limit_test_batches": ("0", lambda spy, result: "test/acc" not in result["metrics"]),
    "overfit_batches": ("2", lambda spy, result: spy.batches[:2] == spy.batches[2:]),
    "val_check_interval": ("2", lambda spy, result: spy.validations == 4),
    "check_val_every_n_epoch": ("2", lambda spy, result: spy.validations == 1),
    "num_sanity_val_steps": ("1", lambda spy, result: spy.sanity == 1),
    "accumulate_grad_batches": (
        "5",
        lambda spy, result: spy.trainer.global_step == 2 and 0.6 < last("run")["history"][0]["train/loss"] < 0.8,
    ),
    "gradient_clip_val": ("0.001", lambda spy, result: spy.gradients[0].norm() < 0.00101),
    "gradient_clip_algorithm": (
        "value --trainer.gradient_clip_val=0.001",
        lambda spy, _: spy.gradients[0].max() == 0.001,
    ),
    "precision": ("64", lambda spy, result: spy.gradients[0].dtype == torch.float64),
    "deterministic": ("true", lambda spy, result: spy.deterministic),
    "benchmark": ("true", lambda spy, result: torch.backends.cudnn.benchmark),
    "inference_mode": ("false", lambda spy, result: not spy.inference),
    "detect_anomaly": ("true", lambda spy, result: spy.anomaly),
    "profiler": ("simple", lambda spy, result: spy.trainer.profiler.recorded_durations),
    "enable_checkpointing": ("false", lambda spy, result: not Path("run/checkpoints").exists()),
    "enable_progress_bar": ("false", lambda spy, result: spy.trainer.progress_bar_callback is None),
    "enable_model_summary": (
        "true",
        lambda spy, _: any(isinstance(c, bundled.ModelSummary) for c in spy.trainer.callbacks),
    ),
    "logger": ("false", lambda spy, result: not list(Path("run").glob("events*"))),
    "enable_autolog_hparams": ("false", lambda spy, result: not Path("run/hparams.yaml").exists()),
    "default_root_dir": ("root --out=null", lambda spy, result: result["out"].startswith("root/")),
    "reload_dataloaders_every_n_epochs": ("1", lambda spy, _: spy.trainer.fit_loop._last_train_dl_reload_epoch == 1),
    "plugins": ('{"class_path":"DoublePrecision"}', lambda spy, result: spy.gradients[0].dtype == torch.float64),
    "log_every_n_steps": (
        "1 --trainer.callbacks+=DeviceStatsMonitor --trainer.callbacks.cpu_stats=true",
        lambda *_: any("cpu" in tag for tag in scalars()),
    ),
}
REFUSED = {"barebones": "true", "limit_predict_batches": "1", "model_registry": "a/b", "accelerator": "tpu"}
# test_ranks.py covers these. Batch norm always spans the ranks, and our loaders share out their own items.
ON_RANKS = {"strategy", "devices", "num_nodes", "sync_batchnorm", "use_distributed_sampler"}


def scalars():
    return EventAccumulator("run").Reload().Tags()["scalars"]


def test_every_flag_is_covered():
    assert set(inspect.signature(pl.Trainer).parameters) == {*EFFECTS, *REFUSED, *ON_RANKS, "callbacks"}


@pytest.mark.parametrize("flag", EFFECTS)
def test_a_flag_takes_effect(flag, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    value, holds = EFFECTS[flag]
    logs = [] if "log" in flag else QUIET
    try:
        result = train("--out=run", *logs, *f"--trainer.{flag}={value}".split(), callbacks=[spy := Spy()])
    finally:
        torch.use_deterministic_algorithms(False)
    assert holds(spy, result)


@pytest.mark.parametrize("flag", REFUSED)
def test_a_flag_is_refused_by_name(flag):
    with pytest.raises(UserError, match=f"--trainer.{flag}"):
        train(f"--trainer.{flag}={REFUSED[flag]}")


def callback(name, **arguments):
    return [f"--trainer.callbacks+={name}", *(f"--trainer.callbacks.{key}={value}" for key, value in arguments.items())]


@pytest.mark.parametrize("keep", ["best", "last"])
def test_averaged_weights_are_validated_kept_and_resumed(keep):
    flags = [*QUIET, *callback("EMAWeightAveraging", decay=0.8), f"--model.keep_epoch={keep}", "--model.lr=0.05"]
    flags += ["--task=custom.OwnHooks", "--model.metric=clock", "--model.metric_mode=max"]  # The best epoch is 2.
    result = train(*flags, "--trainer.max_epochs=6", out="run", callbacks=[spy := Spy()])
    average = spy.weights[0]
    for weights in spy.weights[1 : 5 * (result["best_epoch"] + 1)]:
        average = 0.8 * average + 0.2 * weights
    torch.testing.assert_close(hoplight.load("run").network.head[-1].bias, average)
    assert result["metrics"]["val/loss"] == pytest.approx(last("run")["history"][result["best_epoch"]]["val/loss"])
    train(*flags, "--trainer.max_epochs=3", out="resumed")
    assert train(*flags, "--trainer.max_epochs=6", out="resumed")["metrics"] == result["metrics"]
    Path("run/result.json").unlink()
    assert train(*flags, "--trainer.max_epochs=6", out="run")["metrics"] == result["metrics"]


@pytest.mark.parametrize("size", [2**18, 0])
def test_swa_weights_are_kept_with_fresh_batch_statistics(size, monkeypatch):
    monkeypatch.setattr("hoplight.engine.ops.backend.LARGE", size)
    flags = [*QUIET, *callback("StochasticWeightAveraging", swa_lrs=0.05, swa_epoch_start=3), "--model.norm=batch"]
    result = train(*flags, "--trainer.max_epochs=5", out="run", callbacks=[spy := Spy()])
    network = hoplight.load("run").network
    torch.testing.assert_close(network.head[-1].bias, torch.stack(spy.weights[9:20:5]).mean(0))
    assert network.blocks[0].norm.num_batches_tracked == 5
    Path("run/result.json").unlink()
    assert train(*flags, "--trainer.max_epochs=5", out="run")["metrics"] == result["metrics"]


def test_schedules_step_by_batch_and_one_cycle_finishes():
    cycle = [*QUIET, "--lr_scheduler=OneCycleLR", "--lr_scheduler.max_lr=0.1", "--trainer.max_epochs=4"]
    for interval, steps, each in ("step", 20, 1), ("epoch", 4, 5):
        train(*cycle, f"--lr_interval={interval}", out=interval, callbacks=[spy := Spy()])
        optimizer = torch.optim.SGD([torch.zeros(1)], momentum=0.9)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps)
        for step in range(steps):
            assert spy.rates[step * each] == pytest.approx(schedule.get_last_lr()[0])
            optimizer.step()
            schedule.step()
    with pytest.raises(UserError, match="takes 20 steps, but this run steps it 4 times"):
        train(*cycle, "--lr_scheduler.total_steps=20")
    with pytest.raises(UserError, match="cannot go on"):
        train(*cycle, "--lr_interval=step", "--trainer.max_epochs=5", out="step")


def test_watchers_follow_the_metrics_direction():
    flags = [*QUIET, "--data=npz", f"--data.path={samples.npz()}", "--model.lr=0.002", "--trainer.max_epochs=8"]
    plateau = ["--lr_scheduler=ReduceLROnPlateau", "--lr_scheduler.monitor=train/acc", "--lr_scheduler.patience=0"]
    train(*flags, *plateau, out="run")
    history = pd.DataFrame(last("run")["history"])
    rose, cut = history["train/acc"] > history["train/acc"].cummax().shift(fill_value=0), history["train/lr"].diff() < 0
    assert rose[:3].all() and cut[1:].tolist() == (~rose[:-1]).tolist()

    train(*QUIET, *callback("EarlyStopping", monitor="val/auroc", patience=2), "--trainer.max_epochs=60", out="stop")
    curve = [row["val/auroc"] for row in last("stop")["history"]]
    assert len(curve) == curve.index(max(curve)) + 3
    with pytest.raises(UserError, match="EarlyStopping watches val/acc with mode min"):
        train(callbacks=[bundled.EarlyStopping("val/acc")])
    with pytest.raises(UserError, match="val/nope"):
        train(*callback("EarlyStopping", monitor="val/nope"))


def test_a_users_checkpoints_stand_beside_ours():
    flags = callback("ModelCheckpoint", filename="best", monitor="train/loss", save_last="true")
    train(*flags, "--trainer.max_epochs=5", "--model.metric=balanced_acc", out="run")
    theirs = torch.load("run/model_checkpoints/best.ckpt", weights_only=True)
    assert theirs["epoch"] == min(last("run")["history"], key=lambda row: row["train/loss"])["epoch"]
    assert len(hoplight.predict("run/model_checkpoints/best.ckpt")) == 188
    with pytest.raises(UserError, match="would share best.ckpt"):
        train(*flags, "--trainer.callbacks.dirpath=other/checkpoints", out="other")


class Freeze(bundled.BaseFinetuning):
    def freeze_before_training(self, task):
        self.freeze(task.network.head)

    def finetune_function(self, task, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(task.network.head, optimizer)


def test_other_callbacks_take_effect(capsys):
    calls, spy = [], Spy()
    others = [
        bundled.LearningRateMonitor("step"),
        bundled.GradientAccumulationScheduler({1: 5}),
        bundled.LambdaCallback(
            on_train_epoch_end=lambda trainer, _: calls.append(trainer.callback_metrics["train/loss"])
        ),
        bundled.ThroughputMonitor(batch_size_fn=lambda batch: batch.num_graphs),
        bundled.SpikeDetection(atol=99),
        bundled.Timer("01:00:00:00"),
        bundled.TQDMProgressBar(),
        Freeze(),
    ]
    train("--trainer.log_every_n_steps=1", out="run", callbacks=[*others, spy])
    assert spy.trainer.global_step == 6 and calls == [row["train/loss"] for row in last("run")["history"]]
    assert [event.step for event in EventAccumulator("run").Reload().Scalars("train/samples")] == [0, 1]
    assert any(tag.startswith("lr-Adam") for tag in scalars()) and "Epoch 1" in capsys.readouterr().out
    assert torch.equal(spy.weights[0], spy.weights[4]) and not torch.equal(spy.weights[4], spy.weights[9])
    crash = bundled.LambdaCallback(on_train_epoch_end=lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(callbacks=[bundled.OnExceptionCheckpoint("."), crash])
    assert hoplight.load("on_exception.ckpt")


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (bundled.BatchSizeFinder(), "BatchSizeFinder"),
        (bundled.LearningRateFinder(), "LearningRateFinder"),
        (bundled.BasePredictionWriter(), "BasePredictionWriter"),
        (bundled.ModelPruning("l1_unstructured"), "ModelPruning"),
        (bundled.BackboneFinetuning(), "backbone"),
    ],
)
def test_a_callback_is_refused_by_name(refused, message):
    with pytest.raises(UserError, match=message):
        train(callbacks=[refused])


@pytest.mark.parametrize("limit", ["--trainer.max_steps=30", "--trainer.val_check_interval=2"])
def test_other_limits_resume(limit):
    flags = [*QUIET, limit, "--lr_scheduler=ReduceLROnPlateau", "--lr_scheduler.monitor=val/loss"]
    flags += ["--lr_scheduler.patience=0", "--lr_scheduler.threshold=0.5", "--lr_scheduler.factor=0.9"]
    train(*flags, "--trainer.max_epochs=3", out="resumed")
    results = [train(*flags, "--trainer.max_epochs=6", out=name) for name in ("resumed", "whole")]
    assert results[0]["metrics"] == results[1]["metrics"] and results[0]["epochs"] == results[1]["epochs"] == 6
    torch.testing.assert_close(last("resumed")["state_dict"], last("whole")["state_dict"], rtol=0, atol=0)


def test_a_plateau_counts_validations_not_epochs():
    flags = ["--lr_scheduler=ReduceLROnPlateau", "--lr_scheduler.monitor=val/loss", "--lr_scheduler.patience=0"]
    flags += ["--lr_scheduler.threshold=0.9", "--trainer.check_val_every_n_epoch=2", "--trainer.max_epochs=7"]
    train(*QUIET, *flags, out="run")
    assert [row["train/lr"] for row in last("run")["history"]] == pytest.approx([5e-3] * 4 + [5e-4] * 2 + [5e-5])
