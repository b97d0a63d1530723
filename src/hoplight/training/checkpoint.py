"""Writes and opens checkpoints. They hold tensors and plain values only, and are never unpickled."""

import pickle
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from hoplight.data import GraphDataModule
from hoplight.data.transforms import seeded
from hoplight.files import is_intact, replacing
from hoplight.messages import UserError
from hoplight.names import resolve_class
from hoplight.tasks import Task
from hoplight.tasks.scores import FORMAT
from hoplight.training import format1
from hoplight.training.identity import Identity, model_code, transform_code
from hoplight.training.probe import agree, make_probe, run_probe
from hoplight.training.raw_inputs import prepare_call


class CheckpointIO(TorchCheckpointIO):
    """Adds to every checkpoint of a run what it needs to predict on its own."""

    def __init__(self, identity: Identity, data: GraphDataModule) -> None:
        options = {key: value for key, value in identity.options.items() if key.startswith(("data.", "seed_"))}
        self.reading: dict[str, Any] = {"data_options": options, "hashes": identity.hashes}
        if data.pre_transform:
            self.reading["transform_code"] = transform_code(data.pre_transform)
        self.probe = make_probe(data)
        self.twin: Task | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as file:
            torch.save(checkpoint | self.reading | self.behaviour(checkpoint), file)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)

    def behaviour(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """What the model does once it is loaded again or, if the probe cannot tell, the hashes of its code."""
        with seeded(0), torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            self.twin = self.twin or _build(checkpoint)
            try:
                self.twin.load_state_dict(checkpoint["state_dict"])
                with warnings.catch_warnings(action="ignore"):
                    outputs, inputs = run_probe(self.twin, self.probe)
            except Exception:  # The model may need the whole graph, for one.
                return {"code": model_code(self.twin)}
        return {"probe": self.probe, "probe_outputs": outputs, "inputs": inputs}


def load(run: str | Path, allow_edits: bool = False) -> Task:
    """A run's best model, or a checkpoint's, on the CPU and in evaluation mode. It takes inputs as you gave them."""
    task = restore(read_checkpoint(run), run, allow_edits)
    task.register_forward_pre_hook(prepare_call, with_kwargs=True)
    return task


def restore(checkpoint: dict[str, Any], origin: object, allow_edits: bool) -> Task:
    remedy = "Restore the code as it was when the run trained, or train again."
    task = _build(checkpoint)
    try:
        task.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:160]
        raise UserError(f"The weights in {origin} do not fit the model: {cause} {remedy}") from None
    if not allow_edits and (change := _change_since(checkpoint, task)):
        raise UserError(f"Since {origin} was saved, {change}. {remedy} --allow_edits true goes on regardless.")
    return task


def _change_since(checkpoint: dict[str, Any], task: Task) -> str | None:
    if "transform_code" in checkpoint and checkpoint["transform_code"] != transform_code(task.spec["pre_transform"]):
        return "the code of its pre_transform has been edited"
    if "code" in checkpoint and checkpoint["code"] != model_code(task):
        return "the code of its model has been edited"
    if "probe" not in checkpoint:
        return None
    with suppress(Exception):  # A model that now fails on the probe has changed too.
        if agree(run_probe(task, checkpoint["probe"])[0], checkpoint["probe_outputs"], task):
            return None
    return "the model's code has changed what it computes"


def read_checkpoint(run: str | Path) -> dict[str, Any]:
    """A checkpoint, or a run's best one, in today's format."""
    path = Path(run).expanduser()
    path = path / "checkpoints/best.ckpt" if path.is_dir() else path
    if not path.is_file():
        raise UserError(f"{path} does not exist. Give the folder of a run that has trained, or a checkpoint.")
    if not is_intact(path):
        raise UserError(f"{path} is cut short or damaged. Restore it, or train again.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, ValueError, LookupError, pickle.UnpicklingError):
        raise UserError(f"{path} holds more than tensors and plain values, so it is not opened. Train again.") from None
    if not isinstance(checkpoint, dict) or checkpoint.get("format") not in (1, FORMAT):
        raise UserError(f"{path} is not a checkpoint of this version of hoplight. Open it with what wrote it.")
    return format1.upgrade_checkpoint(checkpoint, path) if checkpoint["format"] == 1 else checkpoint


def _build(checkpoint: dict[str, Any]) -> Task:
    task = resolve_class(checkpoint["task"], Task, "task")(**checkpoint["hyper_parameters"])
    if any(weight.dtype == torch.float64 for weight in checkpoint["state_dict"].values() if torch.is_tensor(weight)):
        task.double()
    return task.eval()
