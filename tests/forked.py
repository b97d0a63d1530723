"""Ranks that start as torchrun's do, but forked from a process that has already paid for the imports."""

import multiprocessing
import os
import socket

from pytorch_lightning.utilities import rank_zero_only

from hoplight.cli import commands

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["hoplight.cli.commands", "hoplight.engine.ops.cpu", "pytest"])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_ranks(world, function, *args):
    environment = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GROUP_RANK": "0"}
    environment |= {"WORLD_SIZE": str(world), "LOCAL_WORLD_SIZE": str(world), "TORCHELASTIC_RUN_ID": "test"}
    ranks = [CONTEXT.Process(target=_as_rank, args=(rank, environment, function, args)) for rank in range(world)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(200)
        process.kill()
    assert [process.exitcode for process in ranks] == [0] * world


def train_on_ranks(world, *flags):
    """Into the folder `many`."""
    on_ranks(world, commands.train, ["--baselines=false", *flags, f"--trainer.devices={world}", "--out=many"])


def _as_rank(rank, environment, function, args):
    os.environ.clear()
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK=str(rank))
    rank_zero_only.rank = rank
    function(*args)
