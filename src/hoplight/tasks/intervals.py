"""How far a score could move on another test set of the same size."""

import torch
from torch import Tensor

from hoplight.tasks.metrics import Metric, accuracy

Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations.
RESAMPLES = 200


def interval(metric: Metric, prediction: Tensor, y: Tensor) -> list[float] | None:
    """The 95% interval: Wilson's for accuracy, and otherwise the bootstrap's. None if the items cannot tell."""
    prediction, y = prediction.cpu(), y.cpu()
    if metric.compute is accuracy:
        return wilson(float(accuracy(prediction, y)), len(y))
    generator = torch.Generator().manual_seed(0)
    draws = (torch.randint(len(y), (len(y),), generator=generator) for _ in range(RESAMPLES))
    scores = [metric.compute(prediction[rows], y[rows]) for rows in draws]
    defined = [float(score) for score in scores if score is not None]
    if len(set(defined)) < 2:
        return None
    return torch.tensor(defined, dtype=torch.float64).nanquantile(torch.tensor([0.025, 0.975]).double()).tolist()


def wilson(share: float, count: int) -> list[float]:
    """Unlike the bootstrap's, it stays wide when every item is right."""
    extra = Z**2 / count
    centre = (share + extra / 2) / (1 + extra)
    half = Z * ((share * (1 - share) + extra / 4) / count) ** 0.5 / (1 + extra)
    return [max(0.0, centre - half), min(1.0, centre + half)]
