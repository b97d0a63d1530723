"""Merges presets, YAML files and flags into one set of options.

Later wins: defaults < --data < --model < --task < --experiment < --config < dotted flags. A key in a file is a
flag's name, so `model: {lr: 0.1}`, `model.lr: 0.1` and `--model.lr 0.1` are the same.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hoplight.cli.flags import Flags
from hoplight.config import read_config, read_yaml
from hoplight.messages import UserError, nearest

_PACKAGE = Path(__file__).parent.parent
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent.parent / "configs"
GROUPS = ("data", "model", "task")
STACK = "hoplight.models.Stack"
COMMAND_LINE = "the command line"
DATA_PRESET, MODEL_PRESET = 1, 2  # the precedence of what --data and --model bring


class Origin(NamedTuple):
    precedence: int
    source: str


@dataclass
class Options:
    from_files: dict[str, Any] = field(default_factory=dict)
    flags: Flags = field(default_factory=list)  # still as typed
    origin: dict[str, Origin] = field(default_factory=dict)  # what last set each key
    names: dict[str, str] = field(default_factory=dict)  # of the chosen data, model and task
    names_a_model: bool = False
    outranked: list[str] = field(default_factory=list)  # where a file overrides --data or --model

    def precedence(self, key: str) -> int:
        return self.origin[key].precedence if key in self.origin else -1

    def value(self, key: str) -> Any:
        return dict(self.flags).get(key, self.from_files.get(key))

    def pop(self, key: str) -> Any:
        value = self.value(key)
        self.from_files.pop(key, None)
        self.origin.pop(key, None)
        self.flags = [flag for flag in self.flags if flag[0] != key]
        return value


def catalogue(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


def short_name(name: str) -> str:
    """Of a preset, a YAML file or an import path."""
    return Path(name).stem if is_yaml(name) else name.rpartition(".")[2]


def find(group: str, name: str) -> Path:
    """A preset by name, or a YAML file by path."""
    if is_yaml(name):
        return Path(name).expanduser()
    known = {stem.lower(): stem for stem in catalogue(group)}
    if name.lower() not in known:
        other = "a class's import path" if group in GROUPS else "a YAML file"
        raise UserError(
            f"There is no {group} {name!r}.{nearest(name.lower(), known)} Give one of {', '.join(known)}, or {other}."
        )
    return CONFIGS / group / f"{known[name.lower()]}.yaml"


def merge(
    flags: Flags, is_layer: Callable[[str], bool], stored: dict[str, Any] | None = None, model: str | None = None
) -> Options:
    """`stored` are options of an earlier run, which count as the first --config file. `model` is the default one."""
    paths = [find("experiment", value) for key, value in flags if key == "experiment"]
    paths += [Path(value).expanduser() for key, value in flags if key == "config"]
    files = [("the run", stored or {}), *((str(path), read_config(path)) for path in paths)]
    options = Options(flags=[flag for flag in flags if flag[0] not in ("experiment", "config", *GROUPS)])

    sources = [("the defaults", read_yaml(CONFIGS / "default.yaml") | {"model": model or "gcn"})]
    naming_keys = {"model", *_class_keys("model")}
    options.names_a_model = any(naming_keys & given.keys() for _, given in [*files, (COMMAND_LINE, dict(flags))])
    for group in GROUPS:
        candidates = [given for _, given in [*sources, *files]]
        options.names[group], source, preset = _chosen(group, [*candidates, dict(flags)], is_layer)
        sources.append((source, preset))
        if group == "data" and naming_keys & preset.keys():
            options.names_a_model = True
        if group == "model" and not options.names_a_model:  # The user's own data file outranks a default of ours.
            sources[-1] = source, {key: value for key, value in preset.items() if key not in _own_keys(options)}
        for file, given in files if group in dict(flags) else ():
            for key in _class_keys(group):
                if key in given and given[key] != {"model.class_path": STACK, **preset}.get(key):
                    note = f"{file} sets {key} to {given[key]}, which outranks --{group} {options.names[group]}."
                    options.outranked.append(note)

    for precedence, (source, given) in enumerate([*sources, *files, (COMMAND_LINE, dict(options.flags))]):
        given = {key: value for key, value in given.items() if key not in GROUPS}
        if "model.layer" in given:
            options.from_files["model.class_path"] = STACK
        elif given.get("model.class_path", STACK) != STACK and options.precedence("model.layer") >= 0:
            options.origin["model.layer"] = Origin(0, source)  # A whole model need not take it.
        if precedence < len(sources) + len(files):
            options.from_files.update(given)
        options.origin.update(dict.fromkeys(given, Origin(precedence, source)))
    return options


def _own_keys(options: Options) -> set[str]:
    """What a YAML file that was given as --data sets itself."""
    name = options.names["data"]
    return set(read_yaml(find("data", name))) if is_yaml(name) else set()


def _class_keys(group: str) -> list[str]:
    """The options that name a group's class."""
    return ["model.class_path", "model.layer"] if group == "model" else [f"{group}.class_path"]


def _chosen(
    group: str, sources: list[dict[str, Any]], is_layer: Callable[[str], bool]
) -> tuple[str, str, dict[str, Any]]:
    """The name, origin and options of the data, model or task that the last source to name one asks for."""
    named = [(key, str(given[key])) for given in sources for key in (group, *_class_keys(group)) if key in given]
    key, name = [pair for pair in named if pair != ("model.class_path", STACK)][-1]
    if key == group:
        return name, *_preset(group, name, is_layer)
    if not _is_import_path(name):
        raise UserError(f"{key} takes an import path, not {name!r}. For a preset, use --{group} {name}.")
    return name, COMMAND_LINE, {key: name}


def _preset(group: str, name: str, is_layer: Callable[[str], bool]) -> tuple[str, dict[str, Any]]:
    if _is_import_path(name):
        key = "model.layer" if group == "model" and is_layer(name) else f"{group}.class_path"
        return COMMAND_LINE, {key: name}
    path = find(group, name)
    given = read_yaml(path)
    if group in given and not is_yaml(base := str(given[group])):  # A user's file may build on a preset.
        given = _preset(group, base, is_layer)[1] | given
    if not given.keys() & _class_keys(group) and (group == "data" or group in given):
        raise UserError(f"{path} names no {group}. Add a line such as `{group}: {catalogue(group)[0]}`.")
    if other := given.keys() & {"data", "model"} - {group}:
        raise UserError(f"{path} also chooses the {other.pop()}. Give it as --experiment, not --{group}.")
    return str(path), given


def _is_import_path(name: str) -> bool:
    return "." in name and not is_yaml(name)


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))
