import itertools
import json
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import samples
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch_geometric.utils import to_undirected

import hoplight
from hoplight.datasets.mutag import MUTAGDataModule
from hoplight.datasets.npz import NpzDataModule
from hoplight.explaining.piece import cut_out
from hoplight.messages import UserError

ATOMS = ["C", "N", "O", "F", "I", "Cl", "Br"]
BONDS = dict(zip(ATOMS, [4, 3, 2, 1, 1, 1, 1], strict=True))
same_type = nx.isomorphism.categorical_node_match("type", None)


def typed(nodes, edges):
    graph = nx.Graph()
    graph.add_nodes_from((index, {"type": name}) for index, name in enumerate(nodes))
    graph.add_edges_from(edges)
    return graph


def logits(model, nodes, edges):
    index = to_undirected(torch.tensor(edges, dtype=torch.long).view(-1, 2).T, num_nodes=len(nodes))
    return model(torch.eye(7)[[ATOMS.index(name) for name in nodes]], index)[0].detach()


@pytest.mark.parametrize("model", ["gin", "torch_geometric.nn.GraphConv"])
def test_class_patterns(model):
    samples.train(model=model, out="run", trainer={"max_epochs": 15})
    patterns, task = hoplight.explain("run", max_nodes=4, out="why"), hoplight.load("run")
    assert json.loads(Path("why/explanations.json").read_text()) == patterns
    assert EventAccumulator("why").Reload().Tags()["images"] == ["explain/explanations"]
    graphs = [typed(pattern["nodes"], pattern["edges"]) for pattern in patterns]
    for pattern, graph in zip(patterns, graphs, strict=True):
        assert (
            nx.is_connected(graph) and not nx.number_of_selfloops(graph) and len(graph.edges) == len(pattern["edges"])
        )
        assert all(graph.degree[node] <= BONDS[name] for node, name in enumerate(pattern["nodes"]))
        chances = logits(task, pattern["nodes"], pattern["edges"]).softmax(0).tolist()
        assert pattern["probability"] == pytest.approx(chances[task.spec["classes"].index(pattern["class"])], abs=1e-5)
    assert len(patterns) == 2 * 4 * 3
    assert not any(nx.is_isomorphic(a, b, same_type) for a, b in itertools.combinations(graphs[:12], 2))

    shapes = [shape for shape in nx.graph_atlas_g()[1:19] if len(shape) == 4 and nx.is_connected(shape)]
    every = (
        (names, list(shape.edges))
        for shape in shapes
        for names in itertools.product(*([a for a in ATOMS if BONDS[a] >= shape.degree[n]] for n in shape))
    )
    optimum = max(float(logits(task, *graph).diff()) for graph in every)
    found = max(p["margin"] for p in patterns if p["class"] == "mutagenic" and len(p["nodes"]) == 4)
    assert found == pytest.approx(optimum, abs=1e-4)

    data = MUTAGDataModule()
    whole, ptr = (
        typed([ATOMS[t] for t in data.encoded().x.argmax(1)], data.encoded().graph.edges["edge_index"].T.tolist()),
        data.dataset.graph_ptr,
    )
    mutagens = [whole.subgraph(range(ptr[g], ptr[g + 1])).copy() for g in (data.dataset.y == 1).nonzero()[:, 0]]
    for pattern, graph in list(zip(patterns, graphs, strict=True))[::3]:
        count = sum(nx.isomorphism.GraphMatcher(m, graph, same_type).subgraph_is_monomorphic() for m in mutagens)
        assert pattern["occurs"]["mutagenic"] == [count, 125]


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--model=gin", "--model.edge_features=true"], "needs edge features"),
        (["--data=npz", "--data.path=graph.npz"], "does not put graphs into classes"),
    ],
)
def test_says_why_patterns_cannot_be_made_but_explains_one_item(flags, why):
    samples.npz()
    samples.train(*flags, out="run")
    with pytest.raises(UserError, match=why):
        hoplight.explain("run")
    (item,) = hoplight.explain("run", item=5)
    assert item["probability"] == pytest.approx(hoplight.predict("run").iloc[5, 2:].max(), abs=1e-5)
    assert len(item["edges"]) == len(item["edge_importance"]) > 0 and Path("run/explain/item-5.png").exists()


@pytest.mark.parametrize(
    "model", ["gcn", "sage", "gat", "mlp", "torch_geometric.nn.GCNConv", "torch_geometric.nn.TAGConv"]
)
def test_a_neighbourhood_predicts_as_the_whole_graph(model):
    graph = samples.communities(300)
    index = torch.cat([graph.edge_index, torch.arange(0, 300, 4).expand(2, -1)], dim=1)
    samples.npz(graph=graph, edge_index=index, edge_weight=torch.rand(index.size(1)) + 0.1)
    samples.train("--data=npz", "--data.path=graph.npz", "--model.num_layers=2", model=model, out="run")
    task, data = hoplight.load("run"), NpzDataModule("graph.npz")
    piece, whole = cut_out(task, data, 150), data.encoded()
    expected = task(whole.x, **whole.graph.edges)[150:151]
    torch.testing.assert_close(piece(whole.x[piece.nodes], piece.data.edge_index), expected, atol=1e-3, rtol=1e-3)
    assert len(piece.nodes) < (300 if "TAG" in model else 60)
    (item,) = hoplight.explain("run", item=150)
    assert item["nodes"][item["centre"]] == "150" and (item["fidelity"] is None) == (model == "mlp")
    assert (item["method"] == "attention") == (model == "gat")


@pytest.mark.slow
def test_molecules_of_every_class_are_explained(real):
    Path("some.csv").write_text("\n".join((real / "smiles/BBBP.csv").read_text().splitlines()[::3]))
    flags = ["--data=smiles", "--data.path=some.csv", "--model=gin", "--model.edge_features=true"]
    samples.train(*flags, "--trainer.max_epochs=8", "--trainer.logger=false", out="run")
    examples = hoplight.predict("run").groupby("prediction").head(1)
    assert len(examples) == 2
    for name in examples["id"]:
        (item,) = hoplight.explain("run", item=name)
        assert np.ptp(item["edge_importance"]) > 0.1 and item["features"]
