"""The commands as Python functions. Keywords are the flags: `train(model="gin", trainer={"max_epochs": 5})`."""

import math
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hoplight.messages import UserError
from hoplight.paths import new_folder, read_result
from hoplight.presets import parse_flags, read_yaml, to_args
from hoplight.process import child_environment, fast_import, release_memory, speaking

# torch is imported where it is needed: a command that runs in a new process would pay for it twice.
__all__ = ["UserError", "evaluate", "explain", "load", "predict", "train", "tune"]
Words = str | Path | Sequence[str]


def train(*args: Words, callbacks: Sequence[Any] = (), **options: Any) -> dict[str, Any]:
    """`hoplight train`. Returns what result.json holds, plus the run's folder as "out"."""
    run, config, devices = (fast_import(f"hoplight.{name}") for name in ("run", "config", "training.devices"))
    words = _words(args, options)
    with speaking(False):
        cli = config.Cli(words)
        ranks = devices.choose_devices(cli.config.gpus, cli.config.trainer).ranks
    if ranks == 1 or devices.environment().creates_processes_externally:
        try:
            return run.train(words, callbacks)
        finally:
            release_memory()
    if callbacks:
        raise UserError("Other ranks cannot see these callbacks. Name them by class_path in trainer.callbacks.")
    if _names_a_local_class(words):
        raise UserError("Other ranks cannot see classes defined in this script. Move the class to a module.")
    out = _command("train", words, cli.name())
    return {**(read_result(out) or {}), "out": str(out)}


def load(run: str | Path) -> Any:
    """A run's best model, or a checkpoint's: a `Task` on the CPU, in evaluation mode."""
    return fast_import("hoplight.training.checkpoint").load(run)


def evaluate(*args: Words, **options: Any) -> Any:
    """`hoplight evaluate`. Returns summary.csv as a DataFrame."""
    for key in "data", "model", "experiment":
        if isinstance(names := options.get(key), list | tuple) and isinstance(names[0], str | type):
            options[key] = ",".join(map(_name, names))
    return fast_import("pandas").read_csv(_command("evaluate", _words(args, options)) / "summary.csv")


def tune(*args: Words, **options: Any) -> Path:
    """`hoplight tune`. Returns the path of the best options, for `train(config=...)`."""
    return _command("tune", _words(args, options)) / "best.yaml"


def predict(run: str | Path, *args: Words, **options: Any) -> Any:
    """`hoplight predict`. Returns a DataFrame, and writes a file only if given `out`."""
    return fast_import("hoplight.workflows.predict").predict(_words([run, *args], options, run), write=False)


def explain(run: str | Path, *args: Words, **options: Any) -> list[dict[str, Any]]:
    """`hoplight explain`. Returns what it writes as JSON."""
    return fast_import("hoplight.workflows.explain").explain(_words([run, *args], options, run))


def _name(value: Any) -> Any:
    return f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else value


def _words(args: Sequence[Words], options: dict[str, Any], trained: str | Path | None = None) -> list[str]:
    options = {key: _name(value) for key, value in options.items() if value is not None or "." in key}
    if not isinstance(data := options.get("data", ""), str | dict | Path):  # PyG objects
        from hoplight.datasets.pyg import store

        options |= {"data": "pyg", "data.path": store(data, load(trained).spec if trained else None)}
    return [str(word) for arg in args for word in ([arg] if isinstance(arg, str | Path) else arg)] + to_args(options)


def _names_a_local_class(words: list[str]) -> bool:
    values = [part for _, value in parse_flags(words) for part in value.split(",")]
    files = [Path(value) for value in values if value.endswith(".yaml") and Path(value).is_file()]
    return "__main__." in str([values, *map(read_yaml, files)])


def _command(command: str, words: list[str], name: str = "") -> Path:
    """Run in a new process, which can start ranks or fork workers without running the caller's script again."""
    out = Path(dict(parse_flags(words)).get("out") or new_folder(name or command)).expanduser()
    if _names_a_local_class(words):  # only this process can see it, so the runs take turns here
        from hoplight.training.devices import few_threads

        with few_threads(math.inf):  # gives the caller's threads back
            module = fast_import(f"hoplight.workflows.{command}")
            getattr(module, command)([*words, f"--out={out}", "--workers=1"])
        return out
    line = [sys.executable, "-m", "hoplight", command, *words, f"--out={out}"]
    finished = subprocess.run(line, env=child_environment(), stderr=subprocess.PIPE, text=True)
    if finished.returncode:
        raise UserError(finished.stderr.strip().removeprefix("error: "))
    return out
