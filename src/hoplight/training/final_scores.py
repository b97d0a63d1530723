"""After training: go back to the kept epoch, and test it once."""

from typing import Any

from pytorch_lightning.callbacks import WeightAveraging
from pytorch_lightning.loggers.logger import DummyLogger

from hoplight.data import GraphDataModule
from hoplight.tasks import Task
from hoplight.tasks.metrics import WITHOUT_LABELS
from hoplight.tasks.outputs import outputs
from hoplight.tasks.scores import Scores
from hoplight.training.best_and_last import BestAndLast


def score_kept_epoch(
    trainer: Any, task: Task, data: GraphDataModule, scores: Scores, kept: BestAndLast, test: bool
) -> None:
    """Leaves the kept epoch's scores in `scores.latest`."""
    if kept.weights is None:  # No epoch was asked for, so the weights are scored as they are.
        kept.keep(task)
    kept.write_best(trainer, task)
    task.load_state_dict(kept.weights or {})
    row = scores.history[kept.epoch or 0] if scores.history else {}
    ours = {"epoch", "time/epoch", "train/lr", "train/loss", *(f"train/{name}" for name in task.metrics)}
    ours |= {name + WITHOUT_LABELS for name in ours}
    ours.discard(task.criterion.name)
    scores.latest = {name: value for name, value in row.items() if name not in ours and not name.startswith("val/")}

    # These would swap the final average in, and the curves are complete.
    trainer.callbacks = [callback for callback in trainer.callbacks if not isinstance(callback, WeightAveraging)]
    loggers, trainer.loggers = trainer.loggers, [DummyLogger()] if trainer.loggers else []
    try:
        score_stages(trainer, task, data, scores, test)
    finally:
        trainer.loggers = loggers


def score_stages(trainer: Any, task: Task, data: GraphDataModule, scores: Scores, test: bool) -> None:
    trainer.validate(task, data, verbose=False)
    if test:
        trainer.test(task, data, verbose=False)
    task.to(trainer.strategy.root_device)  # The Trainer has moved it to the CPU.
    if task.propagation:
        _score_propagated(task, data, scores)


def _score_propagated(task: Any, data: GraphDataModule, scores: Scores) -> None:
    """The model's own scores stay, as `test/network_acc` and so on."""
    logits = task.propagation(data, outputs(task, data))
    for stage in scores.predictions:
        out, y = logits[data.split[stage]], data.dataset.y[data.split[stage]]
        scores.predictions[stage] = task.objective.predict(out), y
        for name, value in task.objective.scores(task.metrics, out, y, stage).items():
            if task.propagation.uses_model:
                scores.latest[name.replace("/", "/network_")] = scores.latest[name]
            scores.latest[name] = value
