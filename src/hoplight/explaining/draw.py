"""Figures of explanations."""

from typing import Any

import networkx as nx
import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

ATOMS = {
    "C": "#c8c8c8",
    "N": "#7fa6ff",
    "O": "#ff8a80",
    "H": "#ffffff",
    "F": "#b9f6ca",
    "Cl": "#69d98a",
    "Br": "#d9a066",
}
ATOMS |= {"I": "#c9a0e8", "S": "#ffee58", "P": "#ffb74d"}
# The lines of a bond: how far each lies to the side, and its style.
BOND_LINES: dict[str, list[tuple[float, Any]]] = {
    "single": [(0, "-")],
    "double": [(-0.018, "-"), (0.018, "-")],
    "triple": [(-0.032, "-"), (0, "-"), (0.032, "-")],
    "aromatic": [(-0.018, "-"), (0.018, (0, (1, 1)))],
}
IMPORTANCE = ListedColormap(colormaps["OrRd"](np.linspace(0.25, 1, 256)))  # Its palest colours would not show.
MAX_NODES, MAX_ROWS = 16, 8  # drawn of a neighbourhood; classes in one figure


def draw_graph(axes: Any, graph: nx.Graph, names: list[str], colours: list[Any], size: float) -> None:
    """An edge may have an `importance` from 0 to 1, and a `bond`."""
    hops = dict(nx.shortest_path_length(graph))
    apart = {a: {b: hops[a].get(b, len(graph) ** 0.5 + 1) for b in graph} for a in graph}  # loose pieces too
    start = nx.spring_layout(graph, weight=None, iterations=200, seed=0)
    place = nx.kamada_kawai_layout(graph, apart, start) if len(graph) > 1 else dict.fromkeys(graph, np.zeros(2))
    for a, b, edge in graph.edges(data=True):
        _draw_edge(axes, np.array([place[a], place[b]]), edge.get("importance"), edge.get("bond"))
    for node in graph:
        axes.scatter(*place[node], s=size, color=colours[node], edgecolors="#444444", zorder=2)
        axes.text(*place[node], names[node][:10], ha="center", va="center_baseline", size=8, parse_math=False)
    axes.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal")
    axes.axis("off")


def _draw_edge(axes: Any, ends: np.ndarray, importance: float | None, bond: str | None) -> None:
    colour = "#444444" if importance is None else IMPORTANCE(importance)
    width = 1.6 if importance is None else 2.0 if bond else 1 + 4 * importance  # Wide lines would hide a bond's order.
    along = ends[1] - ends[0]
    across = np.array([-along[1], along[0]]) / (np.linalg.norm(along) or 1)
    for shift, style in BOND_LINES.get(bond or "single", BOND_LINES["single"]):
        axes.plot(*(ends + shift * across).T, color=colour, linewidth=width, linestyle=style, zorder=1)


def type_colours(names: list[str], every: list[str]) -> list[Any]:
    return [ATOMS.get(name) or colormaps["Set3"](every.index(name) % 12) for name in names]


def draw_patterns(patterns: list[dict[str, Any]]) -> Figure:
    """A row a class, and the best graph of each size from two nodes up."""
    best = {(pattern["class"], len(pattern["nodes"])): pattern for pattern in reversed(patterns)}
    classes = list(dict.fromkeys(pattern["class"] for pattern in patterns))[:MAX_ROWS]
    sizes = sorted({size for _, size in best} - {1}) or [1]
    every = sorted({name for pattern in patterns for name in pattern["nodes"]})
    figure = Figure(figsize=(0.4 + 2 * len(sizes), 2.5 * len(classes)))
    grid = figure.subplots(len(classes), len(sizes), squeeze=False)
    figure.subplots_adjust(
        0.4 / figure.get_figwidth(), 0.55 / figure.get_figheight(), 0.99, 1 - 0.3 / figure.get_figheight(), 0.05, 0.55
    )
    for row, name in zip(grid, classes, strict=True):
        figure.text(
            0.01,
            sum(row[0].get_position().intervaly) / 2,
            name,
            rotation=90,
            va="center",
            weight="bold",
            parse_math=False,
        )
        for axes, size in zip(row, sizes, strict=True):
            if (pattern := best.get((name, size))) is None:
                axes.axis("off")
                continue
            graph, names = nx.Graph(pattern["edges"] or {0: []}), pattern["nodes"]
            draw_graph(axes, graph, names, type_colours(names, every), 260)
            axes.set_title(f"probability {pattern['probability']:.3f}, margin {pattern['margin']:.1f}", size=8)
            occurs = sorted(pattern["occurs"].items(), key=lambda pair: pair[0] != name)[:2]
            lines = [f"in {found} of {total} {label}" for label, (found, total) in occurs]
            axes.text(0, -1.4, "\n".join(lines), ha="center", va="top", size=7.5, color="#555555", parse_math=False)
    return figure


def draw_item(item: dict[str, Any]) -> Figure:
    """The graph, or the strongest edges around a node, beside the features that matter most."""
    figure, names, centre = Figure(figsize=(9, 4.6), layout="tight"), item["nodes"], item["centre"]
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    whole, strongest = nx.empty_graph(len(names)), max(item["edge_importance"], default=0) or 1
    bonds = item["bonds"] or [None] * len(item["edges"])
    for edge, weight, bond in zip(item["edges"], item["edge_importance"], bonds, strict=True):
        whole.add_edge(*edge, weight=weight / strongest, importance=weight / strongest, bond=bond)
    shown = (
        set(whole) if centre is None and len(names) <= 150 else {centre if centre is not None else item["edges"][0][0]}
    )
    while len(shown) < MAX_NODES and (border := list(nx.edge_boundary(whole, shown, data="weight"))):
        shown.add(max(border, key=lambda edge: edge[2])[1])
    graph = whole.subgraph(shown)
    colours = (
        type_colours(names, sorted(set(names)))
        if centre is None
        else ["#ffd54f" if node == centre else "#e8eaf6" for node in range(len(names))]
    )
    draw_graph(left, graph, names, colours, 230)
    scale = ScalarMappable(Normalize(0, strongest), IMPORTANCE)
    figure.colorbar(
        scale, ax=left, shrink=0.7, label="Importance of the bond" if item["bonds"] else "Importance of the edge"
    )
    title = f"{item['item'][:40]}: {item['class']} " + (
        f"= {item['value']:.3g}" if "value" in item else f"(probability {item['probability']:.3f})"
    )
    if fidelity := item["fidelity"]:
        title += "\n{}; top {edges} edges: fidelity+ {plus:.2f}, fidelity- {minus:.2f}".format(
            item["method"], **fidelity
        )
    left.set_title(title, size=10, parse_math=False)
    features = dict(list(item["features"].items())[:10])
    right.barh(range(len(features)), list(features.values()), color="#d7301f")
    right.set_yticks(range(len(features)), [name[:28] for name in features], size=8, parse_math=False)
    right.set(xlabel="Importance of the feature", xlim=(0, 1), ylim=(9.6, -0.6))
    right.spines[["top", "right"]].set_visible(False)
    return figure
