"""Targets as numbers that can be averaged, and such averages as a task's outputs."""

import torch.nn.functional as F
from torch import Tensor

from hoplight.data.spec import Spec


def as_numbers(y: Tensor, spec: Spec) -> Tensor:
    """[items, outputs]: classes are one-hot, and a gap is NaN."""
    return F.one_hot(y, len(spec["classes"])).double() if spec["kind"] == "classes" else y.double()


def as_outputs(averages: Tensor, spec: Spec) -> Tensor:
    """Logits, or values in the target's units."""
    if spec["kind"] == "classes":
        return averages.clamp(min=1e-9).log()
    return averages.logit(1e-9) if spec["kind"] == "labels" else averages
