"""A whole run against a twin in plain PyG, over several optimiser steps and with every option on."""

import pytest
import pytorch_lightning as pl
import samples
import torch
import torch.nn.functional as F
from samples import last, train
from torch import nn
from torch_geometric import nn as pyg

from hoplight.engine.ops import backend, memory
from hoplight.engine.ops.dropout import dropout


class Twin(nn.Module):
    """It borrows only our dropout mask, which test_ops.py tests apart, so that both draw the same."""

    def __init__(self, inputs, classes, norm, activation, residual, pooling):
        super().__init__()
        self.activation, self.residual, self.pooling = getattr(F, activation), residual, pooling
        self.stem, self.blocks = nn.Linear(inputs, 8), nn.ModuleList()
        for a, b in (8, 8), (8, 6), (6, 6):
            parts = {"layer": pyg.GCNConv(a, b), "norm": {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}[norm](b)}
            self.blocks.append(nn.ModuleDict(parts | ({"skip": nn.Linear(a, b)} if residual == "true" else {})))
        self.head = nn.ModuleDict({"0": nn.Linear(6, 5), "3": nn.Linear(5, classes)})

    def forward(self, data):
        x = self.stem(dropout(data.x, 0.2 * self.training))
        for block in self.blocks:
            out = block["layer"](x, data.edge_index, data.edge_weight)
            if self.residual == "true":
                out = out + block["skip"](x)
            elif out.shape == x.shape:
                out = out + x
            x = self.activation(block["norm"](out))
            if not (self.pooling and block is self.blocks[-1]):
                x = dropout(x, 0.3 * self.training)
        x = getattr(pyg, f"global_{self.pooling}_pool")(x, data.batch) if self.pooling else x
        out = self.head["3"](F.dropout(self.activation(self.head["0"](x)), 0.3, self.training))
        return out if self.pooling else out[data.train_mask if self.training else data.val_mask]


class Recorder(pl.Callback):
    def on_train_start(self, trainer, task):
        for block in task.network.blocks:  # Before a batch norm a bias of 0 has no gradient, and Adam amplifies noise.
            block.layer.bias.data.uniform_(1, 2)
        self.start = {name: value.clone() for name, value in task.network.state_dict().items()}
        self.epochs, self.validation = [], list(trainer.datamodule.val_dataloader())

    def on_train_epoch_start(self, trainer, task):
        self.epochs.append([])

    def on_train_batch_start(self, trainer, task, batch, batch_idx):
        self.epochs[-1].append((batch.fresh(), torch.get_rng_state()))


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    ("norm", "activation", "residual", "pooling"),
    [
        ("batch", "relu", "true", None),
        ("layer", "relu", "identity", None),
        ("batch", "gelu", "identity", "mean"),
        ("batch", "relu", "true", "add"),
        ("layer", "tanh", "true", "max"),
    ],
)
def test_a_run_is_its_twin(norm, activation, residual, pooling, large, monkeypatch):
    if large:
        monkeypatch.setattr(backend, "LARGE", 0)
        monkeypatch.setattr(memory, "SMALLEST", 1)
    samples.npz(edge_weight=torch.rand(samples.communities().num_edges) + 0.1)
    weights = [1.0, 3.0] if pooling else [1.0, 3.0, 2.0]
    options = {"norm": norm, "activation": activation, "residual": residual, "class_weights": weights}
    options |= {"hidden_channels": [8, 6, 6], "head": [5], "input_linear": True, "dropout": 0.3, "input_dropout": 0.2}
    options |= {"lr": 0.02, "weight_decay": 0.05, "pooling": {"add": "sum", None: "mean"}.get(pooling, pooling)}
    flags = ["--data.batch_size=64"] if pooling else ["--data=npz", "--data.path=graph.npz", "--model=gcn"]
    flags += ["--lr_scheduler=ExponentialLR", "--lr_scheduler.gamma=0.7", "--trainer.precision=64"]
    train(
        *flags,
        "--trainer.max_epochs=4",
        "--trainer.logger=false",
        model=options,
        out="run",
        callbacks=[seen := Recorder()],
    )

    first = seen.epochs[0][0][0]
    twin = Twin(first.x.size(1), len(weights), norm, activation, residual, pooling).double()
    twin.load_state_dict(seen.start)
    optimizer = torch.optim.Adam(twin.parameters(), 0.02, weight_decay=0.05)
    weights = torch.tensor(weights).double()
    weights /= weights[torch.cat([batch.y for batch, _ in seen.epochs[0]])].mean()
    for steps, row in zip(seen.epochs, last("run")["history"], strict=True):
        losses = []
        for batch, state in steps:
            torch.set_rng_state(state)
            optimizer.zero_grad()
            losses.append(F.cross_entropy(twin.train()(batch), batch.y, weights, reduction="none"))
            losses[-1].mean().backward()
            optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.7
        (batch,) = seen.validation
        out = twin.eval()(batch)
        assert row["train/loss"] == pytest.approx(torch.cat(losses).mean().item(), rel=1e-7)
        assert row["val/loss"] == pytest.approx(F.cross_entropy(out, batch.y, weights, reduction="none").mean().item())
        assert row["val/acc"] == pytest.approx((out.argmax(1) == batch.y).double().mean().item())
    ours = {name.removeprefix("network."): value for name, value in last("run")["state_dict"].items()}
    torch.testing.assert_close(ours, dict(twin.state_dict()), rtol=1e-6, atol=1e-7)
