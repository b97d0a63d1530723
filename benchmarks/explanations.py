"""How good the explanations are: against exhaustive and random search on MUTAG, and on a planted motif."""

import itertools
import sys
import tempfile
import time

import networkx as nx
import numpy as np
import torch
from generated import motifs, planted
from harness import record
from sklearn.metrics import roc_auc_score

import hoplight
from hoplight.explaining.graphs import VALENCE, Graphs
from hoplight.explaining.xgnn import Judge, Policy, margin, roll_out, search

QUIET = {"logger": False, "enable_progress_bar": False}


def every_graph(limits, nodes):
    """All connected graphs of up to `nodes` nodes, in every typing within the limits."""
    parts = []
    for shape in filter(nx.is_connected, (g for g in nx.graph_atlas_g()[1:] if len(g) <= nodes)):
        allowed = [[kind for kind, limit in enumerate(limits) if limit >= shape.degree[node]] for node in shape]
        types = torch.tensor([[*typing, *[-1] * (nodes - len(shape))] for typing in itertools.product(*allowed)])
        edges = torch.zeros(nodes, nodes, dtype=torch.bool)
        edges[: len(shape), : len(shape)] = torch.tensor(nx.to_numpy_array(shape, range(len(shape)))) > 0
        parts.append(Graphs(types, edges.expand(len(types), -1, -1)))
    return Graphs.join(parts)


def best_margins(judge, size):
    chosen = Graphs.join(judge.seen).sizes() == size
    return np.array([float(margin(judge.logits[chosen], target).max()) for target in range(2)])


def against_search(model, seed, folder):
    hoplight.train(
        "--model.keep_epoch=best", model=model, seed_everything=seed, trainer=QUIET | {"max_epochs": 200}, out=folder
    )
    task, started = hoplight.load(folder), time.perf_counter()
    patterns = hoplight.explain(folder, max_nodes=5)
    row = {"classifier": f"{model}, seed {seed}", "explain, s": time.perf_counter() - started}
    limits = [VALENCE[atom] for atom in task.spec["nodes"]["categories"]["atom"]]
    shapes = [(nx.Graph(p["edges"] or {0: []}), p["nodes"]) for p in patterns]
    row["valid"] = all(
        nx.is_connected(g) and all(g.degree[n] <= VALENCE[a] for n, a in enumerate(atoms)) for g, atoms in shapes
    )
    graphs = every_graph(limits, 5)
    logits, gaps = Judge(task, 7).classify(graphs).detach(), []
    for (target, name), size in itertools.product(enumerate(task.spec["classes"]), range(1, 6)):
        optimum = float(margin(logits[graphs.sizes() == size], target).max())
        found = max(p["margin"] for p in patterns if p["class"] == name and len(p["nodes"]) == size)
        gaps.append((optimum - found) / abs(optimum))
    row["worst gap to the optimum, %"] = round(100 * max(0.0, *gaps), 2)

    for size in 5, 9:
        ours, blind = Judge(task, 7), Judge(task, 7)
        for target in range(2):
            search(ours, target, torch.tensor(limits), size)
        policy = Policy(7)
        for _ in range(3000):  # distinct graphs are what is counted, and small ones run out
            seeds = Graphs.seeds(torch.randint(7, (64,)), size)
            blind(Graphs.join(roll_out(policy, seeds, torch.tensor(limits), explore=1.0)))
            if blind.calls >= ours.calls:
                break
        show = "{:.2f} / {:.2f}".format
        row |= {f"{size} atoms: calls": ours.calls, f"{size}: our margins": show(*best_margins(ours, size))}
        row[f"{size}: random search's"] = show(*best_margins(blind, size))
    return row


def on_a_motif(seed, folder):
    graphs = planted(seed)
    options = {"model.norm": None, "model.hidden_channels": 32, "model.num_layers": 2, "model.metric": "loss"}
    result = hoplight.train(
        data=graphs, model="gin", seed_everything=seed, trainer=QUIET | {"max_epochs": 40}, out=folder, **options
    )
    top = next(pattern for pattern in hoplight.explain(folder) if pattern["class"] == "1")
    scores = []
    for item in range(1, 10, 2):
        (found,) = hoplight.explain(folder, item=item)
        ((a, b, c),) = motifs(list(map(int, found["nodes"])), found["edges"])
        scores.append(
            roc_auc_score([set(edge) in ({a, b}, {b, c}) for edge in found["edges"]], found["edge_importance"])
        )
    contains = bool(motifs(list(map(int, top["nodes"])), top["edges"]))
    return {
        "seed": seed,
        "test accuracy": result["metrics"]["test/acc"],
        "top pattern has the motif": contains,
        "edge AUC, 5 graphs": float(np.mean(scores)),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if "motif" not in sys.argv:
            runs = itertools.product(("gcn", "gin"), range(5))
            record(
                "explanations",
                "MUTAG class patterns",
                [against_search(*run, f"{scratch}/{run[0]}{run[1]}") for run in runs],
            )
        if "mutag" not in sys.argv:
            record(
                "explanations",
                "A planted motif in generated graphs",
                [on_a_motif(seed, f"{scratch}/{seed}") for seed in range(10)],
            )
