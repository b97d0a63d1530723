"""The LightningModule, and the loss and metrics of each kind of target."""

from hoplight.tasks.metrics import Metric
from hoplight.tasks.task import Task

__all__ = ["Metric", "Task"]
