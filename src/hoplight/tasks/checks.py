"""Refuses, before training, a model that cannot work on this data or that would give a wrong result in silence."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from hoplight.data import GraphDataModule
from hoplight.data.graph_loader import Gathered
from hoplight.data.spec import input_widths
from hoplight.data.transforms import seeded
from hoplight.messages import UserError
from hoplight.models import Stack
from hoplight.models.check import check_layers
from hoplight.models.whole import model_name
from hoplight.tasks.task import Task

SKIP = "--check_model false skips this check."


def check_mode(model: Any, data: GraphDataModule, world: int) -> None:
    mode, hops = data.mode(world), getattr(model, "hops", None)
    if mode in ("sampled", "partitioned") and hops is None:
        option = "--data.fanout" if mode == "sampled" else "several ranks on one graph"
        raise UserError(
            f"{model_name(model)} would see only a piece of the graph in {mode} training, and could be wrong. "
            f"Train it without {option}, or see 'Sampled and partitioned training' in docs/extending.md."
        )
    if data.fanout and len(data.fanout) != hops:
        raise UserError(f"--data.fanout has {len(data.fanout)} hops, but the model has {hops}. Give one for each.")


def check_model(task: Task, data: GraphDataModule) -> None:
    """Runs the model once. That also gives lazy layers their shapes, which DDP needs."""
    if isinstance(task.network, Stack):
        check_layers(task.network, input_widths(task.spec)[1])
    dataset, items = data.dataset, data.split["train"]
    if dataset.graph_ptr is not None:
        items = items[dataset.graph_ptr.diff()[items] > 0]
        _check_graphs_stay_apart(task, data, items[:: max(1, len(items) // 4)][:4])
    elif getattr(task.network, "hops", None) is None:
        _outputs(task, next(iter(data.loader(items, model=task))))


def _check_graphs_stay_apart(task: Task, data: GraphDataModule, items: Tensor) -> None:
    name, gathered = model_name(task.network), Gathered(data.encoded(), items)
    batch = gathered.as_batch(0, len(items))
    together = _outputs(task, batch)
    with seeded(0):
        offset = task.objective.in_units(torch.zeros_like(together))  # For regression, this is the mean target.
        tolerance = 1e-4 * (together - offset).abs().max() + 1e-6 + 8 * torch.finfo(offset.dtype).eps * offset.abs()
        if ((_outputs(task, batch.fresh()) - together).abs() > tolerance).any():
            raise UserError(
                f"{name} is random in evaluation. Give F.dropout the argument training=self.training. {SKIP}"
            )
        alone = torch.cat([_outputs(task, gathered.as_batch(index, index + 1)) for index in range(len(items))])
    if ((alone - together).abs() > tolerance).any():
        raise UserError(
            f"{name} gives a graph one output alone and another in a batch, so its scores would depend on the batch "
            f"size. Pass `batch` to whatever pools, attends or normalises over nodes. {SKIP}"
        )


@torch.no_grad()
def _outputs(task: Task, batch: Any) -> Tensor:
    name, modes = model_name(task.network), {module: module.training for module in task.modules()}
    try:
        out = task.eval()(batch)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{name} fails on this data: {error!r}. HOPLIGHT_DEBUG=1 shows where.") from error
    finally:
        for module, training in modes.items():
            module.training = training
    expected = [len(batch.y), len(task.spec["classes"])] if batch.y.dim() == 1 else list(batch.y.shape)
    if list(out.shape) != expected:
        raise UserError(
            f"{name} gives {list(out.shape)} for {expected[0]} {task.spec['level']}s. "
            f"Return a row for each node or for each graph, with out_channels ({expected[1]}) columns."
        )
    if expected[1] > 1 and (out >= 0).all() and torch.allclose(out.sum(1), out.new_ones(()), atol=1e-5):
        raise UserError(f"{name} returns probabilities, but the loss takes logits. Remove its softmax. {SKIP}")
    return out


def check_memory(model: Any, data: GraphDataModule, world: int, local_ranks: int, gpu: bool) -> None:
    """Stop a full-batch run of the stack that cannot fit. The estimate errs low, so none that fits is refused."""
    if not isinstance(model, Stack) or data.mode(world) not in ("full", "partitioned"):
        return
    inputs, *widths = model.widths
    floats_a_node = inputs + 2 * sum(widths) + 2 * max(widths)  # What backward keeps, and the gradients in flight.
    floats_an_edge = 0 if model.hops else max(widths)
    need = 4 * (data.dataset.num_nodes * floats_a_node + len(data.dataset.col) * floats_an_edge) / world
    have = torch.cuda.get_device_properties(0).total_memory if gpu else _host_memory() / local_ranks
    if need > have:
        more_ranks = f", --gpus {int(1.5 * world * need / have) + 1}" if gpu else ""
        fanout = ",".join(map(str, ([15, 10] + [5] * len(widths))[: len(widths)]))
        raise UserError(
            f"Full-batch training needs at least {need / 1e9:.1f} GB on each device, and there is {have / 1e9:.1f} GB. "
            f"Use --data.fanout '[{fanout}]'{more_ranks} or "
            f"--model.hidden_channels {max(1, int(max(widths) * have / need / 2))}."
        )


def _host_memory() -> int:
    with suppress(OSError, ValueError):  # A container or a job may have a limit.
        return min(int(Path("/sys/fs/cgroup/memory.max").read_text()), psutil.virtual_memory().total)
    return psutil.virtual_memory().total
