"""A finished run with its data, or with new data read the way its own was."""

from pathlib import Path

from hoplight.config import Cli
from hoplight.data import GraphDataModule
from hoplight.messages import UserError, log
from hoplight.paths import read_result, run_folder
from hoplight.presets import PATHS, parse_flags, read_yaml, to_args
from hoplight.tasks import Task
from hoplight.training.checkpoint import load, read_checkpoint
from hoplight.training.run_folder import LAST

TABLES = (".csv", ".tsv", ".txt", ".smi", ".gz", ".parquet", ".pq")
# These describe the training files, not files like them.
OF_THE_FILE = {
    f"data.{key}"
    for key in ("target", "split", "group", "graphs", "features", "ignore", "categorical", "node_header", "edge_header")
}


def _trained_on(data: GraphDataModule, folder: Path) -> bool:
    known = (read_result(folder) or {}).get("provenance")
    if known is None and (folder / LAST).exists():  # it has not finished
        known = read_checkpoint(folder / LAST)["callbacks"]["Keeper"]["hashes"]
    return known is None or (known["data_hash"] == data.dataset.digest and data.hashes().items() <= known.items())


def reopen(run: str, flags: list[str]) -> tuple[Task, GraphDataModule]:
    task, folder = load(run), run_folder(run)
    stored = {key: value for key, value in read_yaml(folder / "config.yaml").items() if key.startswith("data.")}
    given = dict(parse_flags(flags))
    reader = stored["data.class_path"].rpartition(".")[2]
    if "data" not in given and reader != "SmilesDataModule":  # other kinds of file say which reader they need
        if given.get("data.path", "").lower().endswith(TABLES):
            given["data"] = "smiles"
        elif given.keys() & {"data.edges", "data.nodes"} and reader != "TableDataModule":
            given["data"] = "table"

    new = bool(given.keys() & {"data", "data.source", *PATHS})
    if not new:
        data = Cli(to_args(stored) + flags).datamodule
        if _trained_on(data, folder):
            data.spec = task.spec
            return task, data
        log.info("The data or its split has changed since the run, so it is read as new data.")
    stored = (
        {} if "data" in given else {key: value for key, value in stored.items() if key not in OF_THE_FILE or not new}
    )
    data = Cli(to_args(stored | given)).datamodule
    data.trained = task.spec
    if (data.dataset.graph_ptr is None) != (task.spec["level"] == "node"):
        raise UserError(
            f"The model predicts for {task.spec['level']}s, and this data does not. Give data like the run's."
        )
    if task.hparams["edge_features"] and not data.dataset.edges and int(data.dataset.entries["count"].sum()):
        raise UserError("The model needs edge features, and this data has none. Give data like the run's.")
    return task, data
