"""What a run says before it trains, and what it records and says afterwards."""

import functools
import platform
import shlex
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from hoplight import __version__
from hoplight.baselines.catalogue import best_baseline
from hoplight.config import RunConfig
from hoplight.data import GraphDataModule
from hoplight.data.spec import input_widths
from hoplight.data.splits import always_training
from hoplight.engine.batch import EDGES
from hoplight.messages import log
from hoplight.models import Stack
from hoplight.models.whole import model_name
from hoplight.tasks import Task
from hoplight.tasks.intervals import interval
from hoplight.tasks.metrics import WITHOUT_LABELS
from hoplight.tasks.scores import FORMAT, Scores
from hoplight.training.best_and_last import BestAndLast
from hoplight.training.fine_tuning import Start
from hoplight.training.identity import Identity

LIBRARIES = ("torch", "pytorch-lightning", "torch-geometric", "torchmetrics")
TARGETS = {"classes": "classes", "labels": "yes/no target(s)", "values": "regression target(s)"}
CONSTANTS = {"test/rmse": "training mean", "test/mrr": "all pairs tied"}  # by a metric that tells the kind of target


def describe_data(data: GraphDataModule) -> None:
    dataset = data.dataset
    counts = dataset.entries["count"]
    edges, loops = int(counts.sum()), int(counts[dataset.ptr[:-1]].sum())
    size = [f"{len(dataset.y):,} graphs"] if dataset.level == "graph" else []
    size.append(f"{len(dataset.ptr) - 1:,} nodes")
    size.append(f"{edges:,} directed edges" if dataset.directed else f"{(edges + loops) // 2:,} undirected edges")
    if loops:
        size.append(f"{loops:,} of them self-loops")
    size.append(f"{input_widths(data.spec)[0]:,} features")
    size.append(f"{len(dataset.classes):,} {TARGETS[dataset.kind]}" if dataset.kind in TARGETS else "links to predict")
    log.info(f"Data: {', '.join(size)}.")
    for note in dataset.notes:
        log.info(f"  {note}")
    if (unlabelled := int((dataset.known() == 0).sum()) - len(dataset.unreadable)) > 0:
        log.info(f"  {unlabelled:,} {dataset.level}s have no label. They are kept and not scored.")
    log.info(f"Split: {', '.join(f'{len(items):,} {name}' for name, items in data.split.items())}.")
    if pinned := int(always_training(dataset, data.folds)[data.split["train"]].sum()):
        log.info(f"  {pinned:,} {dataset.level}s are in groups too large for a fold, which train in every fold.")
    if data.batch_size and dataset.level == "node" and not data.fanout:
        log.info("  Every step takes the whole graph: --data.batch_size counts only with --data.fanout.")


def describe(config: RunConfig, data: GraphDataModule, task: Task, start: Start | None) -> None:
    describe_data(data)
    if start:
        log.info(str(start))
    if not (config.names_a_model or data.reference_model):
        log.info(f"No --model is named, so this trains {config.model_name}, the default for such data.")
    model, name = task.network, model_name(task.network)
    if not isinstance(model, Stack):
        log.info(f"Model: {name}, {parameters(task):,} parameters.")
        return
    log.info(f"Model: {len(model.blocks)} x {name}, {parameters(task):,} parameters.")
    if "edge_weight" in data.dataset.entries and "edge_weight" not in model.blocks[0].inputs:
        others = "they count where labels spread, and in gcn" if "edge_weight" in model.inputs else "gcn uses them"
        log.info(f"  {name} ignores the edge weights; {others}.")
    if input_widths(task.spec)[1] and "edge_attr" not in model.blocks[0].inputs:
        log.info("  The edge features are not used; --model gin --model.edge_features true uses them.")
    attributes = data.encoded().attributes if data.pre_transform else data.dataset.attributes
    if unused := [name for name in attributes if name not in (*EDGES, "batch", "graph_features", *data.node_inputs)]:
        log.info(f"  Not used: {', '.join(unused)}. --data.node_inputs adds attributes of nodes to their features.")


def parameters(task: Task) -> int:
    return sum(weight.numel() for weight in task.parameters() if not torch.nn.parameter.is_lazy(weight))


def result(
    config: RunConfig,
    trainer: Any,
    task: Task,
    data: GraphDataModule,
    scores: Scores,
    kept: BestAndLast,
    identity: Identity,
    test: bool,
) -> dict[str, Any]:
    """The content of result.json."""
    device = trainer.strategy.root_device
    undefined = scores.latest.get(task.criterion.key(scores.latest), 0) is None  # Then the loss chose the epoch.
    headline = task.metrics[task.criterion.headline]
    why = "the split has only one " + ("value" if task.spec["kind"] == "values" else "class")
    return {
        "format": FORMAT,
        "metric": "loss" if undefined else task.criterion.name,
        "headline": task.criterion.headline,
        "metrics": scores.latest,
        "undefined": {name: why for name, value in scores.latest.items() if value is None},
        "majority": task.objective.majority(task.metrics, data.labels_of("test")) if test else {},
        "interval": interval(headline, *scores.predictions["test"]) if "test" in scores.predictions else None,
        "baseline": best_baseline(data, task) if test and config["baselines"] and trainer.is_global_zero else None,
        "counts": scores.counts,
        "level": task.spec["level"],
        "protocol": data.protocol(),
        "parameters": parameters(task),
        "keep_epoch": "last" if kept.keeps_last else "best",
        "best_epoch": kept.epoch,
        "epochs": len(scores.history),
        "seconds": sum(row.get("time/epoch", 0) for row in scores.history),
        "seed": config["seed_everything"],
        "data": {**data.dataset.about, "symmetrised": not data.dataset.directed, "notes": data.dataset.notes},
        "provenance": {
            **software(),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else f"cpu ({platform.machine()})",
            "ranks": trainer.world_size,
            **identity.hashes,
            "code": identity.code,
        },
    }


@functools.cache
def software() -> dict[str, Any]:
    versions = {"hoplight": __version__, "python": platform.python_version()}
    root, commit = Path(__file__).parents[3], None
    if (root / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        commit = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
    return {"versions": versions | {name: metadata.version(name) for name in LIBRARIES}, "commit": commit}


def announce(result: dict[str, Any], folder: Path) -> None:
    metrics, counts, name = result["metrics"], result["counts"], result["metric"]
    rule = f"Best epoch by {name if name in metrics else f'val/{name}'}"
    if f"val/{name}{WITHOUT_LABELS}" in metrics:
        rule += ", with and without label inputs"
    if result.get("keep_epoch") == "last":
        rule = "Kept the last epoch"
    log.info(f"{rule}: {result['best_epoch']} (of 0 to {result['epochs'] - 1}).")
    for stage in "val", "test":
        scores = [f"{key} {score(value)}" for key, value in metrics.items() if key.startswith(stage)]
        if scores and stage in counts:
            log.info(f"  {', '.join(scores)} on {counts[stage]:,} {result['level']}s")
    key = f"test/{result['headline']}"
    if result.get("interval"):
        low, high = result["interval"]
        log.info(f"  this model: {key} {score(metrics[key])}, 95% interval {low:.4f} to {high:.4f}")
    if result.get("baseline"):
        log.info(f"  best cheap baseline ({result['baseline']['name']}): {key} {score(result['baseline'][key])}")
    constant = next((name for metric, name in CONSTANTS.items() if metric in metrics), "majority class")
    log.info(f"  {constant}: {key} {score(result['majority'][key])}")
    if result.get("protocol"):
        log.info(f"  {result['protocol']}")
    if result["data"].get("official") is False:
        log.info(
            f"  The data is not the official {result['data']['name']} archive: do not compare with published scores."
        )
    log.info(f"Run: {folder}\nSee: tensorboard --logdir {shlex.quote(str(folder))}")


def score(value: float | None) -> str:
    return "undefined (one class)" if value is None else f"{value:.4f}"
