"""Link prediction: the defaults against the free rows, an epoch against a bare PyG loop, and the top links."""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd
import torch
from harness import HERE, HOPLIGHT, epoch_ends, last_json, measure, options, per_epoch, record
from speed import HUGE

EDGE_LISTS = {
    "lastfm": "tables/lastfm_asia/edges.csv",
    "email": "tables/snap_email_eu_core/email-Eu-core.txt",
    "airports": "tables/usa_airports/usa-airports.edgelist",
}


def defaults(args, scratch):
    sets = {name: ["--data=table", f"--data.edges={args.data_folder / file}"] for name, file in EDGE_LISTS.items()}
    sets["Cora"] = ["--data=cora", f"--data.path={args.data_folder / 'planetoid'}"]
    rows = []
    for name, flags in sets.items():
        measure([*HOPLIGHT, "evaluate", "--task=link", *flags, "--folds=1", "--seeds=3", f"--out={scratch / name}"])
        table = 100 * pd.read_csv(scratch / name / "summary.csv", index_col="model")[["mean", "std"]]
        free = table["mean"].drop(["link-net", "all pairs tied"]).to_dict()
        rows.append({"data": name, "link-net": "{:.1f} ± {:.1f}".format(*table.loc["link-net"]), **free})
    return "Test MRR with no options, against 100 random negatives, three seeds on one split, %", rows


def save_split(flags, path):
    from hoplight.cli.flags import parse_flags
    from hoplight.cli.parser import parse
    from hoplight.links.vectors import compressed
    from hoplight.training.build import build_data

    data = build_data(parse(parse_flags(flags)))
    graph = data.message_graph(torch.device("cpu"), torch.float32)
    tensors = {
        "x": graph.data.x,
        "vectors": compressed(graph.surroundings.vectors.own, 10**9),
        "candidates": data.candidates("val"),
    }
    torch.save(tensors | {"train": data.dataset.pairs[:, data.split["train"]], "step_size": data.step_size(True)}, path)


def epochs_against_pyg(flags, epochs, scratch):
    flags, rows = ["--task=link", *flags], []
    save_split(flags, scratch / "split.pt")
    for decoder in "ncn", "dot":
        out = scratch / decoder
        own = [f"--task.decoder={decoder}", f"--trainer.max_epochs={epochs}", "--baselines=false", f"--out={out}"]
        run = measure([*HOPLIGHT, "train", *flags, *own])
        ours = per_epoch(epoch_ends(out))
        mrr = json.loads((out / "result.json").read_text())["metrics"]["val/mrr"]
        rows.append({"decoder": decoder, "program": "hoplight", "epoch, s": ours, "peak GB": run["gb"], "val MRR": mrr})
        for form in "csr", "edge_index":
            peer = [HERE / "peer_links.py", scratch / "split.pt", f"--decoder={decoder}", f"--form={form}"]
            run = measure([sys.executable, *peer, f"--epochs={epochs}"], **HUGE)
            seconds = per_epoch(last_json(run)["ends"])
            row = {"decoder": decoder, "program": f"PyG, {form}", "epoch, s": seconds, "peak GB": run["gb"]}
            rows.append(row | {"val MRR": last_json(run)["mrr"], "epoch / hoplight's": seconds / ours})
    return rows


def citeseer(args, scratch):
    flags = ["--data=citeseer", f"--data.path={args.data_folder / 'planetoid'}"]
    return "An epoch on CiteSeer", epochs_against_pyg(flags, 12, scratch)


def arxiv(args, scratch):
    rows = epochs_against_pyg(["--data=arxiv", f"--data.path={args.arxiv}"], 2, scratch)
    run = measure([*HOPLIGHT, "predict", scratch / "ncn", "--top=10", f"--out={scratch / 'top.csv'}"])
    top = {"decoder": "ncn", "program": "hoplight predict --top 10", "command, s": run["seconds"], "peak GB": run["gb"]}
    return "An epoch on arxiv's graph with simulated features, and every node's ten best links", [*rows, top]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (defaults, citeseer, arxiv)}
    args = options(__doc__, parts)
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            record("links", *parts[name](args, Path(scratch)))
