"""What a researcher might write: whole models, tasks and transforms."""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.nn import GCNConv, GraphConv, MessagePassing, RGCNConv, global_add_pool, global_mean_pool
from torch_geometric.utils import dropout_edge

from hoplight.tasks import Metric, Task

SEEN = []


class Net(nn.Module):
    """As in PyG's examples, with a cache, a batch norm in the head, and pooling without a size."""

    def __init__(self, in_channels, out_channels, hidden=16, dropout=0.0, act=F.relu):
        super().__init__()
        self.conv1, self.conv2 = GCNConv(in_channels, hidden, cached=True), GraphConv(-1, hidden)
        self.norm, self.out = nn.BatchNorm1d(hidden), nn.Linear(hidden, out_channels)
        self.dropout, self.act = dropout, act

    def forward(self, data):
        x = self.act(self.conv1(data.x, data.edge_index))
        x = self.conv2(F.dropout(x, self.dropout, self.training), data.edge_index)
        x = x if data.batch is None else global_add_pool(x, data.batch)
        return self.out(self.norm(x)).log_softmax(1)


class ByName(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = RGCNConv(in_channels + 3, out_channels, 3)

    def forward(self, x, edge_index, pos, edge_type, batch):
        return global_mean_pool(self.conv(torch.cat([x, pos], 1), edge_index, edge_type), batch)


class Watcher(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lin = nn.Linear(in_channels, out_channels)

    def forward(self, data):
        if data.item_ids is not None:  # Otherwise it is the checkpoint's probe.
            SEEN.append((self.training, data))
        return self.lin(data.x)


class Faulty(Watcher):
    def __init__(self, in_channels, out_channels, fault=""):
        super().__init__(in_channels, out_channels + (fault == "width"))
        self.fault = fault

    def forward(self, data):
        x = data.x - data.x.mean(0) if self.fault == "mixes" else data.x
        x = self.lin(F.dropout(x) if self.fault == "random" else x)
        return {"softmax": x.softmax(1), "tuple": (x, x)}.get(self.fault, x)


class VirtualNode(MessagePassing):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lin = nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index, batch):
        return self.lin(self.propagate(edge_index, x=x) + global_mean_pool(x, batch)[batch])


class Focal(Task):
    def __init__(self, *args, gamma: float = 2.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.gamma = gamma

    def loss(self, out, batch):
        each = F.cross_entropy(out, batch.y, reduction="none")
        penalty = 1e-3 * sum(weight.square().sum() for weight in self.parameters())
        return ((1 - (-each).exp()) ** self.gamma * each).mean() + penalty


class OwnHooks(Task):
    """It replaces hooks without calling its parent's."""

    extra_metrics = {"error": Metric(lambda p, y: (p.argmax(1) != y).double().mean(), higher_is_better=False)}

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self(batch), batch.y)
        self.log("train/mine", loss)
        return {"loss": loss}

    def validation_step(self, batch, batch_idx):
        self.log_dict({"val/mine": F.cross_entropy(self(batch), batch.y), "val/clock": -abs(self.current_epoch - 2.0)})

    def on_train_epoch_end(self):
        self.log("late", float(self.current_epoch % 3))

    def on_train_epoch_start(self): ...
    def on_validation_epoch_end(self): ...
    def on_test_epoch_end(self): ...
    def on_save_checkpoint(self, checkpoint): ...
    def configure_callbacks(self): ...
    def setup(self, stage): ...


class SelfSupervised(Task):
    def training_step(self, batch, batch_idx):
        del batch.y
        noisy = batch.clone()
        noisy.x = noisy.x.roll(1, 1)
        return F.mse_loss(self(noisy, embeddings=True), self(batch, embeddings=True))


class Absolute(Task):
    def loss(self, out, batch):
        return F.l1_loss(out, batch.y)


class OwnOptimiser(Task):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.25)


class Manual(Task):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.optimizers().zero_grad()
        self.manual_backward(loss := self.shared_step(batch))
        self.optimizers().step()
        return loss


def drop_edges(data):
    """It leaves edge_attr behind, as such code often does."""
    data.edge_index, _ = dropout_edge(data.edge_index, 0.5)
    return data


def add_size(data):
    SEEN.append("add_size")
    data.size_of_graph = torch.full((data.num_nodes, 1), float(data.num_nodes))
    return data


def square_features(data):
    data.x = torch.cat([data.x, data.x**2], dim=1)
    return data


def jitter(data):
    data.x = data.x + torch.randn_like(data.x)
    return data


def clouds(count=40):
    """Graphs with one-way and repeated edges, and attributes of every level."""
    generator, graphs = torch.Generator().manual_seed(0), []
    for index in range(count):
        size = 4 + index % 5
        edges = torch.randint(size, (2, 2 * size + 1), generator=generator)
        x, pos = torch.randn(2, size, 3, generator=generator)
        graph = Data(x, edges, y=torch.tensor([index % 2]), pos=pos + 2 * (index % 2))
        graph.edge_type, graph.edge_attr = torch.arange(edges.size(1)) % 3, pos[edges[0]] - pos[edges[1]]
        graph.face, graph.name, graph.heat = torch.tensor([[0], [1], [size - 1]]), f"cloud {index}", index / 2
        graphs.append(graph)
    return graphs


class Clouds(InMemoryDataset):
    def __init__(self, transform=jitter):
        super().__init__(transform=transform)
        self.data, self.slices = self.collate(clouds())


class Piecewise(nn.Module):
    """A whole model that can be sampled and partitioned."""

    hops = 2

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.steps = nn.ModuleList([nn.Linear(in_channels, 8), nn.Linear(8, out_channels)])

    def forward(self, data):
        return data.graph.run(self.hop, data.x, self.hops)

    def hop(self, index, x, graph):
        return self.steps[index](graph.aggregate(x, "mean") + graph.targets(x).tanh())
