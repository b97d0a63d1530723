"""The Open Graph Benchmark's raw layouts (Hu et al., 2020), node-level and graph-level, read without `ogb`."""

import csv
import re
from pathlib import Path

import torch

from hoplight.data import Columns, Dataset, assemble
from hoplight.data.dataset import as_bytes, refuse
from hoplight.data.sources import Archive
from hoplight.data.splits import given_split
from hoplight.data.targets import from_numbers, no_labels, without_marks
from hoplight.datasets.file import FileDataModule
from hoplight.engine.ops.sparse import offsets


class OGBDataModule(FileDataModule):
    """An OGB data set."""

    def read(self, *files: Path) -> Dataset:
        return self.read_archive(Archive(files[0]))

    def read_archive(self, archive: Archive, class_names: list[str] | None = None) -> Dataset:
        sizes = archive.integers("raw/num-node-list.csv*", columns=1)[:, 0]
        edge_counts = archive.integers("raw/num-edge-list.csv*", len(sizes), columns=1)[:, 0]
        refuse((sizes < 0) | (edge_counts < 0), f"{archive.path}: graph {{}} has a negative size. Get a clean copy.")
        pairs = archive.integers("raw/edge.csv*", int(edge_counts.sum()), columns=2)
        graph, where = torch.repeat_interleave(edge_counts), archive.name("raw/edge.csv*")
        outside = ((pairs < 0) | (pairs >= sizes[graph, None])).any(1)
        refuse(outside, f"{where}: row {{}} names a node that its graph does not have. Get a clean copy.", 1)

        many = bool(archive.matches("raw/graph-label.csv*"))
        items = len(sizes) if many else int(sizes.sum())
        if self.reads_links and not many:
            return assemble(
                where,
                (pairs + offsets(sizes)[graph, None]).T,
                self.columns(archive, "node", items, many) or items,
                **no_labels(items),
                directed=self.directed,
            )
        labels = archive.numbers(f"raw/{'graph' if many else 'node'}-label.csv*", items, gaps=True)
        labels = (
            labels
            if self.trained and self.missing is None
            else without_marks(archive.path, labels, self.task, self.missing)
        )
        # In OGB each column is a task of its own, also if the rows happen to look one-hot.
        are_flags = labels.size(1) > 1 and set(labels.nan_to_num().unique().tolist()) <= {0, 1}
        task = "multilabel" if are_flags and self.task is None else self.task
        targets = from_numbers(archive.path, labels, task, self.trained, class_names=class_names)
        if targets["kind"] == "labels" and _scored_by_precision(where, labels.shape):
            targets["metric"] = "ap"
        parts = [archive.integers(f"split/*/{name}.csv*", columns=1)[:, 0] for name in ("train", "valid", "test")]
        return assemble(
            where,
            (pairs + offsets(sizes)[graph, None]).T,
            self.columns(archive, "node", int(sizes.sum()), many) or int(sizes.sum()),
            **targets,
            graph_sizes=sizes if many else None,
            edges=self.columns(archive, "edge", len(pairs), many),
            directed=self.directed,
            smiles=_smiles(archive, items) if many else None,
            splits=given_split(archive.path, items, *parts)[None],
        )

    def columns(self, archive: Archive, what: str, rows: int, many: bool) -> Columns | None:
        if not archive.matches(f"raw/{what}-feat.csv*"):
            return None
        return Columns.from_matrix(archive.numbers(f"raw/{what}-feat.csv*", rows), what, many)


def _smiles(archive: Archive, count: int) -> torch.Tensor | None:
    """OGB's molecule sets list their SMILES beside the graphs."""
    if not archive.matches("mapping/mol.csv*"):
        return None
    rows = csv.DictReader(archive.read("mapping/mol.csv*").decode(errors="replace").splitlines())
    smiles = [row["smiles"].strip() for row in rows if row.get("smiles")]
    return as_bytes(smiles) if len(smiles) == count else None


def _scored_by_precision(path: str, shape: torch.Size) -> bool:
    """OGB scores ogbg-molpcba and ogbg-molmuv by average precision. A renamed copy is known by its size."""
    named = re.search(r"(mol|\b|_)(pcba|muv)(\.zip)?/([^/]+/)?raw/", path.lower())
    return bool(named) or tuple(shape) in ((437_929, 128), (93_087, 17))
