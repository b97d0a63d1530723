"""A trained model with its own data, or with new data read the way its own was."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from hoplight.config import RunConfig
from hoplight.data import GraphDataModule
from hoplight.messages import UserError, log, silence
from hoplight.tasks import Task
from hoplight.tasks.checks import check_mode
from hoplight.training.build import build_source
from hoplight.training.checkpoint import restore
from hoplight.training.devices import check_gpu
from hoplight.training.identity import Identity
from hoplight.training.stored_splits import with_recalled_split


class Request(NamedTuple):
    run: str  # as the user named it
    checkpoint: dict[str, Any]
    folder: Path | None  # the run's, unless the checkpoint has left it
    as_own: RunConfig | None  # how to read the data if it may be the run's own
    as_new: RunConfig  # and how to read it otherwise
    named_files: bool  # whether the user named the data
    allow_edits: bool
    trained_on: Callable[[], RunConfig]  # how the run read its own data


def reopen(request: Request, know_own: bool = False) -> tuple[Task, GraphDataModule]:
    """With `know_own`, files that the user names are the run's own data if they have its content."""
    task = restore(request.checkpoint, request.run, request.allow_edits)
    # Only a model that reads training labels must know the run's own data in another place. Finding out reads it twice.
    label_inputs = getattr(task.network, "label_inputs", False)
    if request.as_own and (know_own or task.propagation or label_inputs or not request.named_files):
        if data := own_data(request, request.as_own, task):
            return task, data
        if not request.named_files:
            log.info("The data or its split has changed since the run, so it is read as new data.")
    data = task.data_for(build_source(request.as_new), task.hparams).for_model(task.spec, new=True)
    if data.dataset.level != task.spec["level"]:
        raise UserError(
            f"The model predicts for {task.spec['level']}s, and this data does not. Give data like the run's."
        )
    if data.dataset.directed != task.spec.get("directed", data.dataset.directed):
        trained = "directed" if task.spec["directed"] else "undirected"
        raise UserError(f"The model was trained on {trained} edges, and this data is not read so. See --data.directed.")
    _refuse_missing_inputs(request.checkpoint.get("inputs", []), data)
    if label_inputs:
        log.info("On new data the model is shown no labels. To let it use those of this graph, train on this graph.")
    return task, data


def own_data(request: Request, reading: RunConfig, task: Task) -> GraphDataModule | None:
    """The data that is read so, with its split, if that is what the run was trained on."""
    data = task.data_for(build_source(reading), task.hparams)
    try:
        with silence():
            data = with_recalled_split(request.folder, data) if request.folder else data
            hashes = data.hashes()
    except UserError:
        return None  # New data need not have labels, nor pass the checks that guard training.
    changed = Identity({}, hashes, {}).changed_data(Identity({}, request.checkpoint["hashes"], {}))
    return None if changed else data.for_model(task.spec)


def to_device(task: Task, data: GraphDataModule, gpus: int) -> None:
    check_mode(task.network, data, 1)
    if gpus and torch.cuda.device_count():
        check_gpu()
        task.to("cuda")


def _refuse_missing_inputs(inputs: list[str], data: GraphDataModule) -> None:
    if optional := set(inputs) - {"x", "edge_index", "batch", "ptr", "num_nodes", "n_id"}:
        encoded = data.encoded()
        has_edges = bool(encoded.graph.entries["count"].any())
        absent = optional - {*encoded.attributes, *encoded.graph.entries}
        if missing := [name for name in absent if has_edges or not name.startswith("edge_")]:
            what = {"edge_weight": "edge weights", "edge_attr": "edge features"}.get(min(missing), min(missing))
            raise UserError(f"The model needs {what}, and this data has none. Give data like the run's.")
