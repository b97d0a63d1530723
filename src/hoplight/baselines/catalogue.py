"""Which baselines suit which data. Each yields its outputs under several settings, and validation picks one."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hoplight.baselines.forest import forests
from hoplight.baselines.heuristics import heuristic
from hoplight.baselines.linear import linear_models
from hoplight.baselines.propagation import propagated_labels
from hoplight.data import GraphDataModule
from hoplight.data.cache import cached, digest
from hoplight.fingerprints import fingerprint
from hoplight.messages import is_installed, silence
from hoplight.tasks import Task
from hoplight.tasks.scores import FORMAT

CHEAP_FOREST = 20_000  # molecules; a single run does not wait for a larger forest


class Baseline(NamedTuple):
    name: str
    folder: str  # in a table's folder
    candidates: Callable[[Any], Iterator[tuple[Any, int]]]  # The outputs, of every item or by stage, and parameters.
    by_loss: bool = False  # The validation loss picks the setting, not the task's metric.


LINEAR = Baseline("linear, no edges", "no-edges", linear_models, by_loss=True)
PROPAGATION = Baseline("label propagation", "label-propagation", propagated_labels)
FOREST = Baseline("fingerprint forest", "fingerprint-forest", forests)
OF_PAIRS = [
    Baseline(name, name.lower().replace(" ", "-"), partial(heuristic, name=name))
    for name in ("common neighbours", "Adamic-Adar", "feature similarity")
]


def baselines_for(data: GraphDataModule) -> list[Baseline]:
    if data.dataset.level == "pair":
        return OF_PAIRS[:2] if data.dataset.about.get("degree_features") else OF_PAIRS
    if data.dataset.level == "node":
        return [LINEAR, PROPAGATION]
    if data.dataset.smiles is not None and is_installed("rdkit") and is_installed("sklearn"):
        return [LINEAR, FOREST]
    return [LINEAR]


def fit(baseline: Baseline, data: GraphDataModule, task: Task) -> dict[str, Any]:
    """The parts of result.json that a table needs."""
    started, headline = time.perf_counter(), task.criterion.headline
    objective = type(task.objective)(data.spec)
    watched = {} if baseline.by_loss else {headline: task.metrics[headline]}

    def scored(out: Any, metrics: Any, stage: str) -> dict[str, float | None]:
        rows = out[stage] if isinstance(out, dict) else out[data.split[stage]]
        return objective.scores(metrics, rows, data.labels_of(stage), stage)

    def merit(candidate: tuple[Any, int]) -> list[float]:
        scores = scored(candidate[0], watched, "val")
        return [*(_signed(scores[f"val/{name}"], task) for name in watched), -(scores["val/loss"] or 0)]

    with silence():
        out, parameters = max(baseline.candidates(data), key=merit)
    scores = scored(out, task.metrics, "val") | scored(out, task.metrics, "test")
    return {
        "format": FORMAT,
        "metrics": scores,
        "majority": objective.majority(task.metrics, data.labels_of("test")),
        "parameters": parameters,
        "seconds": time.perf_counter() - started,
    }


def best_baseline(data: GraphDataModule, task: Task) -> dict[str, Any]:
    """For a single run: the name and scores of the cheap baseline that validates best. It is cached."""
    headline = task.criterion.headline
    cheap = [found for found in baselines_for(data) if found is not FOREST or len(data.dataset.y) <= CHEAP_FOREST]

    def choose() -> dict[str, Any]:
        fitted = [{"name": found.name, **fit(found, data, task)["metrics"]} for found in cheap]
        return max(fitted, key=lambda scores: _signed(scores[f"val/{headline}"], task))

    code = [Path(__file__), fingerprint(type(task.objective), *task.metrics.values(), *cheap)]
    names = [found.name for found in cheap]
    return cached(
        "baseline", digest([data.hashes(), data.split_seed, data.dataset.smiles, headline, names, *code]), choose
    )


def _signed(score: float | None, task: Task) -> float:
    """So that higher is better. An undefined score ties with any other."""
    higher_is_better = task.metrics[task.criterion.headline].higher_is_better
    return (score or 0) if higher_is_better else -(score or 0)
