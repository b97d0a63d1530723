"""A finished run with its data, or with new data read the way its own was."""

from hoplight.config import RunConfig
from hoplight.data import GraphDataModule
from hoplight.messages import UserError, log
from hoplight.paths import run_folder
from hoplight.tasks import Task
from hoplight.training.build import build_data
from hoplight.training.checkpoint import load
from hoplight.training.identity import Identity
from hoplight.training.run_folder import read_identity


def reopen(run: str, config: RunConfig, new: bool) -> tuple[Task, GraphDataModule]:
    """`config` describes the data, which is `new` if the user named other files than the run's."""
    task, data = load(run), build_data(config)
    if not new:
        if not Identity({}, data.hashes(), {}).changed_data(read_identity(run_folder(run))):
            return task, data.for_model(task.spec)
        log.info("The data or its split has changed since the run, so it is read as new data.")
    data = data.for_model(task.spec, new=True)
    if data.dataset.level != task.spec["level"]:
        raise UserError(
            f"The model predicts for {task.spec['level']}s, and this data does not. Give data like the run's."
        )
    return task, data
