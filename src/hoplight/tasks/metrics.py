"""Every metric, with its direction. One that is added to `METRICS` is logged, reported and can pick the epoch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchmetrics import functional as M
from torchmetrics.functional import classification as C

from hoplight.messages import UserError

Score = Callable[[Tensor, Tensor], Any]
WITHOUT_LABELS = "_without_labels"  # It ends the names of the scores that a model with label inputs gets with none.


@dataclass(frozen=True)
class Metric:
    """`compute(prediction, y)` gives a number, or None where it is undefined.

    `prediction` has a row for each item of a whole split: probabilities, or values in the target's units.
    """

    compute: Score
    higher_is_better: bool
    percent: bool = False  # Tables show it in percent.


def accuracy(probabilities: Tensor, y: Tensor) -> Tensor:
    return C.multiclass_accuracy(_likeliest(probabilities), y, probabilities.size(1), "micro", validate_args=False)


def balanced_accuracy(probabilities: Tensor, y: Tensor) -> Tensor:
    """The mean recall of the classes that occur."""
    recall = C.multiclass_recall(_likeliest(probabilities), y, probabilities.size(1), None, validate_args=False)
    return recall[y.unique()].mean()


def macro_f1(probabilities: Tensor, y: Tensor) -> Tensor:
    return C.multiclass_f1_score(_likeliest(probabilities), y, probabilities.size(1), validate_args=False)


def auroc(score: Tensor, y: Tensor) -> Tensor | None:
    return C.binary_auroc(score, y.long(), validate_args=False) if _varies(y) else None


def average_precision(score: Tensor, y: Tensor) -> Tensor | None:
    return C.binary_average_precision(score, y.long(), validate_args=False) if _varies(y) else None


def r2(value: Tensor, y: Tensor) -> Tensor | None:
    centre = y.mean()  # torchmetrics takes small sums for zero, and loses large ones to rounding.
    return M.r2_score((value - centre) / y.std(), (y - centre) / y.std()) if _varies(y) else None


def ranks(scores: Tensor) -> Tensor:
    """Of each row's first score among the rest, from 1. A tie counts half, which torchmetrics does not offer."""
    own, others = scores[:, :1], scores[:, 1:]
    return 1 + (others > own).sum(1) + (others == own).sum(1).double() / 2


def mean_reciprocal_rank(scores: Tensor, y: Tensor) -> Tensor:
    return ranks(scores).reciprocal().mean()


def hits(scores: Tensor, y: Tensor, at: int) -> Tensor:
    return (ranks(scores) <= at).double().mean()


def over_classes(score: Score) -> Score:
    """Of the second of two classes, or the mean of each class against the rest."""

    def compute(probabilities: Tensor, y: Tensor) -> Any:
        classes = [1] if probabilities.size(1) == 2 else y.unique().tolist()
        return _mean([score(probabilities[:, index], y == index) for index in classes])

    return compute


def over_targets(score: Score) -> Score:
    """The mean over the targets on which it is defined, as OGB scores several."""
    return lambda prediction, y: _mean([*map(where_known(score), prediction.T, y.T)])


def where_known(score: Score) -> Score:
    """Over all known values at once."""
    return lambda prediction, y: score(prediction[~y.isnan()], y[~y.isnan()].to(prediction))


def _likeliest(probabilities: Tensor) -> Tensor:
    return probabilities.max(1).indices


def _varies(y: Tensor) -> bool:
    return bool(len(y) and (y != y[0]).any())


def _mean(scores: list[Tensor | None]) -> Tensor | None:
    defined = [score for score in scores if score is not None]
    return torch.stack(defined).mean() if defined else None


share = partial(Metric, higher_is_better=True, percent=True)

# By kind of target. The first of each kind is the default.
METRICS: dict[str, dict[str, Metric]] = {
    "classes": {
        "acc": share(accuracy),
        "balanced_acc": share(balanced_accuracy),
        "macro_f1": share(macro_f1),
        "auroc": share(over_classes(auroc)),
        "ap": share(over_classes(average_precision)),
    },
    "labels": {
        "auroc": share(over_targets(auroc)),
        "ap": share(over_targets(average_precision)),
        "acc": share(where_known(C.binary_accuracy)),
    },
    "values": {
        "rmse": Metric(where_known(partial(M.mean_squared_error, squared=False)), higher_is_better=False),
        "mae": Metric(where_known(M.mean_absolute_error), higher_is_better=False),
        "r2": Metric(over_targets(r2), higher_is_better=True),
    },
    "links": {
        "mrr": share(mean_reciprocal_rank),
        **{f"hits@{at}": share(partial(hits, at=at)) for at in (1, 3, 10, 20, 50, 100)},
        "auroc": share(where_known(auroc)),
        "ap": share(where_known(average_precision)),
    },
}


def measure(metrics: dict[str, Metric], prediction: Tensor, y: Tensor) -> dict[str, float | None]:
    values = {name: metric.compute(prediction, y) for name, metric in metrics.items()}
    return {name: None if value is None else float(value) for name, value in values.items()}


def best_mode(logged_name: str, metrics: dict[str, Metric]) -> str | None:
    """ "min" or "max" for a name such as val/acc, or None if nothing says which."""
    name = logged_name.rpartition("/")[2]
    if name in metrics:
        return "max" if metrics[name].higher_is_better else "min"
    return "min" if name.endswith("loss") else None


@dataclass(frozen=True)
class Criterion:
    """What picks the best epoch, and the best trial of a search."""

    name: str  # without "val/"
    mode: str
    headline: str  # the metric that is reported first

    @classmethod
    def choose(cls, asked: str | None, mode: str | None, metrics: dict[str, Metric], usual: str | None) -> "Criterion":
        usual = usual or next(iter(metrics))
        name = (asked or usual).removeprefix("val/")
        if name.startswith("test"):
            raise UserError(f"--model.metric is {name}, but test data must choose nothing. Give a validation score.")
        known = best_mode(name, metrics)
        if mode and known and mode != known and name.rpartition("/")[2] in ("loss", *metrics):
            raise UserError(f"--model.metric_mode is {mode}, but the best {name} is its {known}. Leave the option out.")
        if not (mode := mode or known):
            raise UserError(
                f"--model.metric is {name}, which does not suit these targets. Give one of loss, {', '.join(metrics)}; "
                "or, for a value of self.log, add --model.metric_mode min or max."
            )
        return cls(name, mode, name if name in metrics else usual)

    def key(self, scores: dict[str, Any]) -> str:
        """The name under which it is among the scores."""
        return self.name if self.name in scores or "/" in self.name else f"val/{self.name}"

    def merit(self, scores: dict[str, Any]) -> list[float]:
        """Higher is better. The validation loss only breaks ties, and an undefined score ties with any other."""
        key = self.key(scores)
        value = scores[key] or 0.0
        if key + WITHOUT_LABELS in scores:
            value = (value + (scores[key + WITHOUT_LABELS] or 0.0)) / 2
        value = value if self.mode == "max" else -value
        return [-torch.inf if value != value else value, -scores.get("val/loss", 0.0)]
