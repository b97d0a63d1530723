"""Each command, from its words to a call of the workflow with `RunConfig`s. Workflows are imported as needed."""

from dataclasses import fields
from itertools import product
from typing import Any

from hoplight import run
from hoplight.cli import usage
from hoplight.cli.flags import Flags, Own, parse_flags, take
from hoplight.cli.parser import parse
from hoplight.cli.presets import short_name
from hoplight.config import PATHS, RunConfig, read_yaml
from hoplight.messages import UserError, nearest
from hoplight.paths import run_folder
from hoplight.process import fast_import, speaking
from hoplight.training.checkpoint import read_checkpoint
from hoplight.training.devices import is_first

TABLES = (".csv", ".tsv", ".txt", ".smi", ".gz", ".parquet", ".pq")
# These describe the training files, not files like them.
OF_THE_FILE = "target split group graphs features ignore categorical node_header edge_header"


def train(args: list[str], callbacks: Any = ()) -> dict[str, Any]:
    with speaking(is_first()):
        return run.train(parse(parse_flags(args)), callbacks)


def evaluate(args: list[str]) -> Any:
    workflow = fast_import("hoplight.workflows.evaluate")
    own, flags = take(usage.Evaluate, parse_flags(args))
    if any(key.startswith("data.fold") for key, _ in flags):
        raise UserError("evaluate runs every fold. Give --folds, not --data.fold or --data.folds.")
    if own.folds > 1:
        flags.append(("data.folds", str(own.folds)))
    lists = {"data": own.data, "experiment": own.experiment, "model": own.model}
    axes = [[(key, name.strip()) for name in names.split(",")] for key, names in lists.items() if names]
    with speaking():
        fast_import("hoplight.workflows.workers").stand_alone()
        rows = []
        for choice in product(*axes):
            config = parse([*choice, *flags], strict=True)
            model = "+".join(short_name(name) for key, name in choice if key != "data") or config.model_name
            space = _space(own.search, config, [*choice, *flags]) if own.trials else None
            rows.append(workflow.Row(model, config, space))
        return workflow.evaluate(rows, own.folds, own.seeds, own.trials, own.out, own.workers, own.gpus)


def tune(args: list[str]) -> Any:
    workflow = fast_import("hoplight.workflows.tune")
    own, flags = take(usage.Tune, parse_flags(args))
    with speaking():
        fast_import("hoplight.workflows.workers").stand_alone()
        config = parse(flags)
        return workflow.tune(config, _space(own.search, config, flags), own.trials, own.out, own.workers, own.gpus)


def predict(args: list[str], write: bool = True) -> Any:
    with speaking():
        own, config, new = _run_and_data(usage.Predict, args)
        out = own.out or ("predictions.csv" if write else None)
        return fast_import("hoplight.workflows.predict").predict(args[0], config, new, out, own.embeddings, own.gpus)


def explain(args: list[str]) -> Any:
    with speaking():
        own, config, new = _run_and_data(usage.Explain, args)
        return fast_import("hoplight.workflows.explain").explain(args[0], config, new, **vars(own))


def _space(name: str | None, config: RunConfig, flags: Flags) -> Any:
    return fast_import("hoplight.cli.search").read_space(name, config, flags)


def _run_and_data(schema: type[Own], args: list[str]) -> tuple[Own, RunConfig, bool]:
    """For `COMMAND RUN [OPTIONS]`: the command's own options, those of the data, and whether that is new."""
    command = schema.__name__.lower()
    if not args or args[0].startswith("--"):
        raise UserError(f"Name the run first: hoplight {command} RUN [OPTIONS].")
    own, flags = take(schema, parse_flags(args[1:]))
    given = dict(flags)
    for key in given:
        if key.partition(".")[0] != "data":
            hint = nearest(f"--{key}", (f"--{field.name}" for field in fields(schema)))  # type: ignore[arg-type]
            raise UserError(f"Unknown option --{key}.{hint} See hoplight {command} --help.")
    read_checkpoint(args[0])
    stored = read_yaml(run_folder(args[0]) / "config.yaml")
    stored = {key: value for key, value in stored.items() if key.startswith(("data.", "seed_everything"))}
    reader = stored["data.class_path"].rpartition(".")[2]
    if "data" not in given and reader != "SmilesDataModule":  # Some kinds of file say which reader they need.
        if given.get("data.path", "").lower().endswith(TABLES):
            given["data"] = "smiles"
        elif given.keys() & {"data.edges", "data.nodes"} and reader != "TableDataModule":
            given["data"] = "table"
    new = bool(given.keys() & {"data", "data.source", *PATHS})
    dropped = ["train_transform", *OF_THE_FILE.split()] if new else ["train_transform"]
    if reader == "PyGDataModule":  # It may have both a source and that source's arrays, of which one is enough.
        dropped.append("path" if "data.source" in given or not (new or stored["data.path"]) else "source")
    stored = {key: value for key, value in stored.items() if key.removeprefix("data.") not in dropped}
    return own, parse([*given.items()], {} if "data" in given else stored), new
