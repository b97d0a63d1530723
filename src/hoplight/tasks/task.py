"""The LightningModule. To change the method, subclass it and override `loss`, `training_step` or any hook."""

from typing import Any, ClassVar, Literal

from pytorch_lightning import Callback, LightningModule
from torch import Tensor, nn

from hoplight.data import GraphDataModule
from hoplight.data.spec import Spec, graph_width, input_widths
from hoplight.engine.ops.backend import at_least_float32
from hoplight.messages import UserError
from hoplight.models.whole import build_model, call_model
from hoplight.names import name_of, resolve_class
from hoplight.tasks import optimizers
from hoplight.tasks.across_ranks import AcrossRanks
from hoplight.tasks.inputs import as_graph_data, as_step
from hoplight.tasks.logged import log_by_epoch
from hoplight.tasks.metrics import METRICS, Criterion, Metric
from hoplight.tasks.objectives import OBJECTIVES
from hoplight.tasks.propagation import Propagation
from hoplight.tasks.scores import Scores


class Task(LightningModule):
    """A model with its loss, its metrics and its optimiser.

    Args:
        spec: What the data module found: widths, classes, vocabularies and scalers.
        model: The model's class, or its import path.
        model_args: The model's own arguments. Further keywords are added to them.
        metric: What picks the best epoch: loss, a metric, or a name given to self.log. By default the usual metric.
        metric_mode: Whether the best value of a name given to self.log is its min or its max.
        keep_epoch: Keep and test the best epoch, or the last one.
        class_weights: In the loss: balanced, or a weight for each class. For yes/no targets, the weights of yes.
        propagation: After training a node classifier, spread the training labels: alone, or to correct the model.
        propagation_args: Arguments of PyG's LabelPropagation or CorrectAndSmooth.
        lr: Adam's learning rate.
        weight_decay: Adam's L2 penalty.
        schedule: With cosine, the learning rate rises for a tenth of the run, and falls to 0 by its end.
        optimizer: The class_path and init_args of another optimiser.
        lr_scheduler: The class_path and init_args of a scheduler.
        lr_interval: How often the scheduler steps.
    """

    extra_metrics: ClassVar[dict[str, Metric]] = {}

    def __init__(
        self,
        spec: Spec,
        model: Any = "hoplight.models.Stack",
        model_args: dict[str, Any] | None = None,
        metric: str | None = None,
        metric_mode: Literal["min", "max"] | None = None,
        keep_epoch: Literal["best", "last"] = "best",
        class_weights: Literal["balanced"] | list[float] | None = None,
        propagation: Literal["labels", "correct_and_smooth"] | None = None,
        propagation_args: dict[str, Any] | None = None,
        lr: float | None = 0.01,
        weight_decay: float | None = 0.0,
        optimizer: dict[str, Any] | None = None,
        lr_scheduler: dict[str, Any] | None = None,
        lr_interval: Literal["epoch", "step"] = "epoch",
        schedule: Literal["cosine"] | None = None,
        **more_model_args: Any,
    ) -> None:
        super().__init__()
        model = name_of(model)  # A checkpoint holds plain values only.
        self.save_hyperparameters(logger=False)
        self.spec = spec
        self.objective = OBJECTIVES[spec["kind"]](spec, class_weights)
        self.metrics = METRICS[spec["kind"]] | self.extra_metrics
        self.criterion = Criterion.choose(metric, metric_mode, self.metrics, spec["metric"])
        self.propagation = Propagation(propagation, propagation_args, spec) if propagation else None

        arguments = (model_args or {}) | more_model_args
        self.network = build_model(resolve_class(model, nn.Module, "model"), arguments, **self.model_sizes())
        self.pooling = arguments.get("pooling", "mean")
        self.recorded: list[Tensor] = []
        self.logged: dict[str, str] = {}  # The stage in which each name was given to `log`.

    @classmethod
    def data_for(cls, source: GraphDataModule, options: Any) -> GraphDataModule:
        """The data module to train on, given the one that --data names and the --task.* options."""
        if source.links:
            raise UserError("--data.links is a split of edges. Give --task link too.")
        return source

    def model_sizes(self) -> dict[str, Any]:
        """What the model is built for."""
        inputs, edge_dim = input_widths(self.spec)
        sizes = {"inputs": inputs, "outputs": len(self.spec["classes"]), "edge_dim": edge_dim}
        return sizes | {"graph_dim": graph_width(self.spec), "level": self.spec["level"]}

    def forward(self, batch: Any, *args: Any, embeddings: bool = False, **kwargs: Any) -> Tensor:
        """Logits, or values in the target's units, for each item to predict.

        It takes a PyG `Data` or `Batch`, or `x, edge_index, batch` with any other attributes as keywords.
        """
        batch = as_graph_data(self.spec["level"], batch, *args, **kwargs)
        out = call_model(self.network, batch, self.pooling, embeddings)
        if batch.output_rows is not None:
            out = out.index_select(0, batch.output_rows)
        return out if embeddings else self.objective.in_units(at_least_float32(out))

    def loss(self, out: Tensor, batch: Any) -> Tensor:
        """A mean over the batch. `out` and `batch.y` have a row for each item to predict."""
        return self.objective.loss(out, batch.y)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self.shared_step(batch)

    def validation_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self.shared_step(batch)

    def test_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self.shared_step(batch)

    def shared_step(self, batch: Any) -> Tensor:
        out = self(batch)
        self.record(out)
        return self.loss(out, batch)

    def predict_step(self, batch: Any, batch_idx: int) -> tuple[Tensor, Tensor]:
        return batch.item_ids, self.objective.predict(self(batch))

    def record(self, out: Tensor) -> None:
        """Count this step's output in the epoch's metrics."""
        self.recorded.append(out.detach())

    def configure_optimizers(self) -> Any:
        options = self.hparams
        if options["optimizer"]:
            optimizer = optimizers.build_optimizer(options["optimizer"], self.parameters())
        else:
            optimizer = optimizers.build_adam(
                self.parameters(), options["lr"], options["weight_decay"] or 0, self.trainer
            )
        if options["lr_scheduler"]:
            scheduler = optimizers.build_scheduler(options["lr_scheduler"], options["lr_interval"], optimizer, self)
            return {"optimizer": optimizer, "lr_scheduler": scheduler}
        if options["schedule"] and self.automatic_optimization and optimizers.has_an_end(self.trainer):
            epochs = optimizers.planned_steps(self.trainer, "epoch")
            return {"optimizer": optimizer, "lr_scheduler": optimizers.WarmCosine(optimizer, epochs)}
        return optimizer

    def configure_callbacks(self) -> list[Callback]:
        """What a plain Trainer lacks. `hoplight train` brings its own, so a subclass may replace this hook."""
        present = {type(callback) for callback in self.trainer.callbacks}  # type: ignore[attr-defined]
        wanted = [Scores, AcrossRanks] if self.trainer.world_size > 1 else [Scores]
        return [callback() for callback in wanted if callback not in present]

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Gives a batch from a PyG loader the form that ours have."""
        return as_step(batch, self)

    def log(self, name: str, value: Any, *args: Any, **options: Any) -> None:  # type: ignore[override]
        """Lightning's, but by default a value is averaged over the epoch's targets on all ranks, as ours are."""
        log_by_epoch(self, name, value, *args, **options)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":  # Lightning sets this around every hook, and torch's checks on it take 5%.
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)
