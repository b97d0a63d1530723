"""Where a table's runs go. Runs that have finished under another name are found, and are not trained again."""

from pathlib import Path
from typing import Any

from hoplight.config import RunConfig, read_yaml
from hoplight.data import GraphDataModule
from hoplight.data.cache import digest
from hoplight.messages import UserError
from hoplight.paths import safe_name
from hoplight.training import format1, stored_splits


def data_folder(out: Path, name: str, config: RunConfig, data: GraphDataModule) -> Path:
    """A data set is known by its content, so its file may be renamed."""
    own = out / safe_name(name)
    if own.exists() or name == config.reader_name:
        return own
    for path in sorted(out.glob(f"*/{stored_splits.FILE}")):
        if stored_splits.are_of(path, data):
            return path.parent
    by_reader = out / safe_name(config.reader_name)
    return by_reader if format1.began(by_reader) and not (by_reader / stored_splits.FILE).exists() else own


class RowFolders:
    """Gives each row of one data set a folder of its own."""

    def __init__(self, parent: Path) -> None:
        self.parent = parent
        self.plans = {path.parent: _planned_options(path) for path in sorted(parent.glob("*/plan.yaml"))}
        self.taken: set[Path] = set()

    def choose(self, model_name: str, varied: dict[str, str], options: dict[str, Any]) -> Path:
        """`varied` is the row's part of the grid, and `options` is all of its options."""
        stem = safe_name(model_name)
        folder = self.parent / (stem + _suffix(varied))
        if folder not in self.plans:  # A grid may have gained or lost an option since these runs were made.
            of_this_model = [other for other in self.plans if other.name.partition(",")[0] == stem]
            folder = next((other for other in of_this_model if self.plans[other] == options), folder)
        if folder in self.taken:
            raise UserError(f"Two rows would share {folder}. List each once, with different names or --grid values.")
        self.taken.add(folder)
        self.plans.setdefault(folder, options)
        return folder


def _suffix(varied: dict[str, str]) -> str:
    """Such as ",model.lr=0.01". Text that is not safe in a path is replaced, and then a hash tells values apart."""
    exact = "".join(f",{option}={value}" for option, value in sorted(varied.items()))
    safe = "".join(c if c.isalnum() or c in "-_+.,=" else "_" for c in exact)[:120]
    return exact if safe == exact else f"{safe}-{digest([exact])[:8]}"


def _planned_options(path: Path) -> Any:
    try:
        return read_yaml(path).get("options")
    except UserError:  # It is not ours, which `fix_plan` says if a row comes to it.
        return None
