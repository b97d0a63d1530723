"""The default model for one graph against plain GCN, label propagation and logistic regression; and on a new graph."""

import argparse
from pathlib import Path

import pandas as pd
import torch
from harness import HOPLIGHT, measure, record

SETS = {
    "lastfm": ("tables/lastfm_asia/edges.csv", "tables/lastfm_asia/target.csv"),
    "email": (
        "tables/snap_email_eu_core/email-Eu-core.txt",
        "tables/snap_email_eu_core/email-Eu-core-department-labels.txt",
    ),
    "airports": ("tables/usa_airports/usa-airports.edgelist", "tables/usa_airports/labels-usa-airports.txt"),
    "cora_linqs": ("tables/cora_linqs/cora.cites", "tables/cora_linqs/cora.content"),
    "Texas": ("npz/texas.npz",),
    "chameleon_filtered": ("npz/chameleon_filtered.npz",),
    "Photo": ("npz/amazon_co_buy_photo.zip",),
}
RIVALS = ["gcn", "label propagation", "linear, no edges"]


def data_flags(name, folder):
    files = [folder / file for file in SETS[name]]
    if len(files) == 1:
        return ["--data=npz", f"--data.path={files[0]}"]
    return ["--data=table", f"--data.edges={files[0]}", f"--data.nodes={files[1]}"]


def accuracy(args):
    rows = []
    for name in SETS:
        out = args.work / name
        flags = ["--model=node-net,gcn", "--trainer.logger=false", f"--workers={args.workers}", f"--out={out}"]
        measure([*HOPLIGHT, "evaluate", *data_flags(name, args.data_folder), *flags])
        table = 100 * pd.read_csv(out / "summary.csv", index_col="model")[["mean", "std"]]
        row = {model: "{:.1f} ± {:.1f}".format(*table.loc[model]) for model in ["node-net", *RIVALS]}
        lead = table["mean"]["node-net"] - table["mean"][RIVALS].max()
        rows.append({"data": name, **row, "node-net less the best other": f"{lead:+.1f}"})
    return "Test accuracy over ten folds or given splits, %", rows


def new_graph(args):
    """Half of the nodes, with the edges between them, train. The other half is the new graph."""
    from torch_geometric.data import Data

    import hoplight
    from hoplight.cli.flags import parse_flags
    from hoplight.cli.parser import parse
    from hoplight.data.graph_loader import single_graphs
    from hoplight.training.build import build_data

    rows = []
    for name in "airports", "cora_linqs", "chameleon_filtered", "Photo":
        data = build_data(parse(parse_flags(data_flags(name, args.data_folder))))
        (graph,) = single_graphs(data.encoded(), torch.arange(1))
        x = None if data.dataset.about.get("degree_features") else graph.x
        whole, scores = Data(x, graph.edge_index, y=graph.y, num_nodes=len(graph.y)), []
        for seed in range(3):
            order = torch.randperm(whole.num_nodes, generator=torch.Generator().manual_seed(seed))
            old, new = (whole.subgraph(half) for half in order.chunk(2))
            for label_inputs in True, False:
                options = {"model.label_inputs": label_inputs, "baselines": False, "seed_everything": seed}
                options |= {} if label_inputs else {"trainer.max_epochs": 300}  # Then it takes as many steps.
                out = args.work / f"new-{name}-{seed}-{label_inputs}"
                hoplight.train(data=old, out=out, trainer={"logger": False}, **options)
                predicted = hoplight.predict(out, data=new)["prediction"].astype(int).to_numpy()
                scores.append((label_inputs, 100 * (predicted == new.y.numpy()).mean()))
        mean = pd.DataFrame(scores).groupby(0)[1].mean()
        rows.append({"data": name, "trained with label inputs": mean[True], "trained without": mean[False]})
    return "Accuracy on a new graph that shows no labels, the mean of three halvings, %", rows


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, new_graph)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-folder", type=Path, required=True, help="laid out as in docs/benchmarks.md")
    parser.add_argument("--work", type=Path, required=True, help="keeps the finished runs")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    for name in args.only:
        record("nodes", *parts[name](args))
