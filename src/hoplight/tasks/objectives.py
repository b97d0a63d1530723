"""Each kind of target with its loss, and what the model's outputs mean for it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hoplight.data.dataset import NARROW
from hoplight.data.spec import Spec
from hoplight.engine.ops.backend import moved
from hoplight.messages import UserError
from hoplight.tasks.metrics import Metric, measure

LEVEL_WEIGHT = 0.2  # of the binary cross-entropy, beside the loss that ranks links


class Objective:
    def __init__(self, spec: Spec, class_weights: Any = None) -> None:
        self.mean = torch.tensor(spec["mean"], dtype=torch.float64)  # For classes, this is their frequencies.
        self.std = torch.tensor(spec["std"], dtype=torch.float64)
        self.class_weights: Tensor | None = None
        if class_weights is not None:
            if spec["kind"] == "values":
                raise UserError("--model.class_weights is for classification, and this is regression. Leave it out.")
            weights = self.balanced() if class_weights == "balanced" else self.mean.new_tensor(class_weights)
            if weights.shape != self.mean.shape or not ((weights >= 0).all() and weights.any()):
                names = ", ".join(spec["classes"][:12])
                raise UserError(f"--model.class_weights needs a weight of 0 or more for each of {names}, or balanced.")
            self.class_weights = weights

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """The mean over the known targets."""
        raise NotImplementedError

    def constant(self) -> Tensor:
        """The best output that ignores the input: the majority class, or the mean."""
        raise NotImplementedError

    def balanced(self) -> Tensor:
        """Weights with which all classes count alike in the training data."""
        raise NotImplementedError

    def in_units(self, out: Tensor) -> Tensor:
        """From what the model returns to what the task returns."""
        return out

    def predict(self, out: Tensor) -> Tensor:
        """Probabilities, or values in the target's units."""
        return out

    def scores(self, metrics: dict[str, Metric], out: Tensor, y: Tensor, stage: str) -> dict[str, float | None]:
        scores = {"loss": float(self.loss(out, y)), **measure(metrics, self.predict(out.double()), y)}
        return {f"{stage}/{name}": value for name, value in scores.items()}

    def majority(self, metrics: dict[str, Metric], y: Tensor) -> dict[str, float | None]:
        return self.scores(metrics, self.constant().expand(len(y), -1), y, "test")


class Classes(Objective):
    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        if self.class_weights is None:
            return F.cross_entropy(out, y)
        # Dividing by the training data's mean weight, not the batch's, gives the same on any number of ranks.
        weights = self.class_weights / (self.class_weights @ self.mean)
        return F.cross_entropy(out, y, _like(weights, out), reduction="none").mean()

    def constant(self) -> Tensor:
        return self.mean.clamp(min=1e-9).log()

    def balanced(self) -> Tensor:
        return self.mean.reciprocal().nan_to_num(posinf=0)

    def predict(self, out: Tensor) -> Tensor:
        return out.softmax(-1)


class Labels(Objective):
    """Several yes/no targets, any of which may be missing."""

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        known, yes = ~y.isnan(), None if self.class_weights is None else _like(self.class_weights, out)
        each = F.binary_cross_entropy_with_logits(out, y.nan_to_num().to(out), pos_weight=yes, reduction="none")
        return each.where(known, 0).sum() / known.sum()

    def constant(self) -> Tensor:
        return self.mean.logit(1e-6)

    def balanced(self) -> Tensor:
        return ((1 - self.mean) / self.mean).nan_to_num(posinf=1)

    def predict(self, out: Tensor) -> Tensor:
        return out.sigmoid()


class Values(Objective):
    """Regression. The model learns standardised targets, and the task gives them in the target's units."""

    def __init__(self, spec: Spec, class_weights: Any = None) -> None:
        super().__init__(spec, class_weights)
        self.needs_float64 = bool((self.mean.abs() > NARROW * self.std).any())

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        known = ~y.isnan()
        error = (out - y.nan_to_num()) / _like(self.std, out)
        return error.where(known, 0).square().sum() / known.sum()

    def constant(self) -> Tensor:
        return self.mean

    def in_units(self, out: Tensor) -> Tensor:
        if out.shape[1:] != self.std.shape:  # It would broadcast.
            raise UserError(f"The model gives {list(out.shape)}. Return out_channels ({len(self.std)}) columns.")
        if self.needs_float64:
            out = out.double()
        return out * _like(self.std, out) + _like(self.mean, out)


class Links(Objective):
    """A row holds an edge, and then its negatives. The loss ranks the edge first, and keeps rows on one scale."""

    def __init__(self, spec: Spec, class_weights: Any = None) -> None:
        if class_weights is not None:
            raise UserError("--model.class_weights is for classification, and these are links. Leave it out.")
        super().__init__(spec)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        ranking = -out.log_softmax(1)[:, 0].mean()
        level = (F.softplus(-out[:, 0]).mean() + F.softplus(out[:, 1:]).mean()) / 2
        return ranking + LEVEL_WEIGHT * level

    def predict(self, out: Tensor) -> Tensor:
        return out.sigmoid()

    def majority(self, metrics: dict[str, Metric], y: Tensor) -> dict[str, float | None]:
        return self.scores(metrics, torch.zeros_like(y), y, "test")


def _like(values: Tensor, out: Tensor) -> Tensor:
    return moved(values, out.device, out.dtype)


OBJECTIVES = {"classes": Classes, "labels": Labels, "values": Values, "links": Links}
