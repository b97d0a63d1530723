"""The default model for molecules against chemprop's defaults and a random forest, on the same splits."""

import argparse
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import HERE, HOPLIGHT, last_json, measure, record
from sklearn.metrics import roc_auc_score, root_mean_squared_error

# name: the file under --data-folder, and whether it is regression
SETS = {
    "ESOL": ("ogb/ogbg_molesol", True),
    "BACE": ("ogb/ogbg_molbace", False),
    "BBBP": ("smiles/BBBP.csv", False),
    "Lipophilicity": ("smiles/Lipophilicity.csv", True),
    "Tox21": ("smiles/tox21.csv", False),
}
SEEDS = range(3)
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def with_split(source):
    """The molecules, their targets and a split column: OGB's scaffold split, or else hoplight's first."""
    if source.is_dir():
        frame = pd.read_csv(source / "mapping/mol.csv.gz")
        files = {"train": "train", "val": "valid", "test": "test"}
        parts = {
            stage: pd.read_csv(source / f"split/scaffold/{name}.csv.gz", header=None)[0]
            for stage, name in files.items()
        }
    else:
        from hoplight.datasets.smiles import SmilesDataModule

        frame = pd.read_csv(source)
        data = SmilesDataModule(str(source), target="exp" if "exp" in frame else None)
        file_row = data.dataset.order.argsort()
        parts = {stage: file_row[items].numpy() for stage, items in data.split.items()}
    for stage, rows in parts.items():
        frame.loc[rows, "split"] = stage
    return frame.drop(columns=["mol_id", "CMPD_CHEMBLID"], errors="ignore").dropna(subset="split")


def targets_of(path):
    return [name for name in pd.read_csv(path, nrows=0) if name not in ("smiles", "split")]


def test_score(path, predictions, regression):
    """RMSE, or ROC-AUC in percent, averaged over the targets."""
    truth = pd.read_csv(path).query("split == 'test'")[targets_of(path)].to_numpy()
    score = root_mean_squared_error if regression else lambda y, guess: 100 * roc_auc_score(y, guess)
    known = ~np.isnan(truth)
    columns = zip(truth.T, np.asarray(predictions).T, known.T, strict=True)
    return float(np.mean([score(y[rows], guess[rows]) for y, guess, rows in columns]))


def hoplight(path, regression, seed, out, args):
    flags = ["--data=smiles", f"--data.path={path}", f"--data.target={json.dumps(targets_of(path))}"]
    run = measure(
        [*HOPLIGHT, "train", *flags, f"--seed_everything={seed}", f"--out={out}"], out / "cache", **ONE_THREAD
    )
    metrics = json.loads((out / "result.json").read_text())["metrics"]
    return run, metrics["test/rmse"] if regression else 100 * metrics["test/auroc"]


def chemprop(path, regression, seed, out, args):
    flags = ["-i", path, "-o", out, "-s", "smiles", "--splits-column", "split", "--pytorch-seed", seed]
    flags += ["-t", "regression" if regression else "classification", "--target-columns", *targets_of(path)]
    run = measure([args.chemprop, "train", *flags], **ONE_THREAD)
    predictions = pd.read_csv(out / "model_0/test_predictions.csv")[targets_of(path)]
    return run, test_score(path, predictions, regression)


def forest(path, regression, seed, out, args):
    flags = ["--regression"] if regression else []
    run = measure([sys.executable, HERE / "peer_forest.py", path, f"--seed={seed}", *flags], **ONE_THREAD)
    return run, test_score(path, last_json(run)["predictions"], regression)


PROGRAMS = {"hoplight": hoplight, "chemprop": chemprop, "forest": forest}


def measured(program, name, seed, args):
    """A finished run is read from --work, because chemprop's take hours."""
    source, regression = SETS[name]
    path, out = args.work / f"{name}.csv", args.work / f"{program}-{name}-{seed}"
    if not path.exists():
        with_split(args.data_folder / source).to_csv(path, index=False)
    kept = out.with_suffix(".json")
    if not kept.exists():
        shutil.rmtree(out, ignore_errors=True)
        run, score = PROGRAMS[program](path, regression, seed, out, args)
        kept.write_text(json.dumps({"score": score, "cpu_seconds": run["cpu_seconds"]}))
    return json.loads(kept.read_text())


def compare(name, args):
    row = {"data": name, "score": "RMSE" if SETS[name][1] else "ROC-AUC, %"}
    digits = 3 if SETS[name][1] else 1
    seconds = {}
    for program in args.only:
        runs = pd.DataFrame([measured(program, name, seed, args) for seed in SEEDS])
        row[program] = f"{runs['score'].mean():.{digits}f} ± {runs['score'].std():.{digits}f}"
        seconds[f"{program}, CPU s"] = runs["cpu_seconds"].mean()
    return row | seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-folder", type=Path, required=True, help="laid out as in docs/benchmarks.md")
    parser.add_argument("--chemprop", type=Path, required=True, help="its command, in an environment of its own")
    parser.add_argument("--work", type=Path, required=True, help="keeps the finished runs")
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS), help="run these; record nothing")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    rows = [compare(name, args) for name in SETS]
    if args.only == list(PROGRAMS):
        record("molecules", "Test scores over three seeds, and the whole command's CPU time", rows)
