"""The row that ignores edges: a linear model of a node's features, or of their sums over a graph."""

import time
from typing import Any

import torch
from torch import Tensor

from hoplight.data import GraphDataModule
from hoplight.models.pooling import pool
from hoplight.tasks import Metric
from hoplight.tasks.objectives import OBJECTIVES
from hoplight.tasks.scores import FORMAT

PENALTIES = (10.0, 1.0, 0.1)  # L2; the validation loss picks one.


def fit(data: GraphDataModule, metrics: dict[str, Metric]) -> dict[str, Any]:
    """The parts of result.json that the table needs."""
    started, dataset, split = time.perf_counter(), data.dataset, data.split
    x, y, train = dataset.nodes.encode(data.spec["nodes"]), dataset.y, split["train"]
    if dataset.graph_ptr is not None:
        x = pool(x, torch.repeat_interleave(dataset.graph_ptr.diff()), len(y), "sum")
    if dataset.graphs:
        x = torch.cat([x, dataset.graphs.encode(data.spec["graphs"])], dim=1)
    x = x - x[train].mean(0)
    x = x / x[train].square().mean().sqrt().clamp(min=1e-12)
    objective, x_train, y_train = OBJECTIVES[dataset.kind](data.spec), x[train], y[train]
    targets_an_item = float(dataset.known()[train].sum()) / len(train)
    weight = torch.zeros(x.size(1), len(dataset.classes), requires_grad=True)
    bias = torch.zeros(len(dataset.classes), requires_grad=True)

    def predict(x: Tensor) -> Tensor:
        return objective.in_units(torch.addmm(bias, x, weight))

    def solve(penalty: float) -> Tensor:
        def loss() -> Tensor:
            weight.grad = bias.grad = None
            fit = objective.loss(predict(x_train), y_train) * targets_an_item
            total = fit + penalty / 2 * weight.square().sum() / len(train)
            total.backward()
            return total

        torch.optim.LBFGS([weight, bias], max_iter=100, tolerance_grad=1e-3, line_search_fn="strong_wolfe").step(loss)
        return predict(x).detach()

    out = min(map(solve, PENALTIES), key=lambda out: float(objective.loss(out[split["val"]], y[split["val"]])))
    scores: dict[str, Any] = {}
    for stage in "val", "test":
        scores |= objective.scores(metrics, out[split[stage]], y[split[stage]], stage)
    return {
        "format": FORMAT,
        "metrics": scores,
        "majority": objective.majority(metrics, y[split["test"]]),
        "parameters": weight.numel() + bias.numel(),
        "seconds": time.perf_counter() - started,
    }
