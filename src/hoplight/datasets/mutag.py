"""MUTAG (Debnath et al., 1991; Kriege and Mutzel, 2012): 188 molecules, mutagenic or not. It ships in the package."""

from pathlib import Path
from typing import Any

from hoplight.datasets.tu import TUDataModule


class MUTAGDataModule(TUDataModule):
    """MUTAG.

    Args:
        path: Another copy, as a zip archive or folder.
    """

    reference_model = "gcn"

    def __init__(self, path: str | None = None, **kwargs: Any) -> None:
        super().__init__(name="MUTAG", path=path or str(Path(__file__).with_name("MUTAG")), attributes=False, **kwargs)
