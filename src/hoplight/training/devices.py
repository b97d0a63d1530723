"""Turns --gpus into the Trainer's accelerator, devices and strategy."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy

from hoplight.config import RunConfig
from hoplight.data import GraphDataModule
from hoplight.messages import UserError, log

MAX_RANKS = 64  # on one machine


class Hardware(NamedTuple):
    accelerator: str
    devices: Any  # as Lightning takes them
    ranks: int  # on this machine
    world: int  # on all machines


def environment() -> Any:
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    if not _is_slurm_task():
        return LightningEnvironment()
    if "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise UserError("SLURM started several tasks without saying how many a machine has. Give it --ntasks-per-node.")
    return SLURMEnvironment(auto_requeue=False)  # Requeueing is the same command again, which resumes.


def _is_slurm_task() -> bool:
    """A job of one task, or an interactive one, starts its own ranks."""
    interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return int(os.environ.get("SLURM_NTASKS", 1)) > 1 and not interactive


def _launched_ranks() -> int:
    """How many ranks torchrun or SLURM has started on this machine."""
    if TorchElasticEnvironment.detect():
        return int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return int(os.environ.get("SLURM_NTASKS_PER_NODE", "1").partition("(")[0]) if _is_slurm_task() else 1


def check_gpu(index: int = 0) -> None:
    """A card can be visible although its driver is too old for this torch."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=f"cuda:{index}").item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().split("\n")[0].split(". ")[0]
        raise UserError(
            f"A GPU is visible, but torch {torch.__version__} cannot use it: {cause}. "
            "Update the driver, install a torch that is built for it, or give --gpus 0."
        ) from None


def is_first() -> bool:
    """Whether this process is rank 0, which alone prints and writes."""
    cluster = environment()
    return cluster.local_rank() == 0 == cluster.node_rank()


def choose_devices(config: RunConfig) -> Hardware:
    gpus, accelerator, precision = config["gpus"], config["trainer.accelerator"], config["trainer.precision"]
    present, asked = torch.cuda.device_count(), gpus or config["trainer.devices"]
    if gpus is not None and not 0 <= gpus <= MAX_RANKS:
        raise UserError(f"--gpus is {gpus}. Give 0 (the CPU) to {MAX_RANKS}.")
    if str(precision).endswith("16-true"):
        raise UserError(f"--trainer.precision {precision} would round sums and weights. Use bf16-mixed.")
    if accelerator not in ("auto", "cpu", "gpu", "cuda"):
        raise UserError(f"--trainer.accelerator is {accelerator}. Give auto, cpu or gpu.")
    if asked == "auto":
        asked = _launched_ranks()
    if isinstance(asked, str):
        asked = [int(index) for index in asked.split(",") if index.strip()] if "," in asked else int(asked)
    count = len(asked) if isinstance(asked, list) else max(present, 1) if asked == -1 else asked

    if accelerator in ("gpu", "cuda") and present < count:
        raise UserError(
            f"{count} GPU(s) asked for, {present} found. Drop --trainer.accelerator {accelerator} to use what there is."
        )
    if accelerator == "cpu" or gpus == 0:
        present = 0
    elif gpus and present < gpus:
        log.info(
            f"--gpus {gpus}: found {present or 'no'} GPU(s), "
            f"so running {present or gpus} rank(s) on {'them' if present else 'the CPU'}."
        )
        asked = count = present or gpus
    if present:
        own = environment().local_rank()
        check_gpu(asked[own % count] if isinstance(asked, list) else own % present)
    world = count * config["trainer.num_nodes"]
    return Hardware("cuda", asked, count, world) if present else Hardware("cpu", count, count, world)


def step_elements(task: torch.nn.Module, data: GraphDataModule) -> float:
    """About how many numbers the largest activation of a step holds."""
    weights = [weight for weight in task.parameters() if not torch.nn.parameter.is_lazy(weight)]
    width = max((size for weight in weights for size in weight.shape), default=64)
    share = min(1, data.step_size(train=True) / len(data.dataset.y)) if data.dataset.level == "graph" else 1
    return share * (len(data.dataset.ptr) - 1) * width


def useful_threads(elements: float, most: int) -> int:
    """As many as a step of this many activations can keep busy: waking more only costs time."""
    return int(min(most, max(1, elements / 24_000)))


@contextmanager
def few_threads(elements: float) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(useful_threads(elements, before))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def strategy(asked: Any, world: int, timeout: int, unused_weights: bool) -> Any:
    if asked in ("auto", "ddp", "ddp_find_unused_parameters_true"):
        if world == 1:
            return "auto"
        unused = unused_weights or asked.endswith("true")
        return DDPStrategy(timeout=timedelta(seconds=timeout), find_unused_parameters=unused)
    if isinstance(asked, str) and world > 1:
        raise UserError(f"--trainer.strategy {asked} is not supported. Give ddp, or a DDPStrategy by class_path.")
    return asked
