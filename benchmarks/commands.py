"""Whole commands: cross-validation against a PyG script, loading, fixed costs, and ten times the usual size."""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import HERE, HOPLIGHT, epoch_ends, last_json, measure, options, per_epoch, record

from hoplight.cli.flags import to_args

AS_THE_PEER = ["--trainer.max_epochs=200", "--model.keep_epoch=best"]


def timed(setup, statement, cache):
    """Run a statement after the imports, in a new process."""
    report = "print(); print(json.dumps({'s': time.perf_counter() - start}))"
    code = f"import time, json; {setup}; start = time.perf_counter(); {statement}; {report}"
    run = measure([sys.executable, "-c", code], cache)
    return {"after imports, s": last_json(run)["s"], "peak GB": run["gb"]}


def write_tables(folder, nodes, edges):
    """Simulated: text ids, eight numbers and a category a node."""
    rng, folder = np.random.default_rng(0), Path(tempfile.mkdtemp(dir=folder))
    ids, y = (
        pd.Series(rng.permutation(10 * nodes)[:nodes]).map("user_{:x}".format).to_numpy(),
        rng.integers(5, size=nodes),
    )
    columns = {f"f{i}": (rng.normal(size=nodes) + (y == i)).round(3) for i in range(8)}
    table = {"id": ids, **columns, "city": rng.choice(list("abcdefgh"), nodes), "label": y}
    pd.DataFrame(table).to_csv(folder / "nodes.csv", index=False)
    pd.DataFrame({end: ids[rng.integers(nodes, size=edges)] for end in ("source", "target")}).to_csv(
        folder / "edges.csv", index=False
    )
    return {"edges": str(folder / "edges.csv"), "nodes": str(folder / "nodes.csv")}


def write_molecules(args, folder, count):
    """Tox21, repeated. Nothing is gained from the repeats."""
    pd.read_csv(args.data_folder / "smiles/tox21.csv").sample(count, replace=True, random_state=0).to_csv(
        path := folder / f"{count}.csv", index=False
    )
    return str(path)


def folds(args, scratch):
    ours = [*HOPLIGHT, "evaluate", "--data=mutag", "--model=gcn", "--folds=10", f"--out={scratch / 'table'}"]
    ours += AS_THE_PEER
    run = measure([*ours, "--seeds=1"])
    measure([*ours, "--seeds=3"])
    scores = pd.read_csv(scratch / "table/runs.csv").query("model == 'gcn'")["test"].tolist()
    rows = [{"program": "hoplight evaluate", "one seed's command, s": run["seconds"], "scores": scores}]
    peer = [
        sys.executable,
        HERE / "peer.py",
        "MUTAG",
        args.data_folder / "tu/MUTAG.zip",
        f"--splits={scratch / 'table/mutag/splits.json'}",
    ]
    runs = [
        measure([*peer, f"--cache={scratch}", f"--form={form}", f"--seed={seed}"])
        for seed, form in enumerate(["tutorial", "edge_index", "edge_index"])
    ]
    rows.append({"program": "PyG script, tutorial form", "one seed's command, s": runs[0]["seconds"]})
    scores = [score for run in runs for score in last_json(run)["scores"]]
    rows.append(
        {
            "program": "PyG script, edge_index form",
            "one seed's command, s": min(r["seconds"] for r in runs[1:]),
            "scores": scores,
        }
    )
    for row in rows:
        row["times hoplight's"] = row["one seed's command, s"] / run["seconds"]
        if scores := row.pop("scores", None):
            row["test accuracy, 3 seeds, %"] = percent(scores)
    return "MUTAG GCN, the same 10 folds of 200 epochs", rows


def accuracy(args, scratch):
    rows = []
    for data, family, path in ("cora", "planetoid", "planetoid/Cora"), ("mutag", "MUTAG", "tu/MUTAG.zip"):
        flags = [f"--data={data}", f"--data.path={args.data_folder / path}", "--folds=1", "--seeds=10", *AS_THE_PEER]
        measure([*HOPLIGHT, "evaluate", *flags, f"--out={scratch}"])
        ours = pd.read_csv(scratch / "runs.csv").query("model == 'gcn'")["test"]
        peer = [sys.executable, HERE / "peer.py", family, args.data_folder / path, f"--cache={scratch / 'peer'}"]
        peer += [f"--splits={scratch / data / 'splits.json'}", "--seeds=10"]
        rows.append({"data": data, "hoplight": percent(ours), "PyG": percent(last_json(measure(peer))["scores"])})
    return "GCN's test accuracy over ten seeds on one split, %", rows


def percent(scores):
    return f"{100 * statistics.mean(scores):.1f} ± {100 * statistics.stdev(scores):.1f}"


def loading(args, scratch):
    table, molecules, rows = write_tables(scratch, 10**6, 10**7), write_molecules(args, scratch, 40_000), []
    sources = {
        "a table of 10M edges, 1M nodes": ("table", f"TableDataModule(**{table})"),
        "arxiv": ("arxiv", f"ArxivDataModule({str(args.arxiv)!r})"),
        "40,000 molecules, random split": ("smiles", f"SmilesDataModule({molecules!r}, split='random')"),
        "40,000 molecules, scaffold split": ("smiles", f"SmilesDataModule({molecules!r})"),
    }
    for name, (module, make) in sources.items():
        for state in "first time", "cached":
            rows.append(
                {
                    "ready to train": f"{name}, {state}",
                    **timed(
                        f"from hoplight.datasets.{module} import *", f"next(iter({make}.train_dataloader()))", scratch
                    ),
                }
            )
    setup = "import pandas; from rdkit import Chem; from torch_geometric.utils import from_smiles"
    peer = timed(setup, f"kept = [from_smiles(s) for s in pandas.read_csv({molecules!r})['smiles']]", scratch)
    return "Loading", [*rows, {"ready to train": "40,000 molecules, PyG's from_smiles", **peer}]


def overhead(args, scratch):
    flags = [
        "--data=generated.Citations",
        "--data.size=80",
        "--model=mlp",
        "--model.num_layers=1",
        "--trainer.max_epochs=4000",
    ]
    measure([*HOPLIGHT, "train", *flags, f"--out={scratch / 'run'}"])
    helped = measure([*HOPLIGHT, "--help"])["seconds"]
    rows = [
        {
            "what": "an epoch of one Linear on 80 nodes, every default on",
            "ms": 1000 * per_epoch(epoch_ends(scratch / "run")),
        }
    ]
    return "Fixed costs", [*rows, {"what": "hoplight --help", "ms": 1000 * helped}]


def sizes(args, scratch):
    rows = []
    for times in 1, 10:
        table = write_tables(scratch, 10_000 * times, 100_000 * times)
        data = {"data": "table", "data.edges": table["edges"], "data.nodes": table["nodes"]}
        rows += every_command(f"{10_000 * times:,} nodes", data, pd.read_csv(table["nodes"])["id"][0], scratch)
    for times in 1, 10:
        data = {"data": "smiles", "data.path": write_molecules(args, scratch, 2000 * times)}
        rows += every_command(f"{2000 * times:,} molecules", data, pd.read_csv(data["data.path"])["mol_id"][0], scratch)
    return "Every command and its Python twin: two epochs a run, start-up included, data cached", rows


def every_command(name, data, item, scratch):
    """A row for the command line and one for Python."""
    data, rows = data | {"model": "gcn", "trainer.max_epochs": 2}, []
    data_name = Path(data["data.path"]).stem if "data.path" in data else Path(data["data.edges"]).parent.name
    measure([*HOPLIGHT, "train", *to_args(data), f"--out={tempfile.mkdtemp(dir=scratch)}"], scratch)  # fills the caches
    for interface in "command", "Python":
        run, row = tempfile.mkdtemp(dir=scratch), {"input": name, "from": interface}
        for title, (words, keywords) in {
            "train": ([], data | {"out": run}),
            "predict": ([run], {"out": f"{run}/predictions.csv"}),
            "explain one item": ([run], {"item": item}),
            "test": ([run], {}),
            "export": ([run], {"out": f"{run}/model.pt2"}),
            "train from a checkpoint": ([], data | {"ckpt_path": run, "out": f"{run}/tuned"}),
            "evaluate 2 folds": ([], data | {"folds": 2, "out": f"{run}/table"}),
            "predict their average": ([f"{run}/table/{data_name}/gcn"], {"out": f"{run}/averaged.csv"}),
            "tune 2 trials": ([], data | {"trials": 2, "out": f"{run}/study"}),
        }.items():
            command = title.split()[0]
            call = [sys.executable, "-c", f"import hoplight; hoplight.{command}(*{words}, **{keywords})"]
            took = measure(
                [*HOPLIGHT, command, *words, *to_args(keywords)] if interface == "command" else call, scratch
            )
            row[title] = f"{took['seconds']:.1f} s, {took['gb']:.1f} GB"
        rows.append(row)
    return rows


if __name__ == "__main__":
    parts = {part.__name__: part for part in (folds, accuracy, loading, overhead, sizes)}
    args = options(__doc__, parts)
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            record("commands", *parts[name](args, Path(scratch)))
