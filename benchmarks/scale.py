"""One graph on many ranks, and neighbour sampling: memory, time, traffic and accuracy."""

import json
import statistics
import tempfile
from pathlib import Path

from harness import HOPLIGHT, measure, options, per_epoch, record

GENERATED = ["--data=arxiv", "--data.class_path=generated.Citations", "--model=gcn"]
PROBED = ["--trainer.callbacks+=generated.Probe", "--baselines=false"]


def train(*flags, **env):
    """The run, each rank's report, and result.json."""
    with tempfile.TemporaryDirectory() as out:
        run = measure([*HOPLIGHT, "train", *flags, *PROBED, f"--out={out}"], **env)
        reports = [json.loads(line) for line in run["output"].splitlines() if line.startswith("{")]
        return run, reports, json.loads(Path(out, "result.json").read_text())


def ranks(args):
    arxiv, rows = ["--data=arxiv", f"--data.path={args.arxiv}"], []
    bare = train(*GENERATED, "--data.size=1100", "--trainer.max_epochs=2", OMP_NUM_THREADS="1")[1][0]["gb"]
    for world in 1, 2, 4:
        flags = [*arxiv, f"--gpus={world}", "--trainer.accelerator=cpu"]
        train(*flags, "--trainer.max_epochs=0", "--model.hidden_channels=8")  # parse and partition first
        reports = train(*flags, "--trainer.max_epochs=6", OMP_NUM_THREADS="1")[1]
        row = {"one-thread ranks": world, "epoch, s": per_epoch(reports[0]["ends"])}
        row["largest rank above the interpreter, GB"] = memory = max(report["gb"] for report in reports) - bare
        rows.append(row)
        row["share of one rank's"] = memory / rows[0]["largest rank above the interpreter, GB"]
        row["speed-up"] = rows[0]["epoch, s"] / row["epoch, s"]
        row["MB exchanged an epoch"] = sum(report["sent"][-1] - report["sent"][-2] for report in reports) / 1e6
    return "Partitioned GCN on the arxiv graph", rows


def sampling(args):
    cora, arxiv = (
        ["--data=cora", f"--data.path={args.data_folder}/planetoid"],
        ["--data=arxiv", f"--data.path={args.arxiv}"],
    )
    rows = []
    for name, flags, epochs, seeds in [
        ("Cora, full batch", cora, 200, 5),
        ("Cora, [15,10]", [*cora, "--data.fanout=[15,10]"], 200, 5),
        ("arxiv, full batch", arxiv, 80, 1),
        ("arxiv, [15,10,5]", [*arxiv, "--data.fanout=[15,10,5]"], 8, 1),
    ]:
        runs = [
            train(*flags, "--model=sage", f"--trainer.max_epochs={epochs}", f"--seed_everything={seed}")
            for seed in range(seeds)
        ]
        row = {"SAGE": name, "epochs": epochs, "seeds": seeds}
        row["test accuracy, %"] = 100 * statistics.mean(result["metrics"]["test/acc"] for *_, result in runs)
        run, (report,), _ = runs[0]
        rows.append(
            row
            | {"epoch, s": per_epoch(report["ends"]), "loading's share of it": report["loading"], "peak GB": run["gb"]}
        )
    return "Sampled against full-batch training", rows


def growth(args):
    rows = []
    for times in 1, 10:
        flags = [*GENERATED, f"--data.size={169_343 * times}", "--model=sage", "--data.fanout=[15,10,5]"]
        run, (report,), _ = train(*flags, "--trainer.max_epochs=1")
        rows.append(
            {
                "nodes": 169_343 * times,
                "epoch, s": report["epochs"][0],
                "command, s": run["seconds"],
                "peak GB": run["gb"],
            }
        )
    return "Sampled SAGE on generated graphs", rows


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ranks, sampling, growth)}
    args = options(__doc__, parts)
    for name in args.only:
        record("scale", *parts[name](args))
