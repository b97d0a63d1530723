"""GRAND (Feng et al., 2020): a model with random propagation, and a task that makes its samples agree."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hoplight import UserError
from hoplight.models import Dropout, attribute, linear
from hoplight.tasks import Task


class Grand(nn.Module):
    """An MLP of the mean of Â^k X over k = 0 to `order`, where X has lost whole nodes at random.

    Args:
        hidden_channels: The MLP's width.
        order: The most hops.
        node_dropout: The share of nodes whose features are dropped before propagation.
        feature_dropout: On single features, before propagation.
        input_dropout: On the propagated features. With 0, a step is many times as fast.
        dropout: On the MLP's hidden layer.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int = 32,
        order: int = 8,
        node_dropout: float = 0.5,
        feature_dropout: float = 0.0,
        input_dropout: float = 0.5,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.order = order
        self.node_dropout = nn.Dropout(node_dropout)
        self.feature_dropout = Dropout(feature_dropout)
        self.input_dropout = Dropout(input_dropout)
        self.hidden = nn.Linear(in_channels, hidden_channels)
        self.head = nn.Sequential(nn.ReLU(), Dropout(dropout), nn.Linear(hidden_channels, out_channels))

    def forward(self, data: Any) -> Tensor:
        x, graph = attribute(data, "x"), data.graph
        node_mask = self.node_dropout(x.new_ones(len(x), 1))
        if self.training and self.input_dropout.p > 0:
            x = self.propagate(self.feature_dropout(x) * node_mask, graph)
            return self.head(self.hidden(self.input_dropout(x)))
        # With no dropout between them the two steps commute, and narrow rows are far quicker to propagate.
        x = linear(self.feature_dropout(graph.sparse_if_possible(x)), self.hidden.weight)
        return self.head(self.propagate(x * node_mask, graph) + self.hidden.bias)

    def propagate(self, x: Tensor, graph: Any) -> Tensor:
        total = x
        for _ in range(self.order):
            x = graph.aggregate(x, "gcn")
            total = total + x
        return total / (self.order + 1)


class GrandTask(Task):
    """Adds a loss that needs no labels: on every node, several random outputs should agree.

    Args:
        samples: Random outputs a step.
        temperature: Below 1, it sharpens the mean that they should agree with.
        consistency: The weight of that loss.
        warmup: Epochs over which that weight rises from 0. Too early, it can make every node agree on one class.
    """

    def __init__(
        self,
        *args: Any,
        samples: int = 4,
        temperature: float = 0.5,
        consistency: float = 1.0,
        warmup: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if (self.spec["level"], self.spec["kind"]) != ("node", "classes"):
            raise UserError("GRAND classifies the nodes of one graph. Choose another --model for this data.")
        self.samples, self.temperature, self.consistency, self.warmup = samples, temperature, consistency, warmup

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        logits = [self.network(batch) for _ in range(self.samples)]  # These have a row for every node.
        supervised = torch.stack([self.loss(out[batch.output_rows], batch) for out in logits]).mean()
        self.record(logits[0][batch.output_rows])

        probabilities = torch.stack(logits).softmax(-1)  # [samples, nodes, classes]
        sharpened = F.normalize(probabilities.mean(0).detach() ** (1 / self.temperature), p=1, dim=-1)
        disagreement = (probabilities - sharpened).square().sum(-1).mean()
        self.log("train/disagreement", disagreement)
        rise = min(1, (self.current_epoch + 1) / (self.warmup + 1))
        return supervised + rise * self.consistency * disagreement
