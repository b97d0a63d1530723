"""Checks merged options against the classes' signatures, with LightningCLI's parser, and makes a `RunConfig`."""

import functools
import json
import os
from pathlib import Path
from typing import Any, Literal

import yaml
from jsonargparse import ArgumentError
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser, LRSchedulerTypeTuple
from torch import nn
from torch.optim import Optimizer

from hoplight.cli import presets
from hoplight.cli.data_names import data_name
from hoplight.cli.errors import explained, refuse_unknown
from hoplight.cli.flags import Flags
from hoplight.cli.presets import Options
from hoplight.cli.pretrained import inherited
from hoplight.cli.unchecked import take_model_extras, take_transforms
from hoplight.config import PATHS, SECTIONS, RunConfig
from hoplight.data import GraphDataModule
from hoplight.datasets.pyg import PyGDataModule
from hoplight.messages import UserError, log
from hoplight.models import Stack
from hoplight.models.build import is_layer
from hoplight.models.pooling import Pooling
from hoplight.models.whole import FROM_THE_DATA, constructor_arguments
from hoplight.names import resolve, resolve_class
from hoplight.tasks import Task
from hoplight.training import format1
from hoplight.training.build import TASK_OPTIONS, build_data

SWITCHES = ("print_config", "help_all")


def parse(flags: Flags, strict: bool = False, out: Path | None = None) -> RunConfig:
    """With `strict`, a file that overrides --data or --model is an error and not a note.

    `out` is the folder of a table or a study.
    """
    options = presets.merge(flags, _is_layer)
    out = out or options.value("out")
    if out and format1.wrote(Path(out).expanduser()):  # A folder keeps the defaults that it was begun with.
        _restore_presets(options, format1.PRESETS)
    elif "help_all" not in options.origin:
        model = None if options.names_a_model else _default_model(flags)
        options = presets.merge(flags, _is_layer, model=model)
        if options.value("ckpt_path") not in (None, "null"):
            options = presets.merge(flags, _is_layer, inherited(options), model)
    config = _checked(options, strict)
    if "print_config" in options.origin:
        print(config.to_yaml(), end="")
        raise SystemExit(0)
    return config


def parse_reader(flags: Flags, stored: dict[str, Any] | None = None) -> RunConfig:
    """For a command that only reads data, and so needs no default model."""
    return _checked(presets.merge(flags, _is_layer, stored), strict=False)


def _is_layer(name: str) -> bool:
    return is_layer(resolve_class(name, nn.Module, "model"))


def _default_model(flags: Flags) -> str:
    options = presets.merge(flags, _is_layer)
    for key in [key for key in options.origin if key.startswith("model.")]:  # They are for the model to be chosen.
        options.pop(key)
    options.outranked.clear()
    data = build_data(_checked(options, strict=False))
    return data.reference_model or data.default_model()


def _restore_presets(options: Options, earlier: dict[str, dict[str, Any]]) -> None:
    for key, value in earlier.get(options.names["data"].lower(), {}).items():
        if options.precedence(key) <= presets.DATA_PRESET:
            options.from_files[key] = value


def _checked(options: Options, strict: bool) -> RunConfig:
    for note in options.outranked:
        if strict:
            raise UserError(f"{note} Take one of them out.")
        log.info(note)
    model = resolve_class(options.value("model.class_path") or presets.STACK, nn.Module, "model")
    task = resolve_class(options.value("task.class_path"), Task, "task")
    if not issubclass(model, Stack):
        _drop_stack_presets(options, model)
    parser = _parser(_data_class(options), model, task)
    known = {flag.lstrip("-") for action in parser._actions for flag in action.option_strings}
    unchecked = take_transforms(options, known) | take_model_extras(options, model, known)
    refuse_unknown(options, known)

    words = [f"--config={json.dumps(options.from_files, default=str, ensure_ascii=False)}"]
    for key, value in options.flags:
        if key not in SWITCHES:
            words.append(f"--{key}" if key.endswith(".help") and not value else f"--{key}={value}")
    try:
        parsed = parser.parse_args(["--help"] if "help_all" in options.origin else words).as_dict()
    except ArgumentError as error:
        raise explained(options, str(error)) from None
    values = {
        key: parsed.get(key) for key in [*parsed, "optimizer", "lr_scheduler"] if key not in (*SECTIONS, "config")
    }
    values |= {f"{section}.{name}": value for section in SECTIONS for name, value in parsed[section].items()}
    _reconcile(values, options)
    reader, model_name = (presets.short_name(options.names[group]) for group in ("data", "model"))
    return RunConfig(values | unchecked, reader, data_name(reader, values), model_name, options.names_a_model)


def _data_class(options: Options) -> Any:
    """Anything but a data module is taken for a source of PyG objects."""
    name = str(options.value("data.class_path"))
    found = resolve(name, "data")
    if isinstance(found, type) and issubclass(found, GraphDataModule):
        return found
    options.pop("data.class_path")
    options.from_files |= {"data.class_path": "hoplight.datasets.pyg.PyGDataModule", "data.source": name}
    return PyGDataModule


def _drop_stack_presets(options: Options, model: type) -> None:
    """The data's preset shapes our stack. A whole model keeps its own defaults, but gets a size that it must have."""
    sizes = {"hidden_channels": options.value("model.hidden_channels"), "num_layers": 3}
    for name in constructor_arguments(Stack):
        from_a_recipe = name == "unit_rows" and name not in constructor_arguments(model)  # It suits any layer.
        if 0 <= options.precedence(f"model.{name}") <= presets.DATA_PRESET or from_a_recipe:
            sizes[name] = options.pop(f"model.{name}")
    for name in "hidden_channels", "num_layers":
        argument = constructor_arguments(model).get(name)
        if argument and argument.default is argument.empty and options.value(f"model.{name}") is None:
            options.from_files[f"model.{name}"] = sizes[name][-1] if isinstance(sizes[name], list) else sizes[name]


@functools.cache  # Making one takes a tenth of a second.
def _parser(data: type, model: type, task: type) -> LightningArgumentParser:
    parser = LightningArgumentParser(prog="hoplight train", exit_on_error=False)
    parser.add_argument("--config", action="config", help="A YAML file of options.")
    parser.add_argument("--seed_everything", type=bool | int, default=0, help="Seeds the weights and the training.")
    parser.add_argument("--gpus", type=int | None, help="Ranks on this machine; on the CPU if it has no GPU.")
    parser.add_argument("--out", type=str | None, help="The run's folder. The same command resumes in it.")
    parser.add_argument("--ckpt_path", type=str | None, help="Fine-tune this run or checkpoint.")
    parser.add_argument("--freeze_encoder", type=bool, default=False, help="With --ckpt_path, train only the head.")
    parser.add_argument("--timeout", type=int, default=600, help="Seconds to wait for another rank.")
    parser.add_argument("--triton", type=bool, default=False, help="Use the Triton kernels on a GPU.")
    parser.add_argument("--compile", type=bool, default=False, help="Train the model under torch.compile.")
    parser.add_argument("--check_model", type=bool, default=True, help="Try the model before training.")
    parser.add_argument("--baselines", type=bool, default=True, help="Show the best cheap baseline after the test.")
    parser.add_argument("--allow_edits", type=bool, default=False, help="Go on in --out although its code was edited.")
    parser.add_argument("--lr_interval", type=Literal["epoch", "step"], default="epoch", help="Of the scheduler.")
    parser.add_optimizer_args((Optimizer,))
    parser.add_lr_scheduler_args(LRSchedulerTypeTuple)
    parser.add_lightning_class_args(Trainer, "trainer")

    if shared := constructor_arguments(model).keys() & TASK_OPTIONS:
        raise UserError(
            f"{model.__name__} takes {min(shared)}, but --model.{min(shared)} is ours. Rename the argument."
        )
    of_every_task = set(constructor_arguments(Task))
    _add_class(parser, model, "model", set(FROM_THE_DATA))
    _add_class(parser, Task, "model", of_every_task - TASK_OPTIONS)
    _add_class(parser, task, "task", of_every_task)
    _add_class(parser, data, "data", set())
    if "pooling" not in constructor_arguments(model):
        parser.add_argument("--model.pooling", type=Pooling, default="mean", help="If it gives a row for each node.")
    for section in presets.GROUPS:
        default = presets.STACK if section == "model" else None
        parser.add_argument(f"--{section}.class_path", type=str, default=default, help=f"--{section} sets it.")
    return parser


def _add_class(parser: LightningArgumentParser, cls: type, section: str, skip: set[str]) -> None:
    """An argument whose default is an object, such as `act=F.relu`, is no option: a file could not hold it."""
    arguments = constructor_arguments(cls)
    if section != "data":
        skip = skip | {name for name, argument in arguments.items() if not _is_plain(argument)}
    skip &= arguments.keys()
    if skip != arguments.keys():
        parser.add_class_arguments(cls, section, as_group=False, skip=skip, instantiate=False, fail_untyped=False)  # type: ignore[arg-type]


def _is_plain(argument: Any) -> bool:
    try:
        yaml.safe_dump(None if argument.default is argument.empty else argument.default)
    except yaml.YAMLError:
        return False
    return True


def _reconcile(values: dict[str, Any], options: Options) -> None:
    """Settle pairs of options that say the same thing: the later source wins, and one source must agree."""
    precedence = options.precedence
    for name in "lr", "weight_decay":
        key = f"model.{name}"
        if not (values[key] or 0) >= 0:
            raise UserError(f"--{key} is {values[key]}. Give 0 or more.")
        if values["optimizer"] and values[key] is not None and precedence(key) >= precedence("optimizer"):
            raise UserError(f"--optimizer replaces Adam, so --{key} would be ignored. Use --optimizer.{name}.")
        if values["optimizer"]:
            values[key] = None
    if not values["optimizer"] and values["model.lr"] is None:
        raise UserError("--model.lr is null and there is no --optimizer. Give one of them.")
    for other in "optimizer", "lr_scheduler":
        if values[other] and precedence("model.schedule") < precedence(other):
            values["model.schedule"] = None
    if values["lr_scheduler"] and values["model.schedule"]:
        raise UserError("--model.schedule and --lr_scheduler would both set the learning rate. Give one of them.")
    if precedence("model.keep_epoch") <= presets.MODEL_PRESET < precedence("model.metric") and values["model.metric"]:
        values["model.keep_epoch"] = "best"  # Whoever names what picks the epoch wants one picked.
    if values["lr_interval"] == "step" and not values["lr_scheduler"]:
        raise UserError("--lr_interval is step, but there is no --lr_scheduler. Give one.")
    lists_widths = "model.layer" in values and isinstance(values.get("model.hidden_channels"), list)
    if lists_widths and precedence("model.hidden_channels") > precedence("model.num_layers"):
        values["model.num_layers"] = None
    if values["gpus"] is not None and values["trainer.devices"] != "auto":
        if precedence("gpus") == precedence("trainer.devices"):
            raise UserError("--gpus and --trainer.devices say the same thing. Give one of them.")
        values |= {"gpus": None} if precedence("gpus") < precedence("trainer.devices") else {"trainer.devices": "auto"}
    for key in PATHS:  # The run can then be used from any folder.
        if values.get(key):
            values[key] = type(values[key])(os.path.abspath(os.path.expanduser(values[key])))
    if isinstance(values["seed_everything"], bool):  # Every run is seeded, so that it can resume.
        values["seed_everything"] = 0
    if not 0 <= values["seed_everything"] < 2**32:
        raise UserError(f"--seed_everything is {values['seed_everything']}. Give 0 to {2**32 - 1}.")
