"""summary.tex: a row for each model and a column for each data set. It needs the booktabs package and no other."""

import re

import pandas as pd

from hoplight.tasks import Metric
from hoplight.training.figures import in_words

PRINTED = {
    **{name: name.upper() for name in ("gcn", "gat", "gin", "mlp", "gps", "grand", "mutag")},
    **{"sage": "GraphSAGE", "gatv2": "GATv2", "transformer": "Transformer"},
    **{"cora": "Cora", "citeseer": "CiteSeer", "arxiv": "ogbn-arxiv"},
}
ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    **{character: f"{{{character}}}" for character in "[]*"},  # After \\ these would be its argument.
}
LINE_WIDTH, SCORE_WIDTH, GAP = 83, 13, 3  # in characters of small type, on a page of the article class


def in_print(name: str) -> str:
    """A model's or a data set's name as papers write it."""
    return PRINTED.get(name, name)


def escape(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", " ".join(text.split()).translate(str.maketrans(ESCAPES)))


def paper_table(summary: pd.DataFrame, grid: list[str], metrics: dict[str, Metric], protocols: dict[str, str]) -> str:
    summary = summary.fillna(dict.fromkeys(grid, ""))
    labels = ["model", *grid]
    lines = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", r"\centering\small"]
    lines += [rf"\caption{{{escape(_caption(summary, protocols))}}}", r"\smallskip"]
    for index, names in enumerate(_groups_that_fit(summary, labels)):
        lines += [r"\par\medskip"] if index else []
        lines += _tabular(summary[summary["data"].isin(names)], labels, metrics)
    return "\n".join([*lines, r"\end{table}", ""])


def _tabular(summary: pd.DataFrame, labels: list[str], metrics: dict[str, Metric]) -> list[str]:
    names = list(summary["data"].unique())
    scored_by = [_metric_heading(summary[summary["data"] == name], metrics[name]) for name in names]
    networks: list[str] = []
    baselines: list[str] = []
    for (model, *values), rows in summary.groupby(labels, sort=False):
        cells = {row["data"]: _cell(row, metrics[row["data"]]) for _, row in rows.iterrows()}
        line = _line([escape(in_print(model)), *map(escape, values), *(cells.get(name, "--") for name in names)])
        (baselines if rows["baseline"].all() else networks).append(line)
    return [
        rf"\begin{{tabular}}{{{'l' * len(labels)}{'c' * len(names)}}}",
        r"\toprule",
        _line([""] * len(labels) + [escape(in_print(name)) for name in names]),
        _line([*(escape(in_words(label)) for label in labels), *scored_by]),
        *[r"\midrule", *networks],
        *[r"\midrule", *baselines],
        r"\bottomrule",
        r"\end{tabular}",
    ]


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _metric_heading(rows: pd.DataFrame, metric: Metric) -> str:
    words = in_words(rows["metric"].iloc[0]) + (" (%)" if metric.percent else "")
    return escape(words) + (r" $\uparrow$" if metric.higher_is_better else r" $\downarrow$")


def _cell(row: pd.Series, metric: Metric) -> str:
    if pd.isna(row["mean"]):
        return "failed" if row["failed"] else "--"
    scale, form = (100, ".1f") if metric.percent else (1, ".3f")
    numbers = [format(scale * row[name], form).replace("-", "$-$") for name in ("mean", "std") if pd.notna(row[name])]
    text = r" $\pm$ ".join(numbers)
    if row["best"] or abs(row["difference"]) < 1e-12:
        text = rf"\textbf{{{text}}}"
    elif row["low"] <= 0 <= row["high"]:
        text = rf"\underline{{{text}}}"
    return text + r"$^\dagger$" if row["failed"] or row["undefined"] else text


def _caption(summary: pd.DataFrame, protocols: dict[str, str]) -> str:
    sentences = ["Test scores: the mean ± the standard deviation over runs."]
    for protocol in dict.fromkeys(protocols.values()):
        names = [in_print(name) for name in protocols if protocols[name] == protocol]
        sentences.append(f"{', '.join(names)}: {protocol}")
    sentences.append(
        "The best mean is bold. An underlined one cannot be told from it: "
        "the 95% interval of their paired difference includes zero."
    )
    if (summary["low"].isna() & summary["difference"].notna()).any():
        sentences.append("Where both have a single run, there is no interval and nothing is underlined.")
    if (summary["failed"] + summary["undefined"]).any():
        sentences.append("† Runs that failed or had no defined score are left out.")
    return " ".join(sentences)


def _groups_that_fit(summary: pd.DataFrame, labels: list[str]) -> list[list[str]]:
    """Data sets that would run into the margin go into a further tabular below."""
    widths = [max(len(in_words(label)), *summary[label].map(len)) + GAP for label in labels]
    groups: list[list[str]] = []
    room = 0
    for name, metric in summary.groupby("data", sort=False)["metric"].first().items():
        width = max(SCORE_WIDTH, len(name), len(f"{in_words(metric)} (%) ")) + GAP
        if width > room:
            groups.append([])
            room = LINE_WIDTH - sum(widths)
        groups[-1].append(name)
        room -= width
    return groups
