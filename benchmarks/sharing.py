"""Whether averaging a row's runs helps on ESOL, and fine-tuning from Tox21 on BBBP."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import options, record
from scipy.stats import spearmanr

import hoplight

RUNS = 5
TARGET = "measured log solubility in mols per litre"


def over_seeds(data, scratch):
    """On OGB's scaffold split, where the runs have the same training molecules."""
    folder = data / "ogb/ogbg_molesol"
    hoplight.evaluate(data="ogb", seeds=RUNS, out=scratch, **{"data.path": folder})
    test = pd.read_csv(next(folder.glob("split/*/test.csv*")), header=None)[0]
    y = pd.read_csv(next(folder.glob("raw/graph-label.csv*")), header=None)[0]
    return gains(errors(scratch / "ogbg_molesol/molecule-net", y).loc[test])


def over_folds(data, scratch):
    """Each random third of the molecules is new data for a table on the rest, whose runs have different folds."""
    table, parts = pd.read_csv(data / "smiles/delaney-processed.csv"), []
    third = np.random.default_rng(0).permutation(len(table)) % 3
    for index in range(3):
        known, new, out = scratch / f"known{index}.csv", scratch / f"new{index}.csv", scratch / str(index)
        table[third != index][["smiles", TARGET]].to_csv(known, index=False)
        table[third == index][["smiles"]].to_csv(new, index=False)
        hoplight.evaluate(data="smiles", folds=RUNS, out=out, **{"data.path": known, "data.target": TARGET})
        parts.append(errors(out / known.stem / "molecule-net", table[third == index][TARGET], f"--data.path={new}"))
    return gains(pd.concat(parts))


def errors(row, y, *flags):
    """Of each run and of their average, and the spread."""
    runs = {f"run {index}": run for index, run in enumerate(sorted(row.glob("fold*-seed*")))}
    average = hoplight.predict(row, flags)
    predictions = {name: hoplight.predict(run, flags)["prediction"] for name, run in runs.items()}
    found = pd.DataFrame(predictions | {"average": average["prediction"]}).sub(y.to_numpy(), axis=0)
    return found.assign(spread=average["std"])


def gains(errors):
    thirds = errors["average"].groupby(pd.qcut(errors["spread"], 3, ["least", "middle", "most"]), observed=True)
    correlation = spearmanr(errors["spread"], errors["average"].abs())
    figures = {
        f"RMSE of one run, mean of {RUNS}": errors.filter(like="run").apply(rmse).mean(),
        "RMSE of their average": rmse(errors["average"]),
        **{f"its RMSE on the third with the {name} spread": rmse(part) for name, part in thirds},
        f"Spearman correlation of spread and error, on {len(errors):,} molecules": correlation.statistic,
        "its p-value": correlation.pvalue,
    }
    return [{"figure": name, "value": float(value)} for name, value in figures.items()]


def rmse(error):
    return np.sqrt(np.mean(np.square(error)))


def fine_tuning(data, scratch):
    hoplight.train(data="smiles", out=scratch / "tox21", baselines=False, **{"data.path": data / "smiles/tox21.csv"})
    starts = {"from scratch": {}, "from Tox21": {"ckpt_path": scratch / "tox21"}}
    starts["from Tox21, frozen"] = starts["from Tox21"] | {"freeze_encoder": True}
    rows = []
    for index, (name, start) in enumerate(starts.items()):
        bbbp = {"data.path": data / "smiles/BBBP.csv", "folds": 5, "out": scratch / str(index)}
        row = hoplight.evaluate(data="smiles", **bbbp, **start).iloc[0]
        rows.append({"start": name, "test ROC-AUC, %": 100 * row["mean"], "std over 5 folds": 100 * row["std"]})
    return rows


PARTS = {
    "ESOL, averaged over folds": over_folds,
    "ESOL, averaged over seeds": over_seeds,
    "Fine-tuning on BBBP": fine_tuning,
}

if __name__ == "__main__":
    args = options(__doc__, PARTS)
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            record("sharing", name, PARTS[name](args.data_folder, Path(scratch)))
