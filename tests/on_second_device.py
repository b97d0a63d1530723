"""Trains in each mode on the simulated device, and writes the waits within steps to found.json. See test_gpu.py."""

import json
import multiprocessing
import os
from collections import Counter
from pathlib import Path

import pytest
import pytorch_lightning as pl
import samples
import second_device
import torch.distributed as dist
from modes import COMMON, ONE_RANK, TWO_RANKS

from hoplight.cli import commands


class Waits(pl.Callback):
    """Counts from the start of the second epoch's first step to the end of its last, loading included."""

    def on_train_batch_start(self, trainer, task, batch, batch_idx):
        assert task.device == second_device.DEVICE
        if batch_idx == 0:
            second_device.waits.clear()

    def on_train_batch_end(self, *_):
        self.found = Counter(second_device.waits)


def train_all(modes, *more):
    found = {}
    for name, flags in modes.items():
        waits = Waits()
        with second_device.Simulation():
            result = commands.train([*COMMON, *flags, *more, f"--out={name}"], [waits])
        found[name] = {"waits": waits.found, "loss": result["metrics"]["test/loss"]}
    return found


def train_as_rank(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GROUP_RANK="0", WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(TORCHELASTIC_RUN_ID="simulated", MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
    Path(f"rank{rank}.json").write_text(json.dumps(train_all(TWO_RANKS, "--gpus=2")))


if __name__ == "__main__":
    samples.npz()
    patch = pytest.MonkeyPatch()
    patch.setattr("hoplight.run.save_figure", lambda *_: None)
    second_device.install(patch)
    ranks = [multiprocessing.get_context("fork").Process(target=train_as_rank, args=[rank]) for rank in range(2)]
    for process in ranks:
        process.start()
    found = train_all(ONE_RANK)
    for process in ranks:
        process.join()
    Path("found.json").write_text(json.dumps(found | json.loads(Path("rank0.json").read_text())))
