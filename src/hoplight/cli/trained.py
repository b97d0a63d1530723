"""For `COMMAND RUN [OPTIONS]`: works out how to read the data, from what the checkpoint holds and from the flags."""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from hoplight.cli.flags import Own, parse_flags, take
from hoplight.cli.parser import parse_reader
from hoplight.cli.pretrained import reading_of_smiles
from hoplight.config import PATHS, read_config
from hoplight.datasets.tables.formats import GRAPHS, suffix_of
from hoplight.messages import UserError, nearest
from hoplight.paths import read_result, run_folder
from hoplight.training.checkpoint import read_checkpoint
from hoplight.training.run_folder import holds
from hoplight.workflows.reopen import Request

TABLES = (".csv", ".tsv", ".txt", ".smi", ".gz", ".parquet", ".pq", ".sdf", ".xlsx")
# These describe the training files, not files like them.
OF_THE_FILE = {"target", "split", "group", "features", "ignore", "categorical", "node_header", "edge_header", "fold"}
OF_THE_FILE |= {"time", "links", "splits"}
OF_ANY_READER = ("data.directed", "data.batch_size")


def read_request(schema: type[Own], args: list[str]) -> tuple[Own, Request]:
    own, given = _take_flags(schema, args)
    allow_edits = vars(own)["allow_edits"]
    if runs := runs_of_row(args[0]):
        raise UserError(f"{args[0]} holds several runs, which only predict averages. Name one, such as {runs[0]}.")
    run, checkpoint = args[0], read_checkpoint(args[0])
    folder = run_folder(run) if holds(run_folder(run), checkpoint) else None
    stored = {key: value for key, value in checkpoint.get("data_options", {}).items() if key != "data.train_transform"}
    if folder:
        stored |= {key: value for key, value in read_config(folder / "config.yaml").items() if key in PATHS}
    elif not stored and "data" not in given:
        raise UserError(f"{run} does not say how its data was read. Put it back in its run's folder, or give --data.")
    trained_on = partial(parse_reader, [], dict(stored))
    _choose_reader(given, stored)
    from_pyg = stored.get("data.class_path", "").endswith("PyGDataModule")
    naming = {"data", "data.name", *PATHS, *(["data.source", "data.source_args"] if from_pyg else [])}
    named_files = bool(given.keys() & naming)

    reader = parse_reader([("data", given["data"])]).section("data") if "data" in given else {}
    if reader.get("class_path", stored.get("data.class_path")) != stored.get("data.class_path"):
        carried = {key: stored[key] for key in OF_ANY_READER if key in stored and key.removeprefix("data.") in reader}
        if "directed" in reader and "directed" in checkpoint["hyper_parameters"]["spec"]:
            carried["data.directed"] = checkpoint["hyper_parameters"]["spec"]["directed"]
        as_new = parse_reader([*given.items()], carried | reading_of_smiles(checkpoint, reader["class_path"]))
        return own, Request(run, checkpoint, folder, None, as_new, True, allow_edits, trained_on)

    if "data" in given:  # Its preset names the data, and the run says how to read it.
        stored = {key: value for key, value in stored.items() if key not in naming}
    if from_pyg:  # It may have a source and that source's arrays.
        has_arrays = "data.path" in given or stored.get("data.path") and "data.source" not in given
        stored.pop("data.source" if has_arrays else "data.path", None)
    as_own = parse_reader([*given.items()], stored)
    if suffix_of(Path(given.get("data.edges", ""))) in GRAPHS:  # That file has its own nodes.
        stored.pop("data.nodes", None)
    if named_files:
        stored = {
            key: value for key, value in stored.items() if key.removeprefix("data.") not in {*OF_THE_FILE, "graphs"}
        }
    as_new = parse_reader([*given.items()], stored)
    return own, Request(run, checkpoint, folder, as_own, as_new, named_files, allow_edits, trained_on)


def runs_of_row(name: str) -> list[str]:
    """The finished runs of a table's row. There are none if it is not a part of a table."""
    folder = Path(name).expanduser()
    runs = sorted(path for path in folder.glob("fold*-seed*") if path.is_dir())
    finished = [str(run) for run in runs if read_result(run)]
    if runs and len(finished) < len(runs):
        count = f"{len(runs) - len(finished)} of the {len(runs)} runs in {folder}"
        raise UserError(f"{count} have not finished. Run hoplight evaluate again, or name one run.")
    if not runs and (folder / "fold0/result.json").exists():
        raise UserError(f"{folder} is a baseline, which keeps no model. Name the row of a network.")
    if inner := [*folder.glob("*/fold*-seed*"), *folder.glob("*/*/fold*-seed*")]:
        raise UserError(f"{folder} holds the rows of a table. Name one, such as {min(inner).parent}.")
    return finished


def _take_flags(schema: type[Own], args: list[str]) -> tuple[Own, dict[str, str]]:
    command = schema.__name__.lower()
    if not args or args[0].startswith("--"):
        raise UserError(f"Name the run first: hoplight {command} RUN [OPTIONS]. RUN is its folder or a checkpoint.")
    own, flags = take(schema, [("pairs" if key == "data.pairs" else key, text) for key, text in parse_flags(args[1:])])
    for key, _ in flags:
        if key.partition(".")[0] != "data":
            hint = nearest(f"--{key}", (f"--{field.name}" for field in fields(schema)))  # type: ignore[arg-type]
            raise UserError(f"Unknown option --{key}.{hint} See hoplight {command} --help.")
        if key.startswith(("data.pre_transform", "data.train_transform", "data.node_inputs")):
            raise UserError(f"--{key} is fixed by how the model was trained. Leave it out.")
    return own, dict(flags)


def _choose_reader(given: dict[str, str], stored: dict[str, Any]) -> None:
    """Some kinds of file say which reader they need."""
    reader = stored.get("data.class_path", "").rpartition(".")[2]
    if "data" in given or reader == "SmilesDataModule":
        return
    if given.get("data.path", "").lower().endswith(TABLES):
        given["data"] = "smiles"
    elif given.keys() & {"data.edges", "data.nodes"} and reader != "TableDataModule":
        given["data"] = "table"
