"""Small simulated data sets, written in the real on-disk formats."""

import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from hoplight.cli import commands
from hoplight.cli.flags import parse_flags, to_args
from hoplight.cli.parser import parse
from hoplight.cli.presets import catalogue, find
from hoplight.config import read_yaml
from hoplight.training.build import build_data, build_task

PRESETS = {name: read_yaml(find("model", name)) for name in catalogue("model")}
LAYERS = {
    name: options["model.layer"] for name, options in PRESETS.items() if "model.layer" in options and "-" not in name
}


def config(*args):
    return parse(parse_flags(list(args)))


def build(*args):
    """The data module and the task of these flags."""
    options = config(*args)
    return build_task(options, build_data(options))


def train(*args, callbacks=(), **options):
    """A short run through the real entry point."""
    return commands.train(
        ["--trainer.max_epochs=2", "--baselines=false", *map(str, args), *to_args(options)], callbacks
    )


def last(folder):
    return torch.load(Path(folder, "checkpoints/last.ckpt"), weights_only=True)


def edge_set(index):
    return sorted(map(tuple, index.T.tolist()))


def communities(nodes=60, features=5, classes=3, seed=0):
    """A directed graph whose features and links both tell of the class."""
    rng = np.random.default_rng(seed)
    y = np.arange(nodes) % classes
    source = rng.integers(nodes, size=4 * nodes)
    step = np.where(rng.random(len(source)) < 0.85, classes, 1) * rng.integers(1, 5, len(source))
    x = rng.normal(size=(nodes, features)) + 2 * np.eye(classes, features)[y]
    edges = np.unique(np.stack([source, (source + step) % nodes]), axis=1)
    return Data(torch.tensor(x).float(), torch.tensor(edges), y=torch.tensor(y))


def csv_gz(values):
    text = io.BytesIO()
    np.savetxt(text, np.asarray(values), "%s", ",")
    return gzip.compress(text.getvalue())


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)
    return Path(path)


def arxiv_zip(path="arxiv.zip", **changes):
    graph = communities()
    files = {
        "raw/edge": csv_gz(graph.edge_index.T),
        "raw/node-feat": csv_gz(graph.x),
        "raw/node-label": csv_gz(graph.y),
        "raw/num-node-list": csv_gz([graph.num_nodes]),
        "raw/num-edge-list": csv_gz([graph.num_edges]),
        "split/time/train": csv_gz(range(30)),
        "split/time/valid": csv_gz(range(30, 45)),
        "split/time/test": csv_gz(range(45, 60)),
        "mapping/labelidx2arxivcategeory": gzip.compress(b"label idx,arxiv category\n0,cs na\n1,cs mm\n2,cs lo\n"),
    }
    return write_zip(path, {f"arxiv/{name}.csv.gz": content for name, content in (files | changes).items()})


def tu_zip(path="TOY.zip", **changes):
    """Thirty paths of three nodes, then one graph with none."""
    pairs = [(3 * g + a, 3 * g + b) for g in range(30) for a, b in ((1, 2), (2, 1), (2, 3), (3, 2))]
    files = {
        "A": [f"{a}, {b}" for a, b in pairs],
        "graph_indicator": [1 + node // 3 for node in range(90)],
        "graph_labels": [-1] * 20 + [1] * 11,
        "node_labels": [5 + (node >= 60) + node % 2 for node in range(90)],
    }
    members = {f"TOY//TOY_{k}.txt": v and "".join(f"{line}\n" for line in v) for k, v in (files | changes).items()}
    return write_zip(path, members)


def npz(path="graph.npz", graph=None, **more):
    graph = communities() if graph is None else graph
    np.savez(path, **{"x": graph.x, "edge_index": graph.edge_index, "y": graph.y, **more})
    return Path(path)


def rows():
    """A node table and an edge list, as lists of cells."""
    graph, ids = communities(), ["007", "7", "NA", "1000000000000", "=cmd", "#tag", *(f"n{i}" for i in range(6, 60))]
    nodes = [[ids[i], f"{graph.x[i, 0]:.2f}", "ab"[i % 2], ["red", "green", "blue"][i % 3]] for i in range(60)]
    edges = [[ids[a], ids[b]] for a, b in graph.edge_index.T.tolist()]
    return [["id", "size", "kind", "label"], *nodes], [["source", "target"], *edges]


def write_rows(path, table, separator=","):
    Path(path).write_text("".join(separator.join(map(str, row)) + "\n" for row in table))
    return str(path)


def tables(nodes=None, edges=None):
    usual = rows()
    return {"nodes": write_rows("nodes.csv", nodes or usual[0]), "edges": write_rows("edges.csv", edges or usual[1])}


def molecules(path="molecules.csv"):
    rings = ["C1" + "C" * size + last + "1" for size in range(2, 9) for last in "CNO"]
    table = [["smiles", "active"], *([tail + ring, int(tail == "Cl")] for ring in rings for tail in ("Cl", "CC"))]
    return write_rows(path, [*table[:3], ["C1CC", 1], *table[3:]])
