"""TUDataset (Morris et al., 2020): many small graphs in a few comma-separated files."""

import glob
import re
from pathlib import Path
from typing import Any

import torch

from hoplight.data import Columns, Dataset, GraphDataModule, assemble
from hoplight.data.dataset import refuse
from hoplight.data.sources import Archive, download, existing
from hoplight.messages import UserError

# The files hold numbers only. These are the meanings that their own READMEs give.
CLASSES = {
    "MUTAG": {"-1": "non-mutagenic", "1": "mutagenic"},
    "Mutagenicity": {"0": "mutagenic", "1": "non-mutagenic"},
}
ATOMS = {
    "MUTAG": ["C", "N", "O", "F", "I", "Cl", "Br"],
    "Mutagenicity": ["C", "O", "Cl", "H", "N", "F", "Br", "S", "P", "I", "Na", "K", "Li", "Ca"],
}
BONDS = {"MUTAG": ["aromatic", "single", "double", "triple"], "Mutagenicity": ["single", "double", "triple"]}


class TUDataModule(GraphDataModule):
    """Any TUDataset.

    Args:
        name: The data set to download, such as NCI1.
        path: Its zip archive or folder, in place of a download.
        attributes: Use the continuous node and edge attributes, where there are any.
    """

    url = "https://www.chrsmrrs.com/graphkerneldatasets/{}.zip"

    def __init__(
        self, name: str | None = None, path: str | None = None, attributes: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.name, self.path, self.attributes = name, path, attributes

    def default_model(self) -> str:
        return "graph-net"

    def files(self) -> list[Path]:
        if self.path is not None:
            return [existing(self.path)]
        if self.name is None or not re.fullmatch(r"\w[\w.-]*", self.name):
            raise UserError("--data tu needs --data.name, such as NCI1, or --data.path to an archive or folder.")
        return [download(self.url.format(self.name), f"tu/{self.name}.zip")]

    def read(self, *files: Path) -> Dataset:
        archive = Archive(files[0])
        name = Path(archive.find(f"{glob.escape(self.name or '') or '*'}_A.txt")).name[: -len("_A.txt")]
        stem = glob.escape(name)
        edge_index = archive.integers(f"{stem}_A.txt", columns=2).T - 1
        graph = archive.integers(f"{stem}_graph_indicator.txt", columns=1)[:, 0] - 1

        targets: dict[str, Any]
        if archive.matches(f"{stem}_graph_attributes.txt") and not archive.matches(f"{stem}_graph_labels.txt"):
            y = archive.numbers(f"{stem}_graph_attributes.txt")
            targets = {"classes": [f"target {i}" for i in range(y.size(1))], "kind": "values"}
        else:
            values, y = archive.integers(f"{stem}_graph_labels.txt", columns=1)[:, 0].unique(return_inverse=True)
            targets = {"classes": [CLASSES.get(name, {}).get(str(v), str(v)) for v in values.tolist()]}

        indicator = archive.name(f"{stem}_graph_indicator.txt")
        refuse(
            (graph < 0) | (graph >= len(y)),
            f"{indicator}: row {{}} names a graph that is not among the {len(y):,} labelled. Get a whole copy.",
            1,
        )
        refuse(graph.diff() < 0, f"{indicator}: row {{}} is out of order. List the nodes graph by graph.", 2)
        nodes = self.columns(archive, f"{stem}_node", len(graph), "atom", ATOMS.get(name))
        edges = self.columns(archive, f"{stem}_edge", edge_index.size(1), "bond", BONDS.get(name))
        return assemble(
            archive.name(f"{stem}_A.txt"),
            edge_index,
            nodes or len(graph),
            y,
            **targets,
            graph_sizes=graph.bincount(minlength=len(y)),
            edges=edges,
            about={"name": name},
        )

    def columns(self, archive: Archive, stem: str, rows: int, title: str, names: list[str] | None) -> Columns | None:
        labels, numbers = torch.empty(rows, 0, dtype=torch.long), None
        if archive.matches(f"{stem}_labels.txt"):
            labels = archive.integers(f"{stem}_labels.txt", rows)
        if self.attributes and archive.matches(f"{stem}_attributes.txt"):
            numbers = archive.numbers(f"{stem}_attributes.txt", rows)
        if names and labels.size(1) == 1 and numbers is None:
            unknown = (labels < 0) | (labels >= len(names))
            refuse(unknown, f"{archive.name(f'{stem}_labels.txt')}: row {{}} is no known {title}. Get a clean copy.", 1)
            return Columns(torch.empty(rows, 0), codes=labels, categories={title: names}, closed=True)
        if numbers is None and not labels.size(1):
            return None
        return Columns.from_integers(labels, [f"label {i}" for i in range(labels.size(1))], numbers)
