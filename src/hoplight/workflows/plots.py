"""The figure of a table."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hoplight.tasks import Metric
from hoplight.training.figures import in_words
from hoplight.workflows.paper_table import in_print

DASHES = ["--", ":", "-.", (0, (5, 1, 1, 1, 1, 1))]


def every_run(runs: pd.DataFrame, summary: pd.DataFrame, metrics: dict[str, Metric]) -> Figure:
    """Every run as a dot, with the mean and one standard deviation."""
    groups = list(summary.groupby("data", sort=False))
    heights = [1.2 + 0.32 * len(rows) for _, rows in groups]
    figure = Figure(figsize=(7, sum(heights)), layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (data, rows) in zip(panels, groups, strict=True):
        scale, label = _scale_and_label(rows, metrics[data])
        for line, model in enumerate(rows["model"]):
            scores = scale * runs[(runs["data"] == data) & (runs["model"] == model)]["test"].astype(float)
            axes.plot(scores, line + np.linspace(-0.15, 0.15, len(scores)), ".", color="C0", alpha=0.4)
        axes.errorbar(scale * rows["mean"], range(len(rows)), xerr=scale * rows["std"], fmt="ko", capsize=3)
        axes.set_yticks(range(len(rows)), map(in_print, rows["model"]), parse_math=False)
        axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=label)
        _finish(axes, data)
    return figure


def against_options(summary: pd.DataFrame, grid: list[str], metrics: dict[str, Metric]) -> Figure:
    """A panel for each data set and option. It has a line for each model and each value of the other options."""
    groups = list(summary.groupby("data", sort=False))
    figure = Figure(figsize=(4.5 * len(grid), 4.2 * len(groups)), layout="constrained")
    panels = figure.subplots(len(groups), len(grid), squeeze=False, sharey="row")
    for row_of_panels, (data, rows) in zip(panels, groups, strict=True):
        scale, label = _scale_and_label(rows, metrics[data])
        rows = rows.assign(mean=scale * rows["mean"], std=scale * rows["std"])
        for axes, option in zip(row_of_panels, grid, strict=True):
            _against_option(axes, rows, option, [other for other in grid if other != option])
            _finish(axes, data)
        row_of_panels[0].set_ylabel(label)
    return figure


def _against_option(axes: Any, rows: pd.DataFrame, option: str, others: list[str]) -> None:
    is_baseline = rows["baseline"]
    values = list(rows[option].dropna().unique())
    lines = list(rows[~is_baseline].groupby(["model", *others], sort=False))
    shifts = np.linspace(-0.1, 0.1, len(lines) + 2)[1:-1]  # They keep the error bars apart.
    for shift, ((model, *settings), line) in zip(shifts, lines, strict=True):
        named = [f"{in_words(other).lower()} {value}" for other, value in zip(others, settings, strict=True)]
        places, label = line[option].map(values.index) + shift, ", ".join([in_print(model), *named])
        axes.errorbar(places, line["mean"], line["std"], marker="o", capsize=3, label=label)
    for dashes, (_, baseline) in zip(DASHES, rows[is_baseline].iterrows(), strict=False):
        axes.axhline(baseline["mean"], color="grey", linestyle=dashes, linewidth=1, label=in_print(baseline["model"]))
    axes.set_xticks(range(len(values)), [value[:24] for value in values], parse_math=False)
    axes.set_xlabel(in_words(option), parse_math=False)
    legend = axes.legend(frameon=False, fontsize=8, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2))
    for text in legend.get_texts():
        text.set_parse_math(False)


def _scale_and_label(rows: pd.DataFrame, metric: Metric) -> tuple[int, str]:
    words = in_words(rows["metric"].iloc[0])
    return (100, f"{words} on test data (%)") if metric.percent else (1, f"{words} on test data")


def _finish(axes: Any, data: str) -> None:
    axes.set_title(in_print(data), size=11, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
