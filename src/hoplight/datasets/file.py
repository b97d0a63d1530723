"""What the sources that are one local file have in common."""

from pathlib import Path
from typing import Any

from hoplight.data import GraphDataModule
from hoplight.data.sources import existing
from hoplight.data.targets import TaskName


class FileDataModule(GraphDataModule):
    """Data in one file.

    Args:
        path: The file, or a zip archive or folder that holds the data.
        task: What the labels are, if they cannot tell.
        directed: Keep the edges' directions.
        missing: Target values that mean no label.
    """

    def __init__(
        self,
        path: str | None = None,
        task: TaskName | None = None,
        directed: bool = False,
        missing: list[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.task, self.directed = path, task, directed
        self.missing = missing

    def files(self) -> list[Path]:
        return [existing(self.path)]
