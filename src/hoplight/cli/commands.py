"""Each command, from its words to a call of the workflow with `RunConfig`s. Workflows are imported as needed."""

from itertools import product
from pathlib import Path
from typing import Any

from hoplight import run
from hoplight.cli import usage
from hoplight.cli.flags import Flags, parse_flags, take
from hoplight.cli.parser import parse
from hoplight.cli.presets import short_name
from hoplight.cli.trained import read_request
from hoplight.config import RunConfig
from hoplight.messages import UserError
from hoplight.process import fast_import, speaking
from hoplight.training.devices import is_first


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
        fast_import("hoplight.workflows.workers").stand_alone(own.gpus)
        rows = []
        for choice in product(*axes):
            config = parse([*choice, *flags], strict=True, out=own.out)
            model = "+".join(short_name(name) for key, name in choice if key != "data") or config.model_name
            space = _space(own.search, config, [*choice, *flags], own.out) if own.trials else None
            rows.append(workflow.Row(model, config, space))
        return workflow.evaluate(rows, own.folds, own.seeds, own.trials, own.out, own.workers, own.gpus)


def tune(args: list[str]) -> Any:
    workflow = fast_import("hoplight.workflows.tune")
    own, flags = take(usage.Tune, parse_flags(args))
    with speaking():
        fast_import("hoplight.workflows.workers").stand_alone(own.gpus)
        config = parse(flags, out=own.out)
        space = _space(own.search, config, flags, own.out)
        return workflow.tune(config, space, own.trials, own.out, own.workers, own.gpus)


def predict(args: list[str], write: bool = True) -> Any:
    with speaking():
        own, request = read_request(usage.Predict, args)
        out = own.out or ("predictions.csv" if write else None)
        if request.checkpoint["hyper_parameters"]["spec"]["level"] == "pair":
            workflow = fast_import("hoplight.workflows.predict_links")
            return workflow.predict_links(request, out, own.pairs, own.top, own.embeddings, own.gpus)
        if own.pairs or own.top:
            raise UserError("--data.pairs and --top are for a run of --task link. Leave them out.")
        return fast_import("hoplight.workflows.predict").predict(request, out, own.embeddings, own.gpus)


def explain(args: list[str]) -> Any:
    with speaking():
        own, request = read_request(usage.Explain, args)
        return fast_import("hoplight.workflows.explain").explain(
            request, own.item, own.max_nodes, own.top, own.out, own.seed_everything
        )


def _space(name: str | None, config: RunConfig, flags: Flags, out: Path | None) -> Any:
    return fast_import("hoplight.cli.search").read_space(name, config, flags, out)
