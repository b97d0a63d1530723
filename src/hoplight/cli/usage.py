"""Each command's own options, which are also its help. It imports no torch, so `--help` is instant."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from hoplight.cli.presets import catalogue

OVERVIEW = """\
usage: hoplight COMMAND [OPTIONS]

  train     train one model, or resume it
  evaluate  compare models over folds and seeds, and write a table
  tune      search for the best options
  test      score a finished run again, on its own data or on new data
  predict   write the predictions of a run, or the average of a table's row
  export    write a run's model as a torch.export program or as ONNX
  explain   show what a run's model has learned

`hoplight COMMAND --help` describes a command."""

TRAIN = """\
usage: hoplight train [--model NAME] [--data NAME] [OPTIONS]

  --model NAME       {model}, or the import path of a layer or a whole model
  --data NAME        {data}, or an import path
  --task NAME        link, or the import path of a Task subclass
  --experiment NAME  {experiment}
  --config FILE      your own YAML file of options
  --gpus N           N ranks; on the CPU if there is no GPU
  --out DIR          the run's folder; the same command resumes in it
  --ckpt_path RUN    fine-tune that model; --freeze_encoder trains only its head
  --seed_everything N, --optimizer CLASS, --lr_scheduler CLASS, --lr_interval step, --compile true

  --model.hidden_channels, .num_layers, .dropout, .norm, .lr, .metric, ...
  --data.path, .splits, .batch_size, .fanout, .pre_transform, .train_transform, ...
  --trainer.max_epochs, .precision, .callbacks+=, ...

  --print_config     print the options that would be used
  --help_all         describe every option

Later wins: defaults < --data < --model < --task < --experiment < --config < dotted flags."""


def option(default: Any, value: str, meaning: str, least: int = 1) -> Any:
    return field(default=default, metadata={"value": value, "meaning": meaning, "least": least})


@dataclass(frozen=True)
class Evaluate:
    """[OPTIONS]

    Any other option of `hoplight train` applies to every run."""

    data: str | None = option(None, "A,B", "data sets, by name or YAML file")
    model: str | None = option(None, "A,B", "models")
    experiment: str | None = option(None, "A,B", "recipes")
    grid: str | None = option(None, "OPTION=A,B", "run with each value; repeat it for every combination")
    folds: int = option(10, "K", "cross-validation folds, or how many of the data's own splits to use")
    seeds: int = option(1, "N", "runs a fold")
    trials: int | None = option(None, "N", "search inside each fold first: nested cross-validation")
    search: str | None = option(None, "NAME", "{search}, or a YAML file")
    out: Path | None = option(None, "DIR", "the same command skips what has finished, and resumes the rest")
    workers: int | None = option(None, "N", "runs at once; by default what the cores allow")
    gpus: int | None = option(None, "N", "one worker a GPU", least=0)


@dataclass(frozen=True)
class Tune:
    """[--data NAME] [--model NAME] [OPTIONS]

    Any other option of `hoplight train` applies to every trial, and is not searched."""

    trials: int = option(40, "N", "how many the study should hold")
    search: str | None = option(None, "NAME", "{search}, or a YAML file; by default what suits the data")
    out: Path | None = option(None, "DIR", "the study; it resumes, and machines can share it. Gets best.yaml")
    workers: int | None = option(None, "N", "trials at once; by default what the cores allow")
    gpus: int | None = option(None, "N", "one worker a GPU", least=0)


@dataclass(frozen=True)
class Test:
    """RUN [OPTIONS]

    It trains nothing, and leaves the run as it is. For new labelled data, give --data.* options as for predict."""

    out: Path | None = option(None, "FILE", "also write the scores as JSON")
    gpus: int = option(1, "N", "0 stays on the CPU", least=0)
    allow_edits: bool = option(False, "", "go on although the model's code has changed")


@dataclass(frozen=True)
class Export:
    """RUN [OPTIONS]

    A .json file beside the model describes its inputs and outputs. If the run's data has moved, give --data.path."""

    out: Path = option("model.pt2", "FILE", ".pt2 for torch.export.load, or .onnx")
    allow_edits: bool = option(False, "", "go on although the model's code has changed")


@dataclass(frozen=True)
class Predict:
    """RUN [OPTIONS]

    RUN is a run's folder, a checkpoint, or a row of a table, TABLE/DATA/MODEL, whose runs are then averaged.
    For new data, give --data.path, or --data.edges and --data.nodes. Other --data.* options work too."""

    out: Path | None = option(None, "FILE", ".csv or .parquet (predictions.csv)")
    pairs: Path | None = option(None, "FILE", "for links: score these pairs; also --data.pairs")
    top: int | None = option(None, "K", "for links: list each node's K best missing links")
    embeddings: bool = option(False, "", "add a column for each dimension of the embedding")
    gpus: int = option(1, "N", "0 stays on the CPU", least=0)
    allow_edits: bool = option(False, "", "go on although the model's code has changed")


@dataclass(frozen=True)
class Explain:
    """RUN [OPTIONS]

    Without --item, it generates the small graphs that the model most strongly assigns to each class.
    --data.* options work as for predict."""

    item: str | None = option(None, "ID", "explain this graph's or node's prediction")
    max_nodes: int = option(6, "N", "the largest graph to generate")
    top: int = option(3, "N", "graphs to keep of each class and size")
    out: Path | None = option(None, "DIR", "for the JSON and figures (RUN/explain)")
    seed_everything: int = option(0, "N", "seeds the search", least=0)
    allow_edits: bool = option(False, "", "go on although the model's code has changed")


SCHEMAS: dict[str, Any] = {
    "evaluate": Evaluate,
    "tune": Tune,
    "test": Test,
    "predict": Predict,
    "export": Export,
    "explain": Explain,
}
COMMANDS = ("train", *SCHEMAS)
# What LightningCLI's subcommands are here.
LIGHTNING = {
    "fit": "To train, use `hoplight train` with the same options.",
    "validate": "To score a finished run on its validation and test items, use `hoplight test RUN`.",
    "test": "To score a finished run, use `hoplight test RUN`.",
    "predict": "To predict with a finished run, use `hoplight predict RUN`.",
}


def describe(command: str) -> str:
    text = TRAIN
    if command in SCHEMAS:
        arguments, _, *notes = map(str.strip, SCHEMAS[command].__doc__.splitlines())
        lines = [f"usage: hoplight {command} {arguments}", ""]
        for own in fields(SCHEMAS[command]):
            flag, default = f"--{own.name} {own.metadata['value']}", f" ({own.default})" if own.default else ""
            lines.append(f"  {flag:<21}{own.metadata['meaning']}{default}")
        text = "\n".join([*lines, "", *notes])
    return text.format(**{group: ", ".join(catalogue(group)) for group in ("model", "data", "experiment", "search")})
