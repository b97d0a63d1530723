"""Each command, from its words to a call of the workflow with `RunConfig`s. Workflows are imported as needed."""

from itertools import product
from pathlib import Path
from typing import Any

from hoplight import run
from hoplight.cli import usage
from hoplight.cli.flags import Flags, parse_flags, take
from hoplight.cli.grid import take_grid
from hoplight.cli.parser import parse
from hoplight.cli.presets import short_name
from hoplight.cli.trained import read_request, runs_of_row
from hoplight.config import RunConfig
from hoplight.messages import UserError
from hoplight.process import fast_import, speaking
from hoplight.training.devices import is_first


def train(args: list[str], callbacks: Any = ()) -> dict[str, Any]:
    with speaking(is_first()):
        return run.train(parse(parse_flags(args)), callbacks)


def evaluate(args: list[str]) -> Any:
    workflow = fast_import("hoplight.workflows.evaluate")
    grid, flags = take_grid(parse_flags(args))
    own, flags = take(usage.Evaluate, flags)
    if any(key.startswith("data.fold") for key, _ in flags):
        raise UserError("evaluate runs every fold. Give --folds, not --data.fold or --data.folds.")
    if own.folds > 1:
        flags.append(("data.folds", str(own.folds)))
    lists = {"data": own.data, "experiment": own.experiment, "model": own.model}
    axes = [[(key, name.strip()) for name in names.split(",")] for key, names in lists.items() if names]
    with speaking():
        fast_import("hoplight.workflows.workers").stand_alone(own.gpus)
        rows = []
        for choice, varied in product(product(*axes), grid):
            given = [*choice, *flags, *varied.items()]
            config = parse(given, strict=True, out=own.out)
            model = "+".join(short_name(name) for key, name in choice if key != "data") or config.model_name
            space = _space(own.search, config, given, own.out) if own.trials else None
            rows.append(workflow.Row(model, varied, config, space))
        return workflow.evaluate(rows, own.folds, own.seeds, own.trials, own.out, own.workers, own.gpus)


def tune(args: list[str]) -> Any:
    workflow = fast_import("hoplight.workflows.tune")
    own, flags = take(usage.Tune, parse_flags(args))
    with speaking():
        fast_import("hoplight.workflows.workers").stand_alone(own.gpus)
        config = parse(flags, out=own.out)
        space = _space(own.search, config, flags, own.out)
        return workflow.tune(config, space, own.trials, own.out, own.workers, own.gpus)


def test(args: list[str]) -> dict[str, Any]:
    with speaking():
        own, request = read_request(usage.Test, args)
        return fast_import("hoplight.workflows.test").test(request, own.out, own.gpus)


def predict(args: list[str], write: bool = True) -> Any:
    with speaking():
        runs = runs_of_row(args[0]) if args else []
        own, request = read_request(usage.Predict, [*runs[:1], *args[1:]] if runs else args)
        out = own.out or (Path("predictions.csv") if write else None)
        is_of_links = request.checkpoint["hyper_parameters"]["spec"]["level"] == "pair"
        if (own.pairs or own.top) and not is_of_links:
            raise UserError("--data.pairs and --top are for a run of --task link. Leave them out.")
        if runs:
            if own.embeddings or own.top:
                raise UserError(f"--embeddings and --top cannot be averaged. Name one run, such as {runs[0]}.")
            workflow = fast_import("hoplight.workflows.ensemble")
            requests = (read_request(usage.Predict, [run, *args[1:]])[1] for run in runs)
            if is_of_links:
                return workflow.average_links(requests, out, own.pairs, own.gpus)
            return workflow.average(requests, out, own.gpus)
        if is_of_links:
            workflow = fast_import("hoplight.workflows.predict_links")
            return workflow.predict_links(request, out, own.pairs, own.top, own.embeddings, own.gpus)
        return fast_import("hoplight.workflows.predict").predict(request, out, own.embeddings, own.gpus)


def export(args: list[str]) -> Path:
    with speaking():
        own, request = read_request(usage.Export, args)
        return fast_import("hoplight.workflows.export").export(request, Path(own.out).expanduser())


def explain(args: list[str]) -> Any:
    with speaking():
        own, request = read_request(usage.Explain, args)
        return fast_import("hoplight.workflows.explain").explain(
            request, own.item, own.max_nodes, own.top, own.out, own.seed_everything
        )


def _space(name: str | None, config: RunConfig, flags: Flags, out: Path | None) -> Any:
    return fast_import("hoplight.cli.search").read_space(name, config, flags, out)
