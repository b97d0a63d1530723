"""`hoplight test`: a finished run's scores, computed again from its checkpoint."""

import json
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from hoplight.config import read_yaml
from hoplight.data import GraphDataModule
from hoplight.files import refuse_foreign, write_text
from hoplight.messages import UserError, log
from hoplight.tasks import Task
from hoplight.tasks.scores import Scores
from hoplight.training.final_scores import score_stages
from hoplight.workflows.predict import all_logits, labelled_items, print_scores, stage_scores
from hoplight.workflows.reopen import Request, reopen, to_device
from hoplight.workflows.seen import Seen


def test(request: Request, out: Path | None, gpus: int) -> dict[str, Any]:
    if out:
        out = out.expanduser()
        refuse_foreign(out.parent, [out.name])
    task, data = reopen(request, know_own=True)
    metrics, counts = (_on_new_data if data.trained else _on_own_split)(request, task, data, gpus)
    for stage, count in counts.items():
        print_scores({name: value for name, value in metrics.items() if name.startswith(stage)}, count, task.spec)
    result = {"metrics": metrics, "counts": counts}
    if out:
        write_text(out, json.dumps(result, indent=2) + "\n", report=True)
    return result


def _on_own_split(request: Request, task: Task, data: GraphDataModule, gpus: int) -> tuple[Any, dict[str, int]]:
    """Through the task's own steps and in the run's precision, as at the end of its training."""
    to_device(task, data, gpus)
    scores, options = Scores(), read_yaml(request.folder / "config.yaml") if request.folder else {}
    trainer = Trainer(
        accelerator=task.device.type,
        devices=1,
        precision=options.get("trainer.precision") or ("64-true" if task.dtype == torch.float64 else "32-true"),
        inference_mode=options.get("trainer.inference_mode", True),
        callbacks=[scores],
        plugins=[LightningEnvironment()],  # It is one process, also inside a SLURM job.
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    score_stages(trainer, task, data, scores, test=True)
    return scores.latest, scores.counts


def _on_new_data(request: Request, task: Task, data: GraphDataModule, gpus: int) -> tuple[Any, dict[str, int]]:
    if task.spec["level"] == "pair":
        raise UserError(
            "A link run is tested on its own split only, as it may have trained on another file's edges. "
            "To score pairs of another graph, use hoplight predict with --data.pairs."
        )
    labelled = labelled_items(data.dataset)
    if not len(labelled):
        raise UserError(
            f"{', '.join(map(str, data.files())) or 'The data'} has no labels to score against. "
            "Name their column with --data.target, or use hoplight predict."
        )
    logits = all_logits(task, data, gpus)
    unseen = labelled[~Seen()(request, task, data)[labelled]]
    stages = {"test": unseen}
    if repeats := len(labelled) - len(unseen):
        log.info(f"The run trained or validated on {repeats:,} of these {task.spec['level']}s, so they are not tested.")
        stages = {"labelled": labelled} | stages
    metrics: dict[str, Any] = {}
    for stage, items in stages.items():
        metrics |= stage_scores(task, logits[items], data.dataset.y[items], stage)
    return metrics, {stage: len(items) for stage, items in stages.items()}
