"""The commands as Python functions. Keywords are the flags: `train(model="gin", trainer={"max_epochs": 5})`."""

import math
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hoplight.cli.flags import parse_flags, to_args
from hoplight.config import as_typed, flatten, read_yaml
from hoplight.messages import UserError
from hoplight.names import is_local, local_name, name_of
from hoplight.paths import new_folder, read_result
from hoplight.process import child_environment, fast_import, release_memory, speaking

# torch is imported where it is needed: a command that runs in a new process would pay for it twice.
__all__ = ["UserError", "evaluate", "explain", "export", "load", "predict", "test", "train", "tune"]
Words = str | Path | Sequence[str]


def train(*args: Words, callbacks: Sequence[Any] = (), **options: Any) -> dict[str, Any]:
    """`hoplight train`. Returns what result.json holds, plus the run's folder as "out"."""
    parser, run, devices = (fast_import(f"hoplight.{name}") for name in ("cli.parser", "run", "training.devices"))
    words = _words(args, options)
    with speaking(devices.is_first()):
        config = parser.parse(parse_flags(words))
        with speaking(False):
            ranks = devices.choose_devices(config).ranks
        if ranks == 1 or devices.environment().creates_processes_externally:
            try:
                return run.train(config, callbacks)
            finally:
                release_memory()
    if callbacks:
        raise UserError("Other ranks cannot see these callbacks. Name them by class_path in trainer.callbacks.")
    if is_local(config.flat()):
        raise UserError("Other ranks cannot see classes defined in this script. Move the class to a module.")
    out = _command("train", words, f"{config.data_name}-{config.model_name}")
    return {**(read_result(out) or {}), "out": str(out)}


def load(run: str | Path, allow_edits: bool = False) -> Any:
    """A run's best model, or a checkpoint's: a `Task` on the CPU, in evaluation mode."""
    return fast_import("hoplight.training.checkpoint").load(run, allow_edits)


def evaluate(*args: Words, grid: dict[str, Sequence[Any]] | Words = (), **options: Any) -> Any:
    """`hoplight evaluate`, with a `grid` such as {"model.num_layers": [2, 4]}. Returns summary.csv as a DataFrame."""
    if isinstance(grid, dict):
        grid = [f"{key}={','.join(as_typed(name_of(value)) for value in values)}" for key, values in grid.items()]
    args = (*args, [f"--grid={axis}" for axis in ([grid] if isinstance(grid, str | Path) else grid)])
    for key in "data", "model", "experiment":
        if isinstance(names := options.get(key), list | tuple) and isinstance(names[0], str | type):
            options[key] = ",".join(map(name_of, names))
    return fast_import("pandas").read_csv(_command("evaluate", _words(args, options)) / "summary.csv")


def tune(*args: Words, **options: Any) -> Path:
    """`hoplight tune`. Returns the path of the best options, for `train(config=...)`."""
    return _command("tune", _words(args, options)) / "best.yaml"


def predict(run: str | Path, *args: Words, **options: Any) -> Any:
    """`hoplight predict`. Returns a DataFrame, and writes a file only if given `out`."""
    return fast_import("hoplight.cli.commands").predict(_words([run, *args], options, run), write=False)


def test(run: str | Path, *args: Words, **options: Any) -> dict[str, Any]:
    """`hoplight test`. Returns the scores under "metrics", and how many items they count under "counts"."""
    return fast_import("hoplight.cli.commands").test(_words([run, *args], options, run))


def export(run: str | Path, *args: Words, **options: Any) -> Path:
    """`hoplight export`. Returns the path of the model."""
    return fast_import("hoplight.cli.commands").export(_words([run, *args], options, run))


def explain(run: str | Path, *args: Words, **options: Any) -> list[dict[str, Any]]:
    """`hoplight explain`. Returns what it writes as JSON."""
    return fast_import("hoplight.cli.commands").explain(_words([run, *args], options, run))


def _words(args: Sequence[Words], options: dict[str, Any], trained: str | Path | None = None) -> list[str]:
    options = {key: value for key, value in options.items() if value is not None or "." in key}
    options = {f"data.{key}" if key.endswith("_transform") and "." not in key else key: v for key, v in options.items()}
    if not isinstance(source := options.get("data", ""), str | dict | Path | type):
        options |= _pyg_options(source, trained)
    if hasattr(options.get("model"), "training"):
        raise UserError("model= is a built module, but each run builds its own. Give the class and its options.")
    options = {key: name_of(value) for key, value in flatten(options).items()}
    return [str(word) for arg in args for word in ([arg] if isinstance(arg, str | Path) else arg)] + to_args(options)


def _pyg_options(source: Any, trained: str | Path | None) -> dict[str, Any]:
    pyg = fast_import("hoplight.datasets.pyg")
    path = pyg.store(source, _spec(trained) if trained else None)
    options = {"data": "pyg", "data.path": path}
    if not trained and pyg.has_live_transform(source):  # Arrays cannot hold the transform.
        options["data.source"] = local_name(source, path.stem.rpartition("-")[2])
    return options


def _spec(run: str | Path) -> Any:
    run, *_ = fast_import("hoplight.cli.trained").runs_of_row(str(run)) or [run]
    return fast_import("hoplight.training.checkpoint").read_checkpoint(run)["hyper_parameters"]["spec"]


def _names_a_local_class(words: list[str]) -> bool:
    values = [part for _, value in parse_flags(words) for part in value.split(",")]
    files = [Path(value) for value in values if value.endswith(".yaml") and Path(value).is_file()]
    return is_local([values, *map(read_yaml, files)])


def _command(command: str, words: list[str], name: str = "") -> Path:
    """Run in a new process, which can start ranks or fork workers without running the caller's script again."""
    out = Path(dict(parse_flags(words)).get("out") or new_folder(name or command)).expanduser()
    if _names_a_local_class(words):  # Only this process can see it, so the runs take turns here.
        from hoplight.training.devices import few_threads

        with few_threads(math.inf):  # This gives the caller's threads back.
            module = fast_import("hoplight.cli.commands")
            getattr(module, command)([*words, f"--out={out}", "--workers=1"])
        return out
    line = [sys.executable, "-m", "hoplight", command, *words, f"--out={out}"]
    finished = subprocess.run(line, env=child_environment(), stderr=subprocess.PIPE, text=True)
    if finished.returncode:
        raise UserError(finished.stderr.strip().removeprefix("error: "))
    return out
