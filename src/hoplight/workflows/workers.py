"""Runs one function on every core or GPU. Workers are forked, so imports are paid for once."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from hoplight.messages import UserError, log
from hoplight.training.devices import step_elements, useful_threads

CORES = torch.get_num_threads()


def stand_alone() -> None:
    """Call first. Copies of a command under srun or torchrun share work through the folder: they are not ranks."""
    for name in "SLURM_NTASKS", "TORCHELASTIC_RUN_ID", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK":
        os.environ.pop(name, None)
    torch.set_num_threads(1)  # until the workers are forked, which OpenMP's threads do not survive


def count_workers(asked: int | None, gpus: int | None, runs: list[tuple[Any, Any]]) -> int:
    """One a GPU, or as many as fit on the cores for the largest of these pairs of a task and its data."""
    present = 0 if gpus == 0 else min(gpus or 1, torch.cuda.device_count())
    if gpus and present < gpus:
        log.info(f"--gpus {gpus}: found {present or 'no'} GPU(s), so using {'them' if present else 'the CPU'}.")
    if sys.platform != "linux":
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

    def start(index: int) -> None:
        if cards := 0 if gpus == 0 else min(gpus or 1, torch.cuda.device_count()):
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(cards)))).split(",")
            os.environ["CUDA_VISIBLE_DEVICES"] = visible[index % cards]
        torch.set_num_threads(max(1, CORES // workers))
        try:
            work()
        except KeyboardInterrupt:
            sys.exit(130)
        except (UserError, OSError) as error:
            errors.put(str(error))

    context = multiprocessing.get_context("fork")
    errors = context.SimpleQueue()
    processes = [context.Process(target=start, args=(index,)) for index in range(workers)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if not errors.empty():
        raise UserError(errors.get())


def in_worker(gpus: int | None) -> dict[str, Any]:
    """The options of a run inside a worker."""
    has_gpu = gpus != 0 and torch.cuda.device_count() > 0
    return {"gpus": 1 if has_gpu else 0, "trainer.devices": "auto", "trainer.enable_progress_bar": False}
