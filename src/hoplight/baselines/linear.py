"""The baseline that ignores edges: a linear model of a node's features, or of their sums over a graph."""

from collections.abc import Iterator

import torch
from torch import Tensor

from hoplight.data import GraphDataModule
from hoplight.models.pooling import pool
from hoplight.tasks.objectives import OBJECTIVES

PENALTIES = (10.0, 1.0, 0.1)  # L2


def linear_models(data: GraphDataModule) -> Iterator[tuple[Tensor, int]]:
    dataset, train = data.dataset, data.split["train"]
    x = dataset.nodes.encode(data.spec["nodes"])
    if dataset.graph_ptr is not None:
        x = pool(x, torch.repeat_interleave(dataset.graph_ptr.diff()), len(dataset.y), "sum")
    if dataset.graphs:
        x = torch.cat([x, dataset.graphs.encode(data.spec["graphs"])], dim=1)
    x = x - x[train].mean(0)
    x = x / x[train].square().mean().sqrt().clamp(min=1e-12)
    objective, x_train, y_train = OBJECTIVES[dataset.kind](data.spec), x[train], dataset.y[train]
    targets_an_item = float(dataset.known()[train].sum()) / len(train)
    weight = torch.zeros(x.size(1), len(dataset.classes), requires_grad=True)
    bias = torch.zeros(len(dataset.classes), requires_grad=True)

    def predict(x: Tensor) -> Tensor:
        return objective.in_units(torch.addmm(bias, x, weight))

    for penalty in PENALTIES:  # Each starts from the weights of the one before.

        def loss(penalty: float = penalty) -> Tensor:
            weight.grad = bias.grad = None
            fit = objective.loss(predict(x_train), y_train) * targets_an_item
            total = fit + penalty / 2 * weight.square().sum() / len(train)
            total.backward()
            return total

        torch.optim.LBFGS([weight, bias], max_iter=100, tolerance_grad=1e-3, line_search_fn="strong_wolfe").step(loss)
        yield predict(x).detach(), weight.numel() + bias.numel()
