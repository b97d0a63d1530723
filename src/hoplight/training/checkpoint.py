"""Writes and opens checkpoints. They hold tensors and plain values only, and are never unpickled."""

import pickle
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from hoplight.files import replacing
from hoplight.messages import UserError
from hoplight.names import resolve_class
from hoplight.tasks import Task
from hoplight.tasks.scores import FORMAT
from hoplight.training import format1


class CheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)


def load(run: str | Path) -> Task:
    """A run's best model, or a checkpoint's, on the CPU and in evaluation mode."""
    checkpoint = read_checkpoint(run)
    task = resolve_class(checkpoint["task"], Task, "task")(**checkpoint["hyper_parameters"])
    if any(weight.dtype == torch.float64 for weight in checkpoint["state_dict"].values() if torch.is_tensor(weight)):
        task.double()
    load_weights(task, checkpoint, run, "Restore the model's code as it was when the run trained.")
    return task.eval()


def load_weights(task: Task, checkpoint: dict[str, Any], origin: object, remedy: str) -> None:
    try:
        task.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:160]
        raise UserError(f"The weights in {origin} do not fit the model: {cause} {remedy}") from None


def read_checkpoint(run: str | Path) -> dict[str, Any]:
    """A checkpoint, or a run's best one, in today's format."""
    path = Path(run).expanduser()
    path = path / "checkpoints/best.ckpt" if path.is_dir() else path
    if not path.is_file():
        raise UserError(f"{path} does not exist. Give the folder of a run that has trained, or a checkpoint.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, ValueError, LookupError, pickle.UnpicklingError):
        raise UserError(
            f"{path} is cut short, or holds more than tensors and plain values. Restore it, or train again."
        ) from None
    if not isinstance(checkpoint, dict) or checkpoint.get("format") not in (1, FORMAT):
        raise UserError(f"{path} is not a checkpoint of this version of hoplight. Open it with what wrote it.")
    return format1.upgrade_checkpoint(checkpoint) if checkpoint["format"] == 1 else checkpoint
