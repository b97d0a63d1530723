"""An epoch on a GPU against PyG, in float32. Without --arxiv, it generates a graph of arxiv's size."""

import argparse
import gzip
import tempfile
import zipfile
from pathlib import Path

import pandas as pd
import torch
from generated import Citations
from harness import record
from speed import Work, run_ours, run_peer

SHAPE = "--model.hidden_channels=256 --model.dropout=0.5 --model.lr=0.01"  # With --data ogb, that is arxiv's network.
PEERS = {"gcn": "csr", "sage": "csr", "gat": "edge_index+compile", "gatv2": "edge_index+compile"}


def write_graph(path, nodes):
    """In OGB's layout, which both programs read."""
    data = Citations(nodes).read()
    edges = data.graph().edges["edge_index"].T
    tables = {"raw/node-feat": data.nodes.numbers, "raw/node-label": data.y, "raw/edge": edges}
    tables |= {"raw/num-node-list": [nodes], "raw/num-edge-list": [len(edges)]}
    for code, stage in enumerate(["train", "valid", "test"]):
        tables[f"split/random/{stage}"] = (data.splits[0] == code).nonzero()
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in tables.items():
            text = pd.DataFrame(torch.as_tensor(values).numpy()).round(3).to_csv(header=False, index=False)
            archive.writestr(f"graph/{name}.csv.gz", gzip.compress(text.encode(), 1))
    return path


def compare(path, epochs, scratch):
    rows = []
    for model, form in PEERS.items():
        work = Work("ogb", model, epochs, form, SHAPE)
        ours = {triton: run_ours(work, "ogb", path, scratch, f"--triton={triton}")["epoch"] for triton in (False, True)}
        row = {"model": model, "hoplight, ms": ours[False], "with --triton, ms": ours[True], "PyG's form": form}
        try:
            peer = run_peer(work, form, path, scratch)["epoch"]
            rows.append(row | {"PyG, ms": peer, "PyG / hoplight's faster": peer / min(ours.values())})
        except RuntimeError as error:  # Its attention may not fit on the card.
            rows.append(row | {"PyG, ms": "out of memory" if "memory" in str(error) else "an error"})
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arxiv", type=Path, help="arxiv.zip")
    parser.add_argument("--nodes", type=int, default=169_343)
    parser.add_argument("--epochs", type=int, default=60)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        graph = args.arxiv or write_graph(Path(folder, "generated.zip"), args.nodes)
        title = "An epoch on arxiv's graph" if args.arxiv else f"An epoch on a generated graph of {args.nodes:,} nodes"
        record("gpu", title, compare(graph, args.epochs, Path(folder)))
