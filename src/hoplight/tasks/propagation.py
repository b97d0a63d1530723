"""Steps after a node model that spread the training labels over the graph. PyG does the arithmetic."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.models import CorrectAndSmooth, LabelPropagation
from torch_geometric.utils import remove_self_loops, to_torch_csr_tensor

from hoplight.data import GraphDataModule
from hoplight.data.spec import Spec
from hoplight.messages import UserError

DEFAULTS: dict[str, tuple[Any, dict[str, Any]]] = {
    "labels": (LabelPropagation, {"num_layers": 50, "alpha": 0.9}),
    "correct_and_smooth": (
        CorrectAndSmooth,
        {"num_correction_layers": 50, "correction_alpha": 0.8, "num_smoothing_layers": 50, "smoothing_alpha": 0.8},
    ),
}


class Propagation:
    def __init__(self, method: str, arguments: dict[str, Any] | None, spec: Spec) -> None:
        if (spec["level"], spec["kind"]) != ("node", "classes"):
            raise UserError("--model.propagation is for classifying nodes. Leave it out.")
        step, defaults = DEFAULTS[method]
        try:
            self.step = step(**defaults | (arguments or {}))
        except TypeError as error:
            raise UserError(f"--model.propagation_args: {error}. It takes {', '.join(defaults)}.") from None
        self.uses_model = method != "labels"

    @torch.no_grad()
    def __call__(self, data: GraphDataModule, logits: Tensor) -> Tensor:
        """New logits for every node. Only the training labels are read."""
        train, edges = data.split["train"], data.dataset.graph().edges
        known = torch.nn.functional.one_hot(data.dataset.y[train], logits.size(1)).float()
        with warnings.catch_warnings(action="ignore"):  # torch calls CSR a beta.
            index, weight = remove_self_loops(edges["edge_index"], edges.get("edge_weight"))
            matrix = to_torch_csr_tensor(index.flip(0), weight, len(logits))
            if self.uses_model:
                corrected = self.step.correct(logits.float().softmax(1), known, train, matrix)
                scores = self.step.smooth(corrected, known, train, matrix)
            else:
                scores = self.step(torch.zeros(logits.shape).index_copy_(0, train, known), matrix)
        return scores.clamp(min=1e-30).log()
