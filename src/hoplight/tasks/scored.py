"""What a task does once an epoch: it scores the steps, publishes the scores and steps the scheduler."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from hoplight.engine import ranks
from hoplight.messages import UserError
from hoplight.tasks.lean import LeanModule
from hoplight.tasks.objectives import Objective

FORMAT = 1  # of checkpoints and result.json


class Scored(LeanModule):
    objective: Objective
    headline: str  # the metric that is reported first

    def __init__(self) -> None:
        super().__init__()
        self.history: list[dict[str, float]] = []  # a row an epoch
        self.counts: dict[str, int] = {}  # items really used
        self.scores: dict[str, float | None] = {}  # the latest of each
        self.seen: dict[str, tuple[Tensor, Tensor]] = {}  # what they were computed from
        self._steps: dict[str, list[tuple[Tensor, Tensor, Tensor, int]]] = defaultdict(list)

    def record(self, stage: str, loss: Tensor, out: Tensor, y: Tensor, total: int) -> None:
        self._steps[stage].append((loss.detach(), self.objective.keep(out.detach()), y, total))

    def _score(self, stage: str, names: Iterable[str]) -> dict[str, float]:
        """Score the steps so far, over all ranks. Once an epoch: torchmetrics costs more than a small step."""
        losses, kept, labels, totals = zip(*self._steps.pop(stage), strict=True)
        loss = float(ranks.sum_over_ranks(torch.stack(losses).sum())) / sum(totals)
        if not math.isfinite(loss):
            raise UserError(
                f"The {stage} loss is {loss} at epoch {self.current_epoch}. Lower the learning rate, "
                "or check the layer."
            )
        self.seen[stage] = seen = ranks.gather(torch.cat(kept)), ranks.gather(torch.cat(labels))
        scores = {f"{stage}/{k}": v for k, v in {"loss": loss, **self.objective.measure(*seen, names)}.items()}
        self.counts[stage] = len(seen[1])
        self.scores.update(scores)
        return {name: value for name, value in scores.items() if value is not None}

    def _publish(self, scores: dict[str, float]) -> None:
        """What `self.log` does for callbacks and loggers, at a fraction of its cost, with the epoch as the step."""
        self.history[-1].update(scores)
        self.trainer.callback_metrics.update(
            zip(scores, torch.tensor([*scores.values()], dtype=torch.float64), strict=True)
        )
        for logger in self.loggers:
            logger.log_metrics(scores, step=self.current_epoch)

    def on_train_epoch_start(self) -> None:
        self.history.append({"epoch": self.current_epoch})
        self._started, self._lr = time.perf_counter(), float(self.trainer.optimizers[0].param_groups[0]["lr"])

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            self._steps.clear()
        elif self.trainer.state.fn == "fit":
            self._publish(self._score("val", (self.headline, "acc")))
        else:
            self.log_dict(self._score("val", self.objective.metrics))

    def on_train_epoch_end(self) -> None:
        scores = self._score("train", (self.headline, "acc"))
        self._publish(scores | {"train/lr": self._lr, "time/epoch": time.perf_counter() - self._started})
        for config in self.trainer.lr_scheduler_configs:
            scheduler: Any = config.scheduler
            if not config.reduce_on_plateau:
                scheduler.step()
            elif config.monitor in self.history[-1]:
                scheduler.step(self.history[-1][config.monitor])

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        """Stepped above instead: Lightning steps on plateaus after the checkpoint, and a resume loses that step."""

    def on_test_epoch_end(self) -> None:
        self.log_dict(self._score("test", self.objective.metrics))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(format=FORMAT, history=self.history, counts=self.counts)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.counts = checkpoint.get("history", []), checkpoint.get("counts", {})
