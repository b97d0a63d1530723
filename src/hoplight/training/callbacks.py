"""Callbacks that make a run repeatable and visible."""

import signal
import sys
import threading
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm

from hoplight.data.transforms import seed_cpu
from hoplight.lifetime import terminate
from hoplight.tasks.callback import LeanCallback
from hoplight.tasks.scores import Scores


class Resumable(LeanCallback):
    """Makes a stopped run end as an unbroken one would."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: pl.Trainer, task: Any) -> None:
        """An epoch's randomness depends on the seed, the epoch and the rank alone."""
        seed = seed_cpu(self.seed, trainer.current_epoch, trainer.global_rank)
        if task.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def on_fit_start(self, trainer: pl.Trainer, task: Any) -> None:
        """Given max_steps, Lightning resumes as if in mid-epoch. Our checkpoints are from an epoch's end."""
        self.max_steps, trainer.fit_loop.epoch_loop.max_steps = trainer.max_steps, -1
        # In every step on several ranks, Lightning would wait to hear of a SIGTERM. We handle that ourselves.
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]

    def on_train_start(self, trainer: pl.Trainer, task: Any) -> None:
        trainer.fit_loop.epoch_loop.max_steps = self.max_steps
        self.take_sigterm()

    def take_sigterm(self, *_: Any) -> None:
        """Take SIGTERM back from Lightning, which exits 0 and, under DDP, starts a collective in the handler."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, terminate)

    on_validation_start = on_test_start = take_sigterm  # type: ignore[assignment]


class EpochBar(LeanCallback, ProgressBar):
    """One bar for the whole run, as an epoch can take 5 ms."""

    def __init__(self, scores: Scores) -> None:
        super().__init__()
        self.scores = scores

    def on_train_start(self, trainer: pl.Trainer, task: Any) -> None:
        self.bar = tqdm(
            total=trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None,
            initial=trainer.current_epoch,
            unit="epoch",
            disable=not trainer.is_global_zero,
            mininterval=0.2 if sys.stdout.isatty() else 30,
            miniters=1,
            dynamic_ncols=True,
            file=sys.stdout,
        )

    def on_train_epoch_end(self, trainer: pl.Trainer, task: Any) -> None:
        shown = {name: self.scores.latest.get(name) for name in ("val/loss", f"val/{task.criterion.headline}")}
        shown |= trainer.progress_bar_metrics  # type: ignore[arg-type]
        text = ", ".join(f"{name} {value:.4f}" for name, value in shown.items() if value is not None)
        self.bar.set_postfix_str(text, refresh=False)
        self.bar.update()

    def teardown(self, *_: Any, **__: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    on_exception = teardown

    def disable(self) -> None:
        """Lightning calls this on other ranks, where the bar is already off."""
