"""Runs one function on every core or GPU. Workers are forked, so imports are paid for once."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning.utilities import rank_zero_only

from hoplight.lifetime import die_with
from hoplight.messages import UserError, log
from hoplight.training.devices import step_elements, useful_threads

CORES = torch.get_num_threads()


# What srun and torchrun set, from which Lightning would take a copy of a command for a rank.
LAUNCHER = ("SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "TORCHELASTIC_", "MASTER_PORT")
RANKS = ("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")


def stand_alone(gpus: int | None) -> None:
    """Call first. Copies of a command under srun or torchrun share work through the folder: they are not ranks."""
    copy = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
    if copy and len(cards := _visible_cards()) > 1:  # Each copy begins at cards of its own.
        first = copy * (gpus or 1) % len(cards)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(cards[first:] + cards[:first])
    for name in [name for name in os.environ if name.startswith(LAUNCHER) or name in RANKS]:
        del os.environ[name]
    rank_zero_only.rank = 0  # type: ignore[attr-defined]  # Lightning read it from the environment when imported.
    torch.set_num_threads(1)  # OpenMP's threads would not survive the fork.


def _visible_cards() -> list[str]:
    every = ",".join(map(str, range(torch.cuda.device_count())))
    return os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",")


def count_workers(asked: int | None, gpus: int | None, runs: list[tuple[Any, Any]]) -> int:
    """One a GPU, or as many as fit on the cores for the largest of these pairs of a task and its data."""
    present = 0 if gpus == 0 else min(gpus or 1, torch.cuda.device_count())
    if gpus and present < gpus:
        log.info(f"--gpus {gpus}: found {present or 'no'} GPU(s), so using {'them' if present else 'the CPU'}.")
    if sys.platform != "linux":
        if (asked or present) > 1:
            log.info("Several workers need Linux, so runs take turns. Start the command again to share its --out.")
        return 1
    elements = [step_elements(task, data) for task, data in runs]
    # Separate runs scale better than threads do, until a run is large enough for memory to matter.
    return asked or present or CORES // useful_threads(max(elements) / 175, CORES)


def spread(work: Callable[[], None], workers: int, gpus: int | None) -> None:
    """Call `work` in each worker."""
    if workers == 1:
        torch.set_num_threads(CORES)
        work()
        return

    def start(index: int, parent: int) -> None:
        die_with(parent)
        if cards := 0 if gpus == 0 else min(gpus or 1, torch.cuda.device_count()):
            os.environ["CUDA_VISIBLE_DEVICES"] = _visible_cards()[index % cards]
        torch.set_num_threads(max(1, CORES // workers))
        try:
            work()
        except KeyboardInterrupt:
            sys.exit(130)
        except (UserError, OSError) as error:
            errors.put(str(error))

    context = multiprocessing.get_context("fork")
    errors = context.SimpleQueue()
    processes = [context.Process(target=start, args=(index, os.getpid())) for index in range(workers)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if not errors.empty():
        raise UserError(errors.get())


def in_worker(gpus: int | None) -> dict[str, Any]:
    """The options of a run inside a worker."""
    has_gpu = gpus != 0 and torch.cuda.device_count() > 0
    return {
        "gpus": 1 if has_gpu else 0,
        "trainer.devices": "auto",
        "trainer.num_nodes": 1,
        "trainer.enable_progress_bar": False,
        "baselines": False,
    }
