"""Times `hoplight train`, defaults on, against the forms of the bare PyG or DGL loop in peer.py."""

import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness import HERE, HOPLIGHT, RESULTS, epoch_ends, last_json, measure, options, per_epoch, record

# The peer's allocator: hoplight's settings or, as "+keep", glibc keeping all freed memory.
HUGE = {"THP_MEM_ALLOC_ENABLE": "1", "MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**40)}
KEEP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
RATIO = "epoch / hoplight's"


class Work(NamedTuple):
    family: str  # the peer's
    model: str  # the peer's
    epochs: int
    forms: str  # the peer's
    flags: str = ""  # ours, where they are more than --model with the same name
    width: int | None = None


DATA = {  # The first word of a work's name gives --data, and the path under --data-folder.
    "arxiv": ("arxiv", None),
    "Cora": ("cora", "planetoid/Cora"),
    "CiteSeer": ("citeseer", "planetoid/CiteSeer"),
    "Photo": ("npz", "npz/amazon_co_buy_photo.zip"),
    "MUTAG": ("mutag", "tu/MUTAG.zip"),
    "NCI1": ("tu", "tu/NCI1.zip"),
    "Mutagenicity": ("tu", "tu/Mutagenicity.zip"),
    "BACE": ("ogb", "ogb/ogbg_molbace"),
}
PYG = "--model=torch_geometric.nn."
WORK = {
    "arxiv GCN": Work("ogb", "gcn", 3, "csr+keep dgl"),
    "arxiv SAGE": Work("ogb", "sage", 3, "csr+keep dgl"),
    "arxiv GAT": Work("ogb", "gat", 3, "csr+keep dgl"),
    "arxiv GATv2": Work("ogb", "gatv2", 2, "edge_index+compile dgl"),
    "arxiv transformer": Work("ogb", "transformer", 2, "edge_index+compile dgl"),
    "Photo GATv2": Work("photo", "gatv2", 8, "edge_index+compile+keep dgl+keep"),
    "Photo transformer": Work("photo", "transformer", 8, "edge_index+compile+keep dgl+keep"),
    "Photo SAGE, 6 layers with layer norm and residuals": Work(
        "photo-deep", "sage", 20, "csr dgl", "--experiment=photo-sage"
    ),
    "Cora GCN": Work("planetoid", "gcn", 60, "edge_index+compile dgl"),
    "MUTAG GCN": Work("MUTAG", "gcn", 120, "edge_index csr"),
    "NCI1 GCN": Work("tu", "gcn", 8, "csr edge_index+compile"),
    "BACE GIN with bond features": Work(
        "molecules", "gine", 12, "edge_index edge_index+compile", "--model=gin --model.edge_features=true"
    ),
    # These are PyG's own layers inside hoplight, against the same in the bare loop.
    "NCI1 PyG's GraphConv": Work("tu", "graphconv", 6, "tutorial", f"{PYG}GraphConv"),
    "MUTAG PyG's GraphConv": Work("MUTAG", "graphconv", 120, "tutorial", f"{PYG}GraphConv"),
    "Photo PyG's GATv2Conv": Work("photo", "gatv2", 4, "tutorial", f"{PYG}GATv2Conv"),
    "NCI1 PyG's GraphConv, compiled": Work("tu", "graphconv", 6, "tutorial+compile", f"{PYG}GraphConv --compile=true"),
    "Photo PyG's GATv2Conv, compiled": Work("photo", "gatv2", 6, "tutorial+compile", f"{PYG}GATv2Conv --compile=true"),
    # Nothing was tuned on these.
    "arxiv GCN, width 72": Work("ogb", "gcn", 4, "csr+keep dgl+keep", width=72),
    "CiteSeer GAT, width 200": Work("planetoid", "gat", 12, "csr dgl", width=200),
    "Mutagenicity SAGE, width 100": Work("tu", "sage", 4, "edge_index csr", width=100),
    "Mutagenicity GATv2, width 20": Work("tu", "gatv2", 4, "edge_index", width=20),
}


def run_ours(work, data, path, scratch, *more):
    out = tempfile.mkdtemp(dir=scratch)
    flags = [f"--data={data}", f"--data.path={path}", f"--model={work.model}", *work.flags.split(), *more]
    flags += [f"--trainer.max_epochs={work.epochs}", f"--out={out}"]
    flags += ["--model.keep_epoch=best", "--baselines=false"]  # The peer does this much, and no more.
    flags += [f"--model.hidden_channels={work.width}"] if work.width else []
    run = measure([*HOPLIGHT, "train", *flags], scratch)
    return run | {"epoch": 1000 * per_epoch(epoch_ends(out))}


def run_peer(work, form, path, scratch):
    flags = [work.family, path, f"--model={work.model}", f"--form={form}", f"--epochs={work.epochs}"]
    flags += [f"--cache={scratch}", *([f"--width={work.width}"] if work.width else [])]
    run = measure([sys.executable, HERE / "peer.py", *flags], scratch, **(KEEP if "+keep" in form else HUGE))
    return run | {"epoch": 1000 * per_epoch(last_json(run)["ends"])}


def compare(work, data, path, scratch, idle):
    """Each form runs once. Then hoplight and the fastest form run again."""
    runs, failed = {"hoplight": [run_ours(work, data, path, scratch)]}, []
    for form in work.forms.split():
        if not form.startswith("dgl") or find_spec("dgl"):
            try:
                runs[form] = [run_peer(work, form, path, scratch)]
            except RuntimeError as error:
                failed.append({"program": form, "failed": "out of memory" if "alloc" in str(error) else "an error"})
                print(form, error, file=sys.stderr)
    fastest = min(list(runs)[1:], key=lambda form: runs[form][0]["epoch"])
    runs["hoplight"].append(run_ours(work, data, path, scratch))
    with suppress(RuntimeError):  # A form that barely fits in memory may not do so again.
        runs[fastest].append(run_peer(work, fastest, path, scratch))
    return [summarise(name, found, runs["hoplight"], idle) for name, found in runs.items()] + failed


def summarise(name, runs, ours, idle):
    epochs, peak = [run["epoch"] for run in runs], min(run["gb"] for run in runs)  # A first run also fills caches.
    return {
        "program": name,
        "epoch, ms": median(epochs),
        "range": f"{min(epochs):.4g} to {max(epochs):.4g}" if len(runs) > 1 else "one run",
        RATIO: median(epochs) / median(run["epoch"] for run in ours),
        "peak GB": peak,
        "of which work": peak - idle["hoplight" if name == "hoplight" else "peer"],
        "command, s": min(run["seconds"] for run in runs),
    }


def idle_memory():
    """What each program takes before it does anything."""
    modules = {"hoplight": "hoplight.cli.commands", "peer": "peer"}
    return {name: measure([sys.executable, "-c", f"import {module}"])["gb"] for name, module in modules.items()}


def plot(sections):
    from matplotlib.figure import Figure

    ratios = {
        name: min(row[RATIO] for row in content["rows"][1:] if RATIO in row) for name, content in sections.items()
    }
    figure = Figure(figsize=(9, 1 + 0.3 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("times as fast as the fastest peer, an epoch")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(RESULTS / "speed.png", dpi=100)


if __name__ == "__main__":
    args, idle = options(__doc__, WORK), idle_memory()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.only:
            data, file = DATA[name.split()[0]]
            rows = compare(WORK[name], data, args.data_folder / file if file else args.arxiv, Path(scratch), idle)
            plot(record("speed", name, rows))
