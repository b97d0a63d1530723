"""The LightningModule: one network, for nodes or graphs, in every training mode."""

from typing import Any, Literal

import torch
from pytorch_lightning.cli import instantiate_class
from torch import Tensor

from hoplight.data.columns import width
from hoplight.data.loaders import Batch
from hoplight.data.module import GraphDataModule
from hoplight.data.sampling import Layerwise
from hoplight.data.spec import Spec
from hoplight.engine import ranks
from hoplight.engine.ops.backend import at_least_float32
from hoplight.messages import UserError
from hoplight.models.build import import_layer
from hoplight.models.network import Network, NormName, Pooling
from hoplight.tasks.checks import check_mode, check_options, hidden_widths
from hoplight.tasks.objectives import OBJECTIVES
from hoplight.tasks.propagation import build_step
from hoplight.tasks.scored import Scored


class Task(Scored):
    """The network, its loss, its metrics and its optimiser.

    Args:
        spec: What the data module found: widths, classes, vocabularies and scalers.
        layer: The layer's import path. `--model` sets it.
        hidden_channels: One width, or a list with one for each hidden layer.
        num_layers: Message-passing layers; by default as many as the list calls for, else 3.
        norm: What follows each hidden layer.
        dropout: After each hidden layer, and in the head.
        input_dropout: On the input features.
        input_linear: Begin with a Linear to the first width.
        residual: Add a Linear of each layer's input to its output.
        pooling: How a graph's nodes become one vector. Unused on node-level data.
        head: Hidden widths of a final MLP; [] is one Linear. With null, a node-level network ends in a layer.
        heads: Attention heads, which share a layer's width. A layer that gives logits has one.
        edge_features: Give the data's edge features to layers that take them.
        layer_args: Further arguments of the layer's class.
        metric: The validation score that picks the best epoch; by default the data's usual one.
        propagation: After training a node classifier, spread the training labels: alone, or to correct the model.
        propagation_args: Arguments of PyG's LabelPropagation or CorrectAndSmooth.
        lr: Adam's learning rate.
        weight_decay: Adam's L2 penalty.
    """

    def __init__(
        self,
        spec: Spec,
        layer: str = "hoplight.models.GCNLayer",
        hidden_channels: int | list[int] = 64,
        num_layers: int | None = None,
        norm: NormName | None = None,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        input_linear: bool = False,
        residual: bool = False,
        pooling: Pooling = "mean",
        head: list[int] | None = None,
        heads: int = 4,
        edge_features: bool = False,
        layer_args: dict[str, Any] | None = None,
        metric: str | None = None,
        propagation: Literal["labels", "correct_and_smooth"] | None = None,
        propagation_args: dict[str, Any] | None = None,
        lr: float | None = 0.01,
        weight_decay: float | None = 0.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.spec, self.objective = spec, OBJECTIVES[spec["kind"]](spec)
        usual = spec["metric"] or next(iter(self.objective.metrics))
        self.metric = metric or usual  # picks the best epoch
        self.headline = usual if self.metric == "loss" else self.metric  # is reported first
        check_options(self.hparams, self.metric, ["loss", *self.objective.metrics])
        if propagation:
            build_step(self.hparams)  # a bad option should show before training
        graphs = spec["level"] == "graph"
        self.network = Network(
            import_layer(layer),
            width(spec["nodes"]),
            hidden_widths(hidden_channels, num_layers, headless=not graphs and head is None),
            len(spec["classes"]),
            norm=norm,
            dropout=dropout,
            input_dropout=input_dropout,
            input_linear=input_linear,
            residual=residual,
            pooling=pooling if graphs else None,
            head=head,
            heads=heads,
            edge_dim=width(spec["edges"]) if edge_features else 0,
            layer_args=layer_args,
        )
        self.optimizer_config: dict[str, Any] | None = None  # --optimizer and --lr_scheduler
        self.scheduler_config: dict[str, Any] | None = None

    def forward(self, x: Any, *args: Any, embeddings: bool = False, **kwargs: Any) -> Tensor:
        """Logits or embeddings, for a `Batch` of ours or for PyG's `x, edge_index, batch`."""
        if not isinstance(batch := x, Batch):
            return self.network(x, *args, embeddings=embeddings, **kwargs)
        if isinstance(batch.graph, Layerwise):
            x = batch.graph.run(self.network.hop, batch.x, self.network.depth(embeddings))
            return self.network.readout(x, None, None, embeddings)
        out = self.network(batch.x, batch.graph, batch.batch, len(batch.items), embeddings)
        return out if batch.rows is None else out.index_select(0, batch.rows)

    @torch.no_grad()
    def outputs(self, data: GraphDataModule, items: Tensor, embeddings: bool = False) -> tuple[Tensor, Tensor]:
        """The items in ascending order and their logits or embeddings, gathered from every rank onto the CPU."""
        training = self.training
        self.eval()
        steps = [(batch.items, self(batch, embeddings=embeddings)) for batch in data.loader(items, model=self)]
        self.train(training)
        items, rows = (ranks.gather(torch.cat(column)).cpu() for column in zip(*steps, strict=True))
        items, order = items.sort()
        return items, rows[order]

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        # DDP averages the ranks' gradients, so this is the mean over the global batch.
        return self._step("train", batch) * (self.trainer.world_size / batch.total)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._step("val", batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._step("test", batch)

    def predict_step(self, batch: Batch, batch_idx: int) -> tuple[Tensor, Tensor]:
        return batch.items, self.objective.predict(at_least_float32(self(batch)))

    def _step(self, stage: str, batch: Batch) -> Tensor:
        out = at_least_float32(self(batch))
        loss = self.objective.loss(out, batch.y)
        self.record(stage, loss, out, batch.y, batch.total)
        return loss

    def configure_optimizers(self) -> Any:
        if self.optimizer_config:
            optimizer = _build("--optimizer", self.optimizer_config, self.parameters())
        else:
            lr, decay = self.hparams["lr"], self.hparams["weight_decay"]
            optimizer = torch.optim.Adam(
                self.parameters(), lr, weight_decay=decay or 0, fused=not self.trainer.gradient_clip_val
            )
        if not self.scheduler_config:
            return optimizer
        scheduler = _build("--lr_scheduler", self.scheduler_config, optimizer)
        monitor = getattr(scheduler, "monitor", None)
        known = [f"{stage}/{name}" for stage in ("val", "train") for name in ("loss", self.headline)]
        if monitor and monitor not in known:
            raise UserError(f"--lr_scheduler.monitor is {monitor}. Give one of {', '.join(known)}.")
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": monitor, "strict": False}}

    def setup(self, stage: str) -> None:
        if isinstance(data := getattr(self.trainer, "datamodule", None), GraphDataModule):
            check_mode(self.network, data, self.trainer.world_size)


def _build(option: str, config: dict[str, Any], first: Any) -> Any:
    try:
        return instantiate_class(first, config)
    except (TypeError, ValueError, KeyError) as error:
        raise UserError(
            f"{option} {config['class_path']}: {error}. Set its arguments as {option}.NAME VALUE."
        ) from None
