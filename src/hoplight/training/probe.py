"""A small input that a checkpoint holds with the model's output on it, so that a change of behaviour is noticed.

It has the shape of a piece of the training data. Its floats are random and its text is blank.
"""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from hoplight.data import GraphDataModule
from hoplight.data.graph_loader import single_graphs
from hoplight.data.spec import input_widths
from hoplight.data.transforms import seeded
from hoplight.engine.batch import GraphData
from hoplight.engine.ops.backend import moved
from hoplight.graph import Graph
from hoplight.messages import silence
from hoplight.models import Stack
from hoplight.tasks.inputs import as_graph_data

NODES, GRAPHS = 12, 3
Probe = list[dict[str, Any]]  # each graph's attributes


def make_probe(data: GraphDataModule) -> Probe:
    dataset, train = data.dataset, data.split["train"]
    with seeded(0), silence():
        if dataset.graph_ptr is None:
            return [_scrambled(_small_piece(data))]
        sizes = dataset.graph_ptr.diff()[train]
        usual = train[(sizes - min(NODES, int(sizes.max()))).abs().argsort(stable=True)[:GRAPHS]]
        return [_scrambled(graph) for graph in single_graphs(data.encoded(), usual)]


@torch.no_grad()
def run_probe(task: Any, probe: Probe) -> tuple[Tensor, list[str]]:
    """The outputs edge by edge and on the prepared graph, and the attributes that the model needs."""
    graphs = [Data.from_dict({k: moved(v, task.device, task.dtype) for k, v in values.items()}) for values in probe]
    level = task.spec["level"]
    with seeded(0):
        data = as_graph_data(level, Batch.from_data_list(graphs) if level == "graph" else graphs[0])
        values = dict(data)
        graph = Graph.from_edges(data.edge_index, len(data.x), data.edge_weight, data.edge_attr)
        makers = {name: (lambda value=value: value) for name, value in values.items()}
        prepared: GraphData = type(data).lazy(makers, graph)  # type: ignore[arg-type]
        outputs = torch.stack([task(data), task(prepared)])
    if isinstance(task.network, Stack):
        return outputs, sorted(values.keys() & task.network.inputs)
    return outputs, sorted(name for name in values if prepared.was_read(name) or name == "edge_weight")


def agree(now: Tensor, then: Tensor, task: Any) -> bool:
    """To well within what another machine or version of torch could change."""
    offset = task.objective.in_units(torch.zeros_like(then[0]))  # For regression, this is the mean target.
    tolerance = 1e-3 * (then - offset).abs().amax((0, 1)) + 1e-6 + 8 * torch.finfo(offset.dtype).eps * offset.abs()
    return (
        now.shape == then.shape
        and not ((now - then).abs() > tolerance).any()
        and torch.equal(now.isnan(), then.isnan())
    )


def _small_piece(data: GraphDataModule) -> Data:
    dataset, nodes = data.dataset, torch.arange(NODES)
    if not (dataset.attributes or dataset.edges or data.pre_transform):  # Then a large graph need not be encoded.
        piece = Data(torch.ones(NODES, input_widths(data.spec)[0]), torch.randint(NODES, (2, 3 * NODES)), n_id=nodes)
        piece.edge_weight = torch.ones(piece.num_edges) if "edge_weight" in dataset.entries else None
        return piece
    (whole,) = single_graphs(data.encoded(), nodes)
    nodes = whole.peek("edge_index")[:, :NODES].unique()
    return Data.from_dict({name: whole.peek(name) for name in whole.keys()}).subgraph(nodes).update({"n_id": nodes})  # noqa: SIM118


def _scrambled(graph: Data) -> dict[str, Any]:
    def scramble(value: Any) -> Any:
        if isinstance(value, str):
            return ""
        if isinstance(value, list):
            return [scramble(part) for part in value]
        if not isinstance(value, Tensor) or not value.is_floating_point() or not value.numel():
            return value.clone() if isinstance(value, Tensor) else value
        noise = torch.randn_like(value) * value.nan_to_num().square().mean().sqrt().clamp(min=1e-3)
        return noise if (value < 0).any() else noise.abs()

    return {name: scramble(value) for name, value in graph if name != "y"}
