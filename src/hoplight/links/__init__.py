"""Link prediction: a task, and the data module that turns any one-graph source into pairs of nodes."""

from hoplight.links.task import LinkTask

__all__ = ["LinkTask"]
