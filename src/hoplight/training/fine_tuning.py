"""`--ckpt_path`: a new run that starts from a trained model. Its head is new if the targets are."""

from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
from torch import nn
from torch.nn.parameter import is_lazy

from hoplight.config import RunConfig
from hoplight.data import GraphDataModule
from hoplight.data.spec import Spec, with_transforms
from hoplight.data.transforms import seeded
from hoplight.links import LinkTask
from hoplight.messages import UserError
from hoplight.models import Stack
from hoplight.models.whole import build_model
from hoplight.names import name_of
from hoplight.tasks import Task
from hoplight.training.checkpoint import read_checkpoint

SUPERVISED = (name_of(Task), "hoplight.tasks.Task", name_of(LinkTask))  # A task of yours may read no labels.


@dataclass(frozen=True)
class Start:
    """What a run took from its checkpoint."""

    checkpoint: str
    new: list[str]  # the weights that were not loaded
    frozen: bool

    def __str__(self) -> str:
        modules = ", ".join(dict.fromkeys(name.rpartition(".")[0] or name for name in self.new))
        loaded = f"The encoder is loaded from {self.checkpoint}, and the head is new ({modules})."
        loaded = loaded if self.new else f"The encoder and the head are loaded from {self.checkpoint}."
        return f"{loaded} The encoder is frozen." if self.frozen else loaded


class FrozenStatistics(pl.Callback):
    """A frozen batch norm must not follow the new data either."""

    def on_train_epoch_start(self, trainer: pl.Trainer, task: Any) -> None:
        for module in task.network.modules():
            is_frozen = not any(weight.requires_grad for weight in module.parameters())
            if is_frozen and getattr(module, "track_running_stats", False):
                module.eval()


def with_trained_encoding(path: str, data: GraphDataModule) -> GraphDataModule:
    """The weights only make sense on features that are encoded as they were."""
    trained = read_checkpoint(path)["hyper_parameters"]["spec"]
    kept = ["nodes", "edges", *({"descriptors"} & trained.keys() & data.spec.keys())]
    spec: Any = data.spec | {key: trained[key] for key in kept}  # type: ignore[operator]
    try:
        data.dataset.nodes.take(data.split["train"][:0]).encode(spec["nodes"])
    except UserError as error:
        raise UserError(f"{path} cannot start a run on this data. {error}") from None
    return data.for_model(with_transforms(spec, data.pre_transform, data.node_inputs, data.encoded))


def start_from_checkpoint(config: RunConfig, task: Task, data: GraphDataModule) -> Start | None:
    path = config["ckpt_path"]
    if not path:
        if config["freeze_encoder"]:
            raise UserError("--freeze_encoder would keep random weights. Give --ckpt_path a trained model too.")
        return None
    checkpoint = read_checkpoint(path)
    _refuse_leak(checkpoint, data, path)
    own, stored = task.state_dict(), checkpoint["state_dict"]
    head = _head(task)

    def fits(name: str) -> bool:
        return name in stored and (is_lazy(own[name]) or own[name].shape == stored[name].shape)

    misfits = [name for name in own if name.startswith("network.") and name not in head and not fits(name)]
    if isinstance(task.network, Stack):  # Any other model may leave a part behind, such as a projection.
        misfits += [name for name in stored if name.startswith("network.blocks.") and name not in own]
    if misfits:
        raise UserError(
            f"The weights in {path} do not fit the model, at {misfits[0].removeprefix('network.')}. "
            "Leave --model and its sizes out, and they are taken from the checkpoint."
        )
    keeps_head = _targets(checkpoint["hyper_parameters"]["spec"]) == _targets(task.spec) and all(map(fits, head))
    loaded = {name: stored[name] for name in own if fits(name) and (keeps_head or name not in head)}
    task.load_state_dict(loaded, strict=False)
    for name, weight in task.network.named_parameters(prefix="network") if config["freeze_encoder"] else ():
        weight.requires_grad = weight.requires_grad and name in head
    new = [name.removeprefix("network.") for name in own if name not in loaded]
    return Start(path, new, config["freeze_encoder"])


def _targets(spec: Spec) -> list[Any]:
    return [spec["level"], spec["kind"], spec["classes"], spec["about"].get("target"), spec["about"].get("name")]


def _head(task: Task) -> set[str]:
    """The weights of a module named `head`, and of any module whose size depends on the number of outputs."""
    network, options = task.network, task.hparams
    arguments = options["model_args"] or {}
    sizes = task.model_sizes()
    with seeded(0):
        wider = build_model(type(network), arguments, **sizes | {"outputs": 2 * sizes["outputs"]}).state_dict()
    own = network.state_dict()
    resized = [name for name in own if name not in wider or _shape(own[name]) != _shape(wider[name])]
    owners = {name.rpartition(".")[0] for name in resized}
    return {f"network.{name}" for name in own if name.startswith("head.") or name.rpartition(".")[0] in owners}


def _shape(weight: nn.Parameter) -> Any:
    return None if is_lazy(weight) else weight.shape


def _refuse_leak(checkpoint: dict[str, Any], data: GraphDataModule, path: str) -> None:
    then, now = checkpoint.get("hashes", {}), data.hashes()
    same_items = checkpoint["hyper_parameters"]["spec"]["level"] == data.dataset.level
    same_data = same_items and then.get("data_hash") == now["data_hash"]
    if same_data and then["split_hash"] != now["split_hash"] and checkpoint["task"] in SUPERVISED:
        raise UserError(
            f"{path} learned the labels of this data on another split, so it has seen this run's test items. "
            "Give the split that it had, or start from a model that was trained on other data."
        )
