"""From a row a run to a paper's table: means, spreads and paired differences."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import stdtrit

from hoplight.files import write_text
from hoplight.messages import log
from hoplight.tasks import Metric
from hoplight.training.board import save_figure
from hoplight.workflows import formats

NO_EDGES = "linear, no edges"
LEGEND = "Mean ± standard deviation over runs; paired difference from the best row, with its 95% interval."


def paired(runs: pd.DataFrame, best: pd.DataFrame, overlap: float) -> tuple[float, float]:
    """The mean difference in test score, and half the width of its 95% interval.

    Seeds are averaged within a fold. Folds share training data, so the variance is corrected by
    `overlap`, test items over training items (Nadeau and Bengio, 2003). With one split, seeds are paired.
    """
    one_split = runs["fold"].nunique() == 1
    ours, theirs = (frame.groupby("seed" if one_split else "fold")["test"].mean() for frame in (runs, best))
    if one_split and 1 in (len(ours), len(theirs)):  # a baseline has no seeds
        differences = pd.Series(ours.to_numpy() - theirs.to_numpy()).dropna()
    else:
        differences = (ours - theirs).dropna()
    count = len(differences)
    variance = differences.var() * (1 / max(count, 1) + (0 if one_split else overlap))
    return differences.mean(), stdtrit(count - 1, 0.975) * variance**0.5


def summarise(runs: pd.DataFrame, splits: dict[str, Any], metrics: dict[str, Metric]) -> pd.DataFrame:
    rows = []
    for data, on_data in runs.astype({"test": float, "val": float}).groupby("data", sort=False):
        models, metric = dict(list(on_data.groupby("model", sort=False))), on_data["metric"].iloc[0]
        sign = 1 if metrics[data].higher_is_better else -1
        best = max(
            models,
            key=lambda model: (
                models[model]["error"].isna().all(),
                np.nan_to_num(sign * models[model]["test"].mean(), nan=-np.inf),
            ),
        )
        for model, own in models.items():
            overlap = len(splits[data][0]["test"]) / len(splits[data][0]["train"])
            difference, half = (np.nan, np.nan) if model == best else paired(own, models[best], overlap)
            failed = int(own["error"].notna().sum())
            rows.append(
                {"data": data, "model": model, "metric": metric}
                | {"mean": own["test"].mean(), "std": own["test"].std(), "runs": own["test"].count()}
                | {"failed": failed, "undefined": int(own["test"].isna().sum()) - failed, "val_mean": own["val"].mean()}
                | {key: own[key].astype(float).mean() for key in ("parameters", "seconds")}
                | {"best": model == best, "difference": difference, "low": difference - half, "high": difference + half}
            )
    return pd.DataFrame(rows)


def write(
    runs: pd.DataFrame, splits: dict[str, Any], metrics: dict[str, Metric], protocols: list[str], out: Path
) -> pd.DataFrame:
    summary = summarise(runs, splits, metrics)
    table = [["data", "model", "metric", "score", "runs", "parameters", "s a run", "against the best"]]
    table += [_readable(row, metrics[row.data]) for row in summary.itertuples()]
    caption = " ".join([*protocols, LEGEND])
    formats.write_table(runs, out / "runs.csv")
    formats.write_table(summary, out / "summary.csv")
    write_text(out / "summary.md", f"{formats.markdown(table)}\n{caption}\n")
    write_text(out / "summary.tex", formats.latex(table, caption))
    save_figure(plot(runs), out / "summary.png")
    log.info("\n".join(["", formats.aligned(table), "", *protocols, LEGEND]))
    log.info(f"Wrote summary.csv, .md, .tex and .png in {out}")
    return summary


def _readable(row: Any, metric: Metric) -> list[str]:
    def show(value: float, form: str) -> str:
        return "-" if np.isnan(value) else format(value, form)

    scale, form = (100, ".1f") if metric.percent else (1, ".3f")
    mean, std = (show(scale * value, form) for value in (row.mean, row.std))
    difference, low, high = (show(scale * value, f"+{form}") for value in (row.difference, row.low, row.high))
    missing = "".join(
        f", {count} {why}" for count, why in ((row.failed, "FAILED"), (row.undefined, "undefined")) if count
    )
    return [
        *(row.data, row.model, f"{row.metric} %" if metric.percent else row.metric),
        mean if std == "-" else f"{mean} ± {std}",
        f"{row.runs}{missing}",
        show(row.parameters, ",.0f"),
        show(row.seconds, ".1f"),
        "best" if row.best else difference if low == "-" else f"{difference} ({low} to {high})",
    ]


def plot(runs: pd.DataFrame) -> Figure:
    """Every run as a dot, with the mean and one standard deviation."""
    groups = list(runs.astype({"test": float}).groupby("data", sort=False))
    heights = [1.0 + 0.32 * frame["model"].nunique() for _, frame in groups]
    figure = Figure(figsize=(7, sum(heights)), layout="tight")
    for axes, (data, frame) in zip(
        figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0], groups, strict=True
    ):
        scores = frame.groupby("model", sort=False)["test"]
        for line, (_, values) in enumerate(scores):
            axes.plot(values, line + np.linspace(-0.15, 0.15, len(values)), ".", color="C0", alpha=0.4)
        axes.errorbar(scores.mean(), range(len(scores)), xerr=scores.std(), fmt="o", color="black", capsize=3)
        axes.set_yticks(range(len(scores)), scores.mean().index, parse_math=False)
        axes.set_ylim(len(scores) - 0.5, -0.5)
        axes.set_xlabel(f"{data}: {frame['metric'].iloc[0]}", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure
