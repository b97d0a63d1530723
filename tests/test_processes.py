"""Clusters, signals and broken drivers."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest
import samples
import torch
from samples import train

from hoplight.messages import UserError
from hoplight.workflows import workers

SLURM = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_JOB_ID": "1", "SLURM_NODEID": "0"}
TABLE = ["evaluate", "--folds=4", "--trainer.max_epochs=10", "--workers=1", "--out=table"]


@pytest.mark.parametrize("launcher", ["srun", "torchrun"])
@pytest.mark.slow
def test_copies_of_a_command_share_a_table(start, launcher):
    if launcher == "srun":
        job = SLURM | {"SLURM_JOB_NAME": "job"}
        tasks = [start(*TABLE, env=job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in "01"]
    else:
        job = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "job", "GROUP_RANK": "0"}
        tasks = [start(*TABLE, env=job | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    said = "".join(task.communicate(timeout=120)[0] for task in tasks)
    assert [task.returncode for task in tasks] == [0] * len(tasks) and said.count(": val/acc") == 4
    assert len({path.parent for path in Path("table").glob("*/gcn/*/events.*")}) == 4


def test_each_copy_begins_at_its_own_gpu(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "4,5,6,7"})
    workers.stand_alone(gpus=2)
    assert os.environ == {"CUDA_VISIBLE_DEVICES": "6,7,4,5"}


@pytest.mark.parametrize("name", ["bash", "interactive"])
def test_an_interactive_job_is_one_process(name, monkeypatch):
    for key, value in (SLURM | {"SLURM_JOB_NAME": name}).items():
        monkeypatch.setenv(key, value)
    assert train("--trainer.logger=false")["provenance"]["ranks"] == 1
    monkeypatch.setenv("SLURM_JOB_NAME", "batch")
    monkeypatch.delenv("SLURM_NTASKS_PER_NODE")
    with pytest.raises(UserError, match="--ntasks-per-node"):
        train()


@pytest.mark.parametrize(
    ("command", "how", "status"),
    [
        ("train --gpus=2 --trainer.accelerator=cpu", signal.SIGKILL, -9),
        ("train --gpus=2 --trainer.accelerator=cpu", signal.SIGINT, 130),
        ("evaluate --workers=2", signal.SIGKILL, -9),
        ("evaluate --workers=2", signal.SIGINT, 130),
    ],
)
@pytest.mark.slow
def test_children_end_with_their_parent(start, command, how, status):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would pass on SIG_IGN.
    process = start(*command.split(), "--trainer.max_epochs=100000", "--out=out")
    signal.signal(signal.SIGINT, before)
    while not list(Path().rglob("last.ckpt")):
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.05)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(how)
    assert children and process.wait(20) == status
    process.communicate(timeout=20)  # The pipes close only when every child has gone.


def test_ctrl_c_in_python_is_a_keyboard_interrupt():
    from pytorch_lightning.callbacks import LambdaCallback

    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(callbacks=[LambdaCallback(on_train_epoch_start=interrupt)])
    assert signal.getsignal(signal.SIGINT) is before


def test_workers_say_that_they_need_linux(monkeypatch, capsys):
    monkeypatch.setattr(workers, "sys", type("sys", (), {"platform": "darwin"}))
    samples.commands.evaluate(["--folds=1", "--workers=2", "--trainer.max_epochs=1", "--trainer.logger=false"])
    assert "Several workers need Linux" in capsys.readouterr().out


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use a GPU")
def test_a_gpu_that_cannot_be_used_gets_one_line(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UserError, match="A GPU is visible, but .* --gpus 0"):
        train()
    assert train("--gpus=0", "--trainer.logger=false")
