"""From a row a run to a paper's table: means, spreads and paired differences."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from hoplight.files import write_text
from hoplight.messages import log
from hoplight.tasks import Metric
from hoplight.training.figures import save_figure
from hoplight.workflows import formats, plots
from hoplight.workflows.paper_table import paper_table

FILES = ("runs.csv", "summary.csv", "summary.md", "summary.tex", "summary.png", "summary.pdf")
LEGEND = "Mean ± standard deviation over runs; paired difference from the best row, with its 95% interval."


def fold_weights(splits: list[dict[str, list[int]]]) -> pd.Series:
    """Each fold counts by its test items. Sizes that are as even as whole numbers allow count as equal."""
    sizes = pd.Series([len(parts["test"]) for parts in splits], dtype=float)
    return sizes if sizes.max() - sizes.min() > 1 else sizes / sizes


def weighted(values: pd.Series, weights: Any) -> tuple[float, float, float]:
    """The mean, the standard deviation, and how many equal values the known ones are worth."""
    known = values.notna().to_numpy()
    numbers, weights = values.to_numpy(float)[known], np.asarray(weights, float)[known]
    if not len(numbers):
        return np.nan, np.nan, 0
    variance = float(np.cov(numbers, aweights=weights)) if len(numbers) > 1 else np.nan
    return float(np.average(numbers, weights=weights)), variance**0.5, weights.sum() ** 2 / (weights**2).sum()


def paired(runs: pd.DataFrame, best: pd.DataFrame, overlap: float, weights: pd.Series) -> tuple[float, float]:
    """The mean difference in test score, and half the width of its 95% interval.

    Seeds are averaged within a fold. Folds share training data, so the variance is corrected by
    `overlap`, test items over training items (Nadeau and Bengio, 2003). With one split, seeds are paired.
    """
    one_split = runs["fold"].nunique() == 1
    ours, theirs = (frame.groupby("seed" if one_split else "fold")["test"].mean() for frame in (runs, best))
    if one_split and 1 in (len(ours), len(theirs)):  # A baseline has no seeds.
        differences = pd.Series(ours.to_numpy() - theirs.to_numpy())
    else:
        differences = ours - theirs
    mean, std, count = weighted(differences, np.ones(len(differences)) if one_split else weights[differences.index])
    share_of_variance = 1 / max(count, 1) + (0 if one_split else overlap)
    return mean, stdtrit(count - 1, 0.975) * std * share_of_variance**0.5


def summarise(runs: pd.DataFrame, grid: list[str], splits: dict[str, Any], metrics: dict[str, Metric]) -> pd.DataFrame:
    """A row for each data set, model and combination of the `grid` options."""
    rows = []
    for data, on_data in runs.astype({"test": float, "val": float}).groupby("data", sort=False):
        models = dict(list(on_data.groupby(["model", *grid], sort=False, dropna=False)))
        metric = on_data["metric"].iloc[0]
        sign = 1 if metrics[data].higher_is_better else -1
        weights = fold_weights(splits[data])
        tested, trained = (sum(len(parts[stage]) for parts in splits[data]) for stage in ("test", "train"))
        scores = {model: weighted(own["test"], weights[own["fold"]]) for model, own in models.items()}
        standing = {
            model: (own["error"].isna().all(), np.nan_to_num(sign * scores[model][0], nan=-np.inf))
            for model, own in models.items()
        }
        best = max(standing, key=standing.__getitem__)
        for model, own in models.items():
            difference, half = (
                (np.nan, np.nan) if model == best else paired(own, models[best], tested / trained, weights)
            )
            failed = int(own["error"].notna().sum())
            rows.append(
                {"data": data, "model": model[0], "metric": metric}
                | {"mean": scores[model][0], "std": scores[model][1], "runs": own["test"].count()}
                | {"failed": failed, "undefined": int(own["test"].isna().sum()) - failed, "val_mean": own["val"].mean()}
                | {key: own[key].astype(float).mean() for key in ("parameters", "seconds")}
                | {"best": model == best, "difference": difference, "low": difference - half, "high": difference + half}
                | {"baseline": own["baseline"].iloc[0]}
                | dict(zip(grid, model[1:], strict=True))
            )
    return pd.DataFrame(rows)


def write(
    runs: pd.DataFrame,
    grid: list[str],
    splits: dict[str, Any],
    metrics: dict[str, Metric],
    protocols: dict[str, str],
    out: Path,
) -> pd.DataFrame:
    summary = summarise(runs, grid, splits, metrics)
    table = [["data", "model", *grid, "metric", "score", "runs", "parameters", "s a run", "against the best"]]
    for _, row in summary.iterrows():
        table.append([row["data"], row["model"], *row[grid].fillna(""), *_readable(row, metrics[row["data"]])])
    notes = [*(f"{data}: {protocol}" for data, protocol in protocols.items()), LEGEND]
    formats.write_table(runs, out / "runs.csv", report=True)
    formats.write_table(summary, out / "summary.csv", report=True)
    write_text(out / "summary.md", f"{formats.markdown(table)}\n{' '.join(notes)}\n", report=True)
    write_text(out / "summary.tex", paper_table(summary, grid, metrics, protocols), report=True)
    figure = plots.against_options(summary, grid, metrics) if grid else plots.every_run(runs, summary, metrics)
    save_figure(figure, out / "summary", dpi=150, report=True)
    log.info("\n".join(["", formats.aligned(table), "", *notes]))
    log.info(f"Wrote summary.csv, .md, .tex, .png and .pdf in {out}")
    return summary


def _readable(row: pd.Series, metric: Metric) -> list[str]:
    def show(value: float, form: str) -> str:
        return "-" if np.isnan(value) else format(value, form)

    scale, form = (100, ".1f") if metric.percent else (1, ".3f")
    mean, std = (show(scale * value, form) for value in (row["mean"], row["std"]))
    difference, low, high = (show(scale * value, f"+{form}") for value in (row.difference, row.low, row.high))
    missing = "".join(
        f", {count} {why}" for count, why in ((row.failed, "FAILED"), (row.undefined, "undefined")) if count
    )
    return [
        f"{row.metric} %" if metric.percent else row.metric,
        mean if std == "-" else f"{mean} ± {std}",
        f"{row.runs}{missing}",
        show(row.parameters, ",.0f"),
        show(row.seconds, ".1f"),
        "best" if row.best else difference if low == "-" else f"{difference} ({low} to {high})",
    ]
