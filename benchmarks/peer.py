"""The peer: the same networks in plain PyG or DGL, each form as fast as we know how to make it. Prints JSON."""

import argparse
import copy
import json
import time
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from peer_data import MANY_GRAPHS, ONE_GRAPH, random_split
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.loader import DataLoader
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, remove_self_loops, to_torch_csr_tensor


class Shape(NamedTuple):
    widths: list[int]
    norm: type
    dropout: float
    lr: float
    input_dropout: float = 0.0
    weight_decay: float = 0.0
    head: list[int] | None = None
    pooling: str | None = None
    residual: bool = False


# As in configs/.
SHAPES = {
    "ogb": Shape([256, 256], nn.BatchNorm1d, 0.5, 0.01),
    "planetoid": Shape([16], nn.Identity, 0.5, 0.01, input_dropout=0.5, weight_decay=5e-4),
    "photo": Shape([64, 64], nn.BatchNorm1d, 0.2, 0.01),
    "photo-deep": Shape([64] * 6, nn.LayerNorm, 0.2, 0.001, weight_decay=5e-5, head=[], residual=True),
    "MUTAG": Shape([32, 48, 64], nn.Identity, 0.1, 0.005, head=[32], pooling="mean"),
    "tu": Shape([64, 64, 64], nn.BatchNorm1d, 0.1, 0.003, head=[32], pooling="mean"),
    "molecules": Shape([64, 64, 64], nn.BatchNorm1d, 0.2, 0.003, head=[], pooling="add"),
}


def make_conv(args, inputs, width, heads, unit_rows, edge_dim):
    model, prepared = args.model, not args.form.startswith("tutorial")
    if args.form.startswith("dgl"):
        from peer_dgl import Conv

        return Conv(model, inputs, width, heads, unit_rows)
    if model == "gcn":
        return pyg.GCNConv(inputs, width, normalize=not prepared)
    if model == "sage":
        return pyg.SAGEConv(inputs, width, normalize=unit_rows)
    if model == "graphconv":
        return pyg.GraphConv(inputs, width)
    if model == "gine":
        return pyg.GINEConv(
            nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width)), edge_dim=edge_dim
        )
    if model == "transformer":
        return pyg.TransformerConv(inputs, width // heads, heads)
    attention = pyg.GATConv if model == "gat" else pyg.GATv2Conv
    return attention(inputs, width // heads, heads, add_self_loops=not prepared)


class Net(nn.Module):
    def __init__(self, args, shape, features, classes, edge_dim):
        super().__init__()
        self.shape = shape
        sizes = [features, *(args.width or width for width in shape.widths)]
        self.convs = nn.ModuleList(make_conv(args, a, b, 4, not shape.residual, edge_dim) for a, b in pairwise(sizes))
        self.norms = nn.ModuleList(shape.norm(size) for size in sizes[1:])
        self.skips = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(sizes) if shape.residual)
        if shape.head is None:
            self.last = make_conv(args, sizes[-1], classes, 1, False, edge_dim)
            return
        self.head, widths = nn.Sequential(), [sizes[-1], *shape.head]
        for a, b in pairwise(widths):
            self.head.extend([nn.Linear(a, b), nn.ReLU(), nn.Dropout(shape.dropout)])
        self.head.append(nn.Linear(widths[-1], classes))

    def forward(self, x, edges, batch=None, size=None):
        shape = self.shape
        x = F.dropout(x, shape.input_dropout, self.training) if shape.input_dropout else x
        for depth, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            x = norm(conv(x, *edges) + self.skips[depth](x) if shape.residual else conv(x, *edges)).relu_()
            if not (shape.pooling and depth == len(self.convs) - 1):
                x = F.dropout(x, shape.dropout, self.training)
        if shape.head is None:
            return self.last(x, *edges)
        return self.head(getattr(pyg, f"global_{shape.pooling}_pool")(x, batch, size) if shape.pooling else x)


def prepare(graph, model, form):
    """Normalise or add self-loops once, not in every step."""
    index, weight = graph.edge_index, None
    if form.startswith("dgl"):
        import peer_dgl

        return (peer_dgl.prepare(index, graph.num_nodes, model),)
    if model == "gcn":
        index, weight = gcn_norm(index, num_nodes=graph.num_nodes)
    elif model in ("gat", "gatv2"):
        index = add_self_loops(remove_self_loops(index)[0], num_nodes=graph.num_nodes)[0]
    if form.startswith("csr"):
        return (to_torch_csr_tensor(index.flip(0), weight, graph.num_nodes),)
    return (index,) if weight is None else (index, weight)


def batches_of_graphs(args, device):
    """For each split: the training, validation and test steps, then the widths of features, output and bonds."""
    graphs = MANY_GRAPHS[args.family](args.path, args.cache)
    splits = [fold.values() for fold in json.loads(args.splits.read_text())] if args.splits else None
    for graph in graphs:
        graph.edge_attr = graph.edge_attr if args.model == "gine" else None
        if not args.form.startswith("tutorial"):
            graph.edge_index, *weight = prepare(graph, args.model, "edge_index")
            graph.edge_weight = weight[0] if weight else None

    class Batches(DataLoader):
        def __iter__(self):
            for b in super().__iter__():
                b = b.to(device)
                edges = [part for part in (b.edge_index, b.edge_weight, b.edge_attr) if part is not None]
                if args.form.startswith("csr"):
                    edges = [to_torch_csr_tensor(b.edge_index.flip(0), b.edge_weight, b.num_nodes)]
                yield (b.x, edges, b.batch, b.num_graphs), slice(None), b.y

    sizes = graphs[0].num_features, max(int(graph.y) for graph in graphs) + 1, graphs[0].num_edge_features
    for train, *held in splits or [random_split(len(graphs))]:
        fixed = [list(Batches([graphs[i] for i in part], 256)) for part in held]
        yield Batches([graphs[i] for i in train], 32, shuffle=True), *fixed, sizes


def whole_graph(args, device):
    """The same for one graph. A step is its inputs, the rows to predict, and their labels."""
    graph = ONE_GRAPH[args.family](args.path, args.cache).to(device)
    edges = (graph.edge_index,) if args.form.startswith("tutorial") else prepare(graph, args.model, args.form)
    parts = graph.train_mask, graph.val_mask, graph.test_mask
    parts = [rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows for rows in parts]
    yield (
        *([((graph.x, edges), rows, graph.y[rows])] for rows in parts),
        (graph.num_features, int(graph.y.max()) + 1, 0),
    )


@torch.no_grad()
def score(net, batches):
    """Accuracy, and minus the loss to break ties."""
    net.eval()
    out, y = (torch.cat(part) for part in zip(*((net(*inputs)[rows], y) for inputs, rows, y in batches), strict=True))
    return float((out.argmax(1) == y).float().mean()), -float(F.cross_entropy(out, y))


def bare_loop(net, optimizer, train, val, epochs):
    ends, best, weights = [], None, None
    for _ in range(epochs):
        net.train()
        for inputs, rows, y in train:
            optimizer.zero_grad()
            F.cross_entropy(net(*inputs)[rows], y).backward()
            optimizer.step()
        if (now := score(net, val)) > (best or (-1,)):
            best, weights = now, copy.deepcopy(net.state_dict())
        ends.append(time.time())
    net.load_state_dict(weights)
    return ends


def stock_lightning(net, optimizer, train, val, epochs, folder):
    import pytorch_lightning as pl

    ends = []

    class Module(pl.LightningModule):
        def step(self, stage, batch):
            inputs, rows, y = batch
            out = self.net(*inputs)[rows]
            loss, accuracy = F.cross_entropy(out, y), (out.argmax(1) == y).float().mean()
            self.log_dict({f"{stage}/loss": loss, f"{stage}/acc": accuracy}, on_epoch=True, batch_size=len(y))
            return loss

        def training_step(self, batch):
            return self.step("train", batch)

        def validation_step(self, batch):
            self.step("val", batch)

        def on_train_epoch_end(self):
            ends.append(time.time())

        def configure_optimizers(self):
            return optimizer

    module = Module()
    module.net = net
    loaders = [
        torch.utils.data.DataLoader(batches, None, collate_fn=lambda b: b) if isinstance(batches, list) else batches
        for batches in (train, val)
    ]
    keep = pl.callbacks.ModelCheckpoint(monitor="val/acc", mode="max", save_last=True)
    trainer = pl.Trainer(
        max_epochs=epochs, devices=1, callbacks=[keep], default_root_dir=folder, num_sanity_val_steps=0
    )
    trainer.fit(module, *loaders)
    return ends


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=SHAPES)
    parser.add_argument("path", type=Path)
    parser.add_argument("--model", default="gcn")
    parser.add_argument(
        "--form", default="edge_index", help="tutorial, edge_index, csr or dgl; then +compile or +lightning"
    )
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--width", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=1, help="runs on each split")
    parser.add_argument("--splits", type=Path, help="JSON: the train, validation and test graphs of each fold")
    parser.add_argument("--cache", type=Path, required=True)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    args.cache.mkdir(parents=True, exist_ok=True)
    device, scores = torch.device("cuda" if torch.cuda.is_available() else "cpu"), []
    shape, pooled = SHAPES[args.family], args.family in MANY_GRAPHS
    steps = batches_of_graphs if pooled else whole_graph
    for (train, val, test, sizes), _ in product(steps(args, device), range(args.seeds)):
        net = Net(args, shape, *sizes).to(device)
        optimizer = torch.optim.Adam(net.parameters(), shape.lr, weight_decay=shape.weight_decay, fused=True)
        if "+compile" in args.form:
            net.compile(dynamic=pooled)
        if "+lightning" in args.form:
            ends = stock_lightning(net, optimizer, train, val, args.epochs, args.cache)
        else:
            ends = bare_loop(net, optimizer, train, val, args.epochs)
        scores.append(score(net.to(device), test)[0])
    print("\n" + json.dumps({"ends": ends, "scores": scores}))


if __name__ == "__main__":
    main()
