"""The smallest piece of the data on which a model predicts one item as it does on the whole."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GATv2Conv, MessagePassing
from torch_geometric.utils import k_hop_subgraph, scatter

from hoplight.data import GraphDataModule
from hoplight.data.graph_loader import single_graphs
from hoplight.data.sources import MAX_BYTES
from hoplight.messages import UserError
from hoplight.models import GATLayer, Stack
from hoplight.tasks import Task
from hoplight.tasks.outputs import outputs

ATTENDING = GATLayer, GATConv, GATv2Conv


class Piece(nn.Module):
    """The model's output for one item, from `x` and `edge_index`, which is the form that PyG's explainers need."""

    def __init__(self, task: Task, data: Data, nodes: Tensor, row: int) -> None:
        super().__init__()
        self.task, self.nodes, self.row = task, nodes, row
        layers = [module for module in task.modules() if isinstance(module, MessagePassing)]
        self.attends = bool(layers) and all(isinstance(layer, ATTENDING) for layer in layers)
        loop = data.edge_index[0] == data.edge_index[1]
        order = loop.argsort(stable=True)  # PyG's masks expect self-loops last, and attention makes its own.
        self.data = data.edge_subgraph(order[: int((~loop).sum())] if self.attends else order)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        data = Data.from_dict({**self.data.to_dict(), "x": x, "edge_index": edge_index})
        return self.task(data)[self.row : self.row + 1]


@torch.no_grad()
def cut_out(task: Task, data: GraphDataModule, item: int) -> Piece:
    expected = outputs(task, data, torch.tensor([item]))
    encoded = data.encoded()
    (graph,) = single_graphs(encoded, torch.tensor([item]))
    values = {name: value for name, value in graph if name != "y"}
    if labels := data.known_labels(task.network):
        ((_, hidden),) = labels.passes(torch.tensor([item]))
        values["known_labels"] = labels.rows(encoded.item_ids, hidden)
    whole = Data.from_dict(values | graph.prepared.edges if isinstance(task.network, Stack) else values)
    pieces: Any = [(whole, torch.arange(whole.num_nodes), 0)]
    if encoded.graph_ptr is None:
        pieces = _neighbourhoods(whole, item, getattr(task.network, "hops", None))
    floats_an_edge = sum(len(weight) for weight in task.parameters() if weight.dim() > 1)
    for part, nodes, row in pieces:
        if 16 * part.num_edges * floats_an_edge > MAX_BYTES:
            raise UserError(
                f"This item's neighbourhood has {part.num_edges:,} edges, too many for memory. "
                "Choose a node with fewer links."
            )
        piece = Piece(task, part, nodes, row)
        try:
            if torch.allclose(piece(piece.data.x, piece.data.edge_index), expected, rtol=1e-3, atol=1e-3):
                return piece
        except (RuntimeError, IndexError, AttributeError):  # The model may need every node, or their numbers.
            continue
    raise UserError("The model predicts otherwise for this item on its own, so it cannot be explained. Is it random?")


def _neighbourhoods(whole: Data, node: int, hops: int | None) -> Iterator[tuple[Data, Tensor, int]]:
    """Ever larger ones, with their nodes and the row of `node`. Some layers reach further than one hop."""
    index = whole.edge_index
    for radius in range(hops or 1, (hops or 8) + 2):
        nodes, _, row, kept = k_hop_subgraph(node, radius, index, True, whole.num_nodes, directed=True)
        part = whole.edge_subgraph(kept).subgraph(nodes)
        yield part, nodes, int(row)
        yield _with_whole_degrees(part, nodes, whole), nodes, int(row)
    yield whole, torch.arange(whole.num_nodes), node


def _with_whole_degrees(part: Data, nodes: Tensor, whole: Data) -> Data:
    """The outermost nodes have lost their neighbours. A self-loop as heavy as their degree restores GCN's weights."""
    source, target = whole.edge_index
    weight = torch.ones(whole.num_edges) if whole.edge_weight is None else whole.edge_weight
    degree = scatter(weight - (source == target).float(), target, dim_size=whole.num_nodes) + 1
    outer = (part.edge_index[1].bincount(minlength=len(nodes)) == 0).nonzero()[:, 0]
    own = torch.ones(part.num_edges) if part.edge_weight is None else part.edge_weight
    edges = {
        "edge_index": torch.cat([part.edge_index, outer.expand(2, -1)], dim=1),
        "edge_weight": torch.cat([own, degree[nodes[outer]]]),
    }
    return Data.from_dict(part.to_dict() | edges)
