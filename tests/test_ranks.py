"""Several ranks on the CPU, through the real command."""

import json
import time
from pathlib import Path

import exactness
import psutil
import pytest
import samples
import torch
from forked import free_port, on_ranks, train_on_ranks

import hoplight
from hoplight.engine.partition import NODE_COST, partition
from hoplight.graph import Graph

EXACT = ["--model.dropout=0", "--trainer.precision=64", "--trainer.accelerator=cpu"]
NODES = ["--data=npz", "--data.path=graph.npz"]


def torchrun(*flags, port=None):
    return ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port or free_port()}", *flags]


def assert_like_one_rank(*flags):
    many, one = json.loads(Path("many/result.json").read_text()), samples.train(*flags, out="one")
    assert many["counts"] == one["counts"] and many["undefined"] == one["undefined"]
    defined = [{k: v for k, v in result["metrics"].items() if v is not None} for result in (many, one)]
    assert defined[0] == pytest.approx(defined[1], rel=1e-6)
    assert many["provenance"]["ranks"] > 1


@pytest.mark.parametrize("world", [2, 3])
def test_partitions_are_exact(world):
    on_ranks(world, exactness.main)


def test_parts_have_equal_work():
    dense, ring = torch.randint(200, (2, 20_000)), torch.stack([torch.arange(1999), torch.arange(1, 2000)])
    sparsity = Graph.from_edges(torch.cat([dense, ring], dim=1), 2000).sparsity
    work = partition(sparsity, 2).bincount((sparsity.ptr.diff() + NODE_COST).float())
    assert work.max() / work.sum() < 0.53


@pytest.mark.slow
def test_two_ranks_match_one_on_graphs_even_with_an_empty_share(start):
    flags = [*EXACT, "--model.norm=batch", "--data.batch_size=149", "--trainer.max_epochs=4"]
    out, err = start("train", *flags, "--gpus=2", "--out=many").communicate(timeout=300)
    assert err == "" and out.count("majority class") == 1
    assert_like_one_rank(*flags)


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="needs a machine without a GPU")
@pytest.mark.slow
def test_python_starts_ranks_on_the_cpu_that_share_seed_nodes(capfd):
    samples.npz(train_mask=torch.arange(60) < 40, val_mask=torch.arange(60) == 40, test_mask=torch.arange(60) > 40)
    flags = [
        *NODES,
        *EXACT[:2],
        "--model.norm=null",
        "--data.fanout=[-1,-1,-1]",
        "--data.batch_size=13",
        "--trainer.max_epochs=3",
    ]
    assert hoplight.train(flags, gpus=2, out="many")["counts"]["val"] == 1  # fewer items than ranks
    assert capfd.readouterr().out.count("found no GPU") == 1
    assert_like_one_rank(*flags)


@pytest.mark.slow
def test_two_machines_one_dies_and_the_run_resumes_on_any_number(start):
    samples.npz()
    flags, port = [*NODES, *EXACT, "--model.schedule=null"], free_port()  # Its length changes below.
    command = ["train", *flags, "--trainer.num_nodes=2", "--timeout=60", "--trainer.max_epochs=100000", "--out=many"]
    first, second = (
        start(
            *command,
            launcher=torchrun("--nnodes=2", f"--node-rank={rank}", port=port),
            env={"HOPLIGHT_CACHE": f"c{rank}"},
        )
        for rank in range(2)
    )
    while not Path("many/checkpoints/best.ckpt").exists():
        assert first.poll() is None, first.communicate()[1]
        time.sleep(0.05)
    psutil.Process(second.pid).children()[0].kill()
    assert first.wait(90) != 0 and second.wait(90) != 0

    epochs = len(torch.load("many/checkpoints/last.ckpt", weights_only=True)["history"])
    samples.train(*flags, f"--trainer.max_epochs={epochs + 2}", out="many")
    flags.append(f"--trainer.max_epochs={epochs + 5}")
    train_on_ranks(3, *flags)
    assert_like_one_rank(*flags)


@pytest.mark.slow
def test_slurm_tasks_are_the_ranks(start):
    samples.npz()
    job = {
        "SLURM_NTASKS": "2",
        "SLURM_NTASKS_PER_NODE": "1",
        "SLURM_JOB_NAME": "job",
        "SLURM_JOB_ID": "1",
        "SLURM_LOCALID": "0",
    }
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    command = ["train", *NODES, *EXACT, "--trainer.max_epochs=2", "--trainer.num_nodes=2", "--out=many"]
    tasks = [start(*command, env=job | {"SLURM_PROCID": rank, "SLURM_NODEID": rank}) for rank in "01"]
    assert [task.communicate(timeout=300)[1] for task in tasks] == ["", ""]
    assert_like_one_rank(*NODES, *EXACT)


@pytest.mark.parametrize(
    "flags",
    [
        "--model=custom.Net --task=custom.Focal --data.train_transform=custom.drop_edges --data.batch_size=149",
        "--model=gps --task=custom.OwnHooks --data.batch_size=37 --trainer.strategy=ddp --trainer.sync_batchnorm=true",
        f"{' '.join(NODES)} --task=custom.SelfSupervised --data.train_transform=custom.jitter",
        f"{' '.join(NODES)} --task=custom.OwnHooks --model.class_weights=balanced --model.activation=elu",
    ],
)
def test_own_code_on_two_ranks_matches_one(flags):
    samples.npz(train_mask=torch.arange(60) < 41, val_mask=torch.arange(60) == 41, test_mask=torch.arange(60) > 41)
    flags = [*EXACT, *flags.split(), "--trainer.max_epochs=2", "--trainer.use_distributed_sampler=false"]
    train_on_ranks(2, *flags)
    assert_like_one_rank(*flags)
