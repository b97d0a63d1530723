"""Stopping and resuming."""

import errno
import json
import signal
import sys
import time
from pathlib import Path

import pytest
import pytorch_lightning as pl
import samples
import torch
from samples import last, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hoplight
from hoplight import cli
from hoplight.messages import UserError
from hoplight.training.run_folder import claim


def assert_same_run(a, b):
    for name in "last", "best":
        first, second = (
            torch.load(Path(f, f"checkpoints/{name}.ckpt"), weights_only=True)["state_dict"] for f in (a, b)
        )
        torch.testing.assert_close(first, second, rtol=0, atol=0)
    first, second = (json.loads(Path(f, "result.json").read_text()) for f in (a, b))
    assert all(first[key] == second[key] for key in ("metrics", "counts", "best_epoch", "epochs"))
    first, second = ([(e.step, e.value) for e in EventAccumulator(f).Reload().Scalars("train/loss")] for f in (a, b))
    assert first == second


class Crash(pl.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.current_epoch == 3:
            raise RuntimeError("crash")


PLATEAU = ["--lr_scheduler=ReduceLROnPlateau", "--lr_scheduler.monitor=val/loss", "--lr_scheduler.patience=0"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--model=gat", "--model.norm=batch", "--data.batch_size=149", "--trainer.check_val_every_n_epoch=2"],
        [*PLATEAU, "--lr_scheduler.threshold=0.5"],
        ["--optimizer=SGD", "--optimizer.momentum=0.9", "--lr_scheduler=StepLR", "--lr_scheduler.step_size=2"],
        ["--data=npz", "--data.path=graph.npz", "--data.fanout=[2,2,2]", "--data.batch_size=20"],
    ],
)
def test_a_crashed_run_ends_as_an_unbroken_one(flags, monkeypatch):
    samples.npz()
    monkeypatch.setattr("hoplight.training.best_and_last.SAVE_SECONDS", 0)
    monkeypatch.setattr("hoplight.training.best_and_last.SAVE_SHARE", 1e9)
    flags = [*flags, "--trainer.max_epochs=7"]
    train(*flags, out="whole")
    with pytest.raises(RuntimeError, match="crash"):
        train(*flags, out="broken", callbacks=[Crash()])
    assert not Path("broken/result.json").exists()
    train(*flags, out="broken")
    assert_same_run("whole", "broken")
    rates = {row["train/lr"] for row in last("whole")["history"]}
    assert (len(rates) > 2) == any("scheduler" in flag or "npz" in flag for flag in flags)


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
@pytest.mark.slow
def test_a_killed_run_ends_as_an_unbroken_one(start, how, status):
    process = start("train", "--trainer.max_epochs=100000", "--out=broken")
    while not Path("broken/checkpoints/last.ckpt").exists() and process.poll() is None:
        time.sleep(0.02)
    time.sleep(0.2)
    process.send_signal(how)
    assert process.wait(30) == status
    epochs = f"--trainer.max_epochs={len(last('broken')['history']) + 40}"
    train(epochs, out="broken")
    train(epochs, out="whole")
    assert_same_run("whole", "broken")


def test_a_folder_resumes_only_its_own_run(capsys):
    flags = ["--data=npz", f"--data.path={samples.npz()}", "--out=run"]
    result = train(*flags)
    assert train(*flags) == result and "already finished" in capsys.readouterr().out
    with pytest.raises(UserError, match=r"model.lr \(was 0.01, now 0.5\)"):
        train(*flags, "--model.lr=0.5")
    with pytest.raises(UserError, match="already trained 2"):
        train(*flags, "--trainer.max_epochs=1")
    with claim(Path("run")), pytest.raises(UserError, match="Another job"):
        train(*flags)
    assert train(*flags, "--trainer.max_epochs=4")["epochs"] == 4
    Path("run/result.json").unlink()  # killed after the last epoch
    Path("run/checkpoints/best.ckpt").unlink()
    assert train(*flags, "--trainer.max_epochs=4")["counts"]["train"] == 48 and hoplight.load("run")
    samples.npz(graph=samples.communities(seed=1))
    with pytest.raises(UserError, match="data has changed"):
        train(*flags, "--trainer.max_epochs=4")
    samples.npz()
    Path("run/checkpoints/last.ckpt").write_bytes(Path("run/checkpoints/last.ckpt").read_bytes()[:999])
    with pytest.raises(UserError, match="last.ckpt is cut short"):
        train(*flags)
    Path("config.yaml").write_text("model: gin")
    with pytest.raises(UserError, match="would be overwritten"):
        train(out=".")


def test_a_full_disk_keeps_the_old_checkpoint(monkeypatch):
    train(out="run")

    def fill(checkpoint, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="last.ckpt: No space left"):
        patch.setattr(torch, "save", fill)
        train("--trainer.max_epochs=3", out="run")
    assert len(last("run")["history"]) == 2 and len(list(Path("run/checkpoints").iterdir())) == 2


@pytest.mark.parametrize("command", [["train"], ["evaluate", "--folds=1", "--workers=1"]])
def test_an_edited_layer_does_not_inherit_old_results(command, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    code = "from hoplight.models import MLPLayer\nclass Mine(MLPLayer):\n  def forward(self, x, _): return self.lin(x)"

    def run(ending):
        Path("edited.py").write_text(code + ending)
        sys.modules.pop("edited", None)
        cli.main([*command, "--model=edited.Mine", "--trainer.max_epochs=1", "--trainer.logger=false", "--out=run"])

    run("")
    run("  # a comment changes nothing")
    with pytest.raises(SystemExit):
        run(".tanh()")
    assert "edited.py" in capsys.readouterr().err
