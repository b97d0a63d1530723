"""Whether averaging a row's runs helps on ESOL, and fine-tuning from Tox21 on BBBP."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import options, record
from scipy.stats import spearmanr

import hoplight

SEEDS = 5


def averaging(data, scratch):
    """On OGB's scaffold split, where every seed has the same test molecules."""
    folder = data / "ogb/ogbg_molesol"
    summary = hoplight.evaluate(data="ogb", seeds=SEEDS, out=scratch, **{"data.path": folder})
    test = pd.read_csv(next(folder.glob("split/*/test.csv*")), header=None)[0]
    y = pd.read_csv(next(folder.glob("raw/graph-label.csv*")), header=None)[0][test]
    mean = hoplight.predict(scratch / "ogbg_molesol/molecule-net").loc[test]
    error = mean["prediction"] - y
    thirds = error.groupby(pd.qcut(mean["std"], 3, labels=["least", "middle", "most"]), observed=True)
    correlation = spearmanr(mean["std"], error.abs())
    single = pd.read_csv(scratch / "runs.csv").query("model == 'molecule-net'")["test"]
    figures = {
        f"test RMSE of one run, mean of {SEEDS}": summary["mean"][0],
        "test RMSE of the luckiest run": single.min(),
        f"test RMSE of the average of {SEEDS} runs": rmse(error),
        **{f"its RMSE on the third with the {name} spread": rmse(part) for name, part in thirds},
        f"Spearman correlation of spread and error, on {len(test)} molecules": correlation.statistic,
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


PARTS = {"Averaging on ESOL": averaging, "Fine-tuning on BBBP": fine_tuning}

if __name__ == "__main__":
    args = options(__doc__, PARTS)
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            record("sharing", name, PARTS[name](args.data_folder, Path(scratch)))
