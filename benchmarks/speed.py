"""Times `hoplight train`, defaults on, against every form of the plain PyG loop in peer.py."""

import sys
import tempfile
from pathlib import Path

from harness import HERE, HOPLIGHT, RESULTS, epoch_ends, last_json, measure, options, per_epoch, record

# The peer's allocator: hoplight's settings or, as "+keep", glibc keeping all freed memory.
HUGE = {"THP_MEM_ALLOC_ENABLE": "1", "MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**40)}
KEEP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
ALL = ["tutorial", "edge_index", "csr", "edge_index+compile", "csr+compile"]
EAGER = ["edge_index", "csr"]
# name: the peer's family, --data, the path under --data-folder, model, width, epochs, the peer's forms
WORK = {
    "arxiv GCN": ("ogb", "arxiv", None, "gcn", None, 4, ALL),
    "arxiv SAGE": ("ogb", "arxiv", None, "sage", None, 3, ALL),
    "arxiv GAT": ("ogb", "arxiv", None, "gat", None, 3, ALL),
    "Cora GCN": ("planetoid", "cora", "planetoid/Cora", "gcn", None, 100, ALL),
    "CiteSeer GCN": ("planetoid", "citeseer", "planetoid/CiteSeer", "gcn", None, 50, ALL),
    "MUTAG GCN": ("MUTAG", "mutag", "tu/MUTAG.zip", "gcn", None, 200, ALL),
    "NCI1 GCN": ("tu", "tu", "tu/NCI1.zip", "gcn", None, 12, ALL),
    # Nothing was tuned on these.
    "arxiv GCN, width 72": ("ogb", "arxiv", None, "gcn", 72, 4, EAGER),
    "CiteSeer GAT, width 200": ("planetoid", "citeseer", "planetoid/CiteSeer", "gat", 200, 20, EAGER),
    "Mutagenicity SAGE, width 100": ("tu", "tu", "tu/Mutagenicity.zip", "sage", 100, 5, EAGER),
    "Mutagenicity GAT, width 20": ("tu", "tu", "tu/Mutagenicity.zip", "gat", 20, 5, EAGER),
}


def compare(path, scratch, family, data, model, width, epochs, forms):
    """A row for hoplight and for each form of the peer. Each first runs with empty caches."""
    rows = {}

    def note(name, run, ends):
        row = rows.setdefault(name, {"program": name})
        row["warm command, s" if "cold command, s" in row else "cold command, s"] = run["seconds"]
        row.update({"epoch, ms": 1000 * per_epoch(ends), "peak GB": run["gb"]})

    def ours():
        out = tempfile.mkdtemp(dir=scratch)
        flags = [f"--data={data}", f"--data.path={path}", f"--model={model}", f"--trainer.max_epochs={epochs}"]
        flags += ["--model.keep_epoch=best", "--baselines=false"]  # The peer does this much, and no more.
        flags += [f"--model.hidden_channels={width}"] if width else []
        note("hoplight", measure([*HOPLIGHT, "train", *flags, f"--out={out}"], scratch / "ours"), epoch_ends(out))

    def peer(form):
        flags = [family, path, f"--model={model}", f"--form={form}", f"--epochs={epochs}", f"--cache={scratch / form}"]
        try:
            run = measure(
                [sys.executable, HERE / "peer.py", *flags, *[f"--width={width}"] * bool(width)],
                scratch / form,
                **(KEEP if "+keep" in form else HUGE),
            )
            note(form, run, last_json(run)["ends"])
        except RuntimeError as error:
            rows[form] = {
                "program": form,
                "failed": "out of memory" if "alloc" in str(error) else "PyG raises an error",
            }
            print(form, error, file=sys.stderr)

    def fastest(names):
        return min(names, key=lambda name: rows[name].get("epoch, ms", float("inf")))

    ours()
    for form in forms:
        peer(form)
    if forms is ALL:
        peer(fastest(EAGER) + "+lightning")
    for form in dict.fromkeys([fastest(EAGER), fastest(forms)]):  # both: near a tie, either may gain more
        peer(form + "+keep")
    if "failed" in rows[form + "+keep"]:  # keeping takes more memory, so try the form that needs least
        peer(min(forms, key=lambda name: rows[name].get("peak GB", float("inf"))) + "+keep")
    peer(fastest(rows.keys() - {"hoplight"}))  # the two that count run again, warm, one after the other
    ours()
    for row in rows.values():
        if "epoch, ms" in row:
            row["epoch / hoplight's"] = row["epoch, ms"] / rows["hoplight"]["epoch, ms"]
    return list(rows.values())


def plot(sections):
    from matplotlib.figure import Figure

    key = "epoch / hoplight's"
    ratios = {name: min(row[key] for row in content["rows"][1:] if key in row) for name, content in sections.items()}
    figure = Figure(figsize=(7, 1 + 0.3 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("times as fast as the fastest PyG form, an epoch")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(RESULTS / "speed.png", dpi=100)


if __name__ == "__main__":
    args = options(__doc__, WORK)
    for name in args.only:
        family, data, path, *rest = WORK[name]
        with tempfile.TemporaryDirectory() as scratch:
            rows = compare(args.data_folder / path if path else args.arxiv, Path(scratch), family, data, *rest)
        plot(record("speed", name, rows))
