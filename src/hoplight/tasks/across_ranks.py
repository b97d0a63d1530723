"""Makes several ranks compute what one would, whatever the task's step does."""

from typing import Any

from pytorch_lightning import Callback, Trainer
from torch import Tensor

from hoplight.engine.batch import Share
from hoplight.engine.norm import adopt_batch_norms


class AcrossRanks(Callback):
    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        self.norms = adopt_batch_norms(task)

    def on_train_batch_start(self, trainer: Trainer, task: Any, batch: Any, batch_idx: int) -> None:
        self.share = getattr(batch, "share", Share(1, trainer.world_size))
        for norm in self.norms:
            norm.spans_ranks = self.share.split

    def on_before_backward(self, trainer: Trainer, task: Any, loss: Tensor) -> None:
        """DDP averages the ranks' gradients. Weighting each by its targets gives the mean over the whole step."""
        weight = trainer.world_size * self.share.targets / max(1, self.share.step_targets)
        loss.register_hook(lambda grad: grad * weight)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        for norm in self.norms:
            norm.spans_ranks = False
