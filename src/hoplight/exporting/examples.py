"""Pieces of a run's data in the form that its exported model takes, each with what `predict` gives for it."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from hoplight.data import GraphDataModule
from hoplight.data.attributes import Attribute
from hoplight.data.descriptors import describe
from hoplight.data.encoded import Encoded
from hoplight.data.graph_loader import GraphLoader, single_graphs
from hoplight.engine.batch import GraphData
from hoplight.engine.graph import Graph
from hoplight.exporting.model import Standalone
from hoplight.tasks import Task
from hoplight.tasks.outputs import outputs
from hoplight.training.raw_inputs import prepare_call

MOST_GRAPHS, MOST_EDGES = 256, 500_000  # Edge by edge, more would take long and prove no more.


class Example(NamedTuple):
    inputs: dict[str, Tensor]
    expected: Tensor


@torch.no_grad()
def examples(task: Task, data: GraphDataModule, model: Standalone) -> list[Example]:
    """They differ in their numbers of nodes, edges and graphs."""
    raw, found = _raw(data, model), []
    if raw.graph_ptr is not None:
        items = (raw.graph_sizes > 0).nonzero()[:, 0]
        for chosen in items[-5:], items[:: -(-len(items) // MOST_GRAPHS)], items[:1]:
            (batch,) = GraphLoader(raw, chosen, len(chosen))
            found.append(Example({name: batch[name] for name in model.names}, outputs(task, data, chosen)))
    else:
        (graph,) = single_graphs(raw, raw.item_ids)
        whole = Data.from_dict({name: graph[name] for name in model.names})
        targets = whole.edge_index[1].sort().values
        most_nodes = int(targets[MOST_EDGES]) + 1 if len(targets) > MOST_EDGES else whole.num_nodes
        for nodes in whole.edge_index[:, :16].unique(), torch.arange(most_nodes):
            piece = whole.subgraph(nodes)
            inputs = {name: piece[name] for name in model.names}
            found.append(Example(inputs, _on_prepared_graph(task, piece)))
    return [Example(inputs, task.objective.predict(logits)) for inputs, logits in found]


def _raw(data: GraphDataModule, model: Standalone) -> Encoded:
    """Like `data.encoded()`, but before any scaling."""
    dataset, graph = data.dataset, data.dataset.graph()
    encoders: Any = model.encoders
    x = (
        torch.ones(dataset.num_nodes, 1)
        if model.spec["about"].get("degree_features")
        else encoders["x"].raw(dataset.nodes)
    )
    if "edge_attr" in encoders:
        graph.entries["edge_attr"] = encoders["edge_attr"].raw(dataset.edges)
    by_graph = (
        {"graph_features": encoders["graph_features"].raw(dataset.graphs)} if "graph_features" in encoders else {}
    )
    if "descriptors" in encoders:
        described = describe(dataset.molecules())
        columns = [described["names"].index(name) for name in model.spec["descriptors"]["numbers"]]
        by_graph |= {
            "descriptors": described["descriptors"][:, columns].sinh(),
            "fingerprint": described["morgan"].float(),
        }
    attributes = dict(dataset.attributes)
    if not any(name.startswith("edge_") and name not in (*graph.entries, "edge_index") for name in model.names):
        attributes = {name: value for name, value in attributes.items() if not name.startswith("edge_")}
    elif "edge_attr" in encoders:
        listed = attributes["edge_attr"]
        attributes["edge_attr"] = replace(listed, values=listed.values.reshape(len(listed.values), -1))
    attributes |= {
        name: Attribute(values, torch.ones(len(values), dtype=torch.long)) for name, values in by_graph.items()
    }
    raw = Encoded(x, graph, dataset.y, dataset.graph_ptr, attributes, torch.arange(len(dataset.y)))
    return raw.to(torch.device("cpu"), model.dtype)


def _on_prepared_graph(task: Task, piece: Data) -> Tensor:
    """As `predict` computes it on a new graph."""
    (batch,), _ = prepare_call(task, (piece,), {})
    graph = Graph.from_edges(batch.edge_index, len(batch.x), batch.edge_weight, batch.edge_attr)
    return task(GraphData.lazy({name: (lambda value=value: value) for name, value in batch}, graph))  # type: ignore[misc]
