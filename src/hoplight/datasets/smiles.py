"""A table of molecules as SMILES, with their labels."""

from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import torch

from hoplight.data import Columns, Dataset, GraphDataModule, assemble
from hoplight.data.sources import existing
from hoplight.data.targets import TaskName
from hoplight.datasets.molecules import ATOM, BOND, featurise, value_names
from hoplight.datasets.tables import roles
from hoplight.datasets.tables.read import read_table
from hoplight.datasets.tables.table import Column, Table, names_in, positions, sorted_order
from hoplight.engine.ops.sparse import offsets
from hoplight.messages import UserError

SMILES = ("smiles", "canonical_smiles", "isomeric_smiles", "smi", "mol")
IDS = ("id", "mol_id", "molecule_id", "compound_id", "cid", "name")


class SmilesDataModule(GraphDataModule):
    """Molecules, featurised by RDKit.

    Args:
        path: The table.
        target: The column, or columns, to predict; by default every column of 0 and 1.
        task: What the target is, if its values cannot tell.
        smiles: The SMILES column.
        id: The column that names a molecule in predictions; by default a usual one, else the SMILES.
        split: scaffold, random, or a column of train, val and test. By default such a column, else scaffold.
    """

    def __init__(
        self,
        path: str | None = None,
        target: int | list[int | str] | str | None = None,
        task: TaskName | None = None,
        smiles: Column | None = None,
        id: Column | None = None,
        split: Literal["scaffold", "random"] | Column | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.target, self.task, self.smiles, self.id, self.split_by = path, target, task, smiles, id, split

    def files(self) -> list[Path]:
        return [existing(self.path)]

    def read(self, *files: Path) -> Dataset:
        table = read_table(files[0], names_in(self.target, self.smiles, self.id, SMILES, IDS, roles.TARGETS))
        table = table.settle_header(
            None, lambda row: True if self.molecules_in(row) > 0 and table.header is None else None
        )
        column = self.smiles_column(table)
        id_column = table.find(self.id, IDS, "id")
        given = [] if self.split_by in ("scaffold", "random") else roles.split_columns(table, self.split_by)
        taken = {index for index in (column, id_column, *given) if index is not None}
        targets = roles.target_columns(table, self.target, taken, self.trained, flags=True)
        labels = roles.targets(table, targets, self.task, self.trained) | roles.splits(table, given, None)
        order = sorted_order(table.columns[column])
        labels = roles.reorder({**labels, "ids": table.columns[column if id_column is None else id_column]}, order)

        by_scaffold = not (given or self.trained or self.split_by == "random")
        explicit = bool(self.trained and self.trained["about"].get("name") == "Mutagenicity")
        molecules = featurise(table.columns[column].take(order.numpy()).to_pylist(), by_scaffold, explicit)
        if len(molecules.unreadable) == len(table):
            raise UserError(
                f"{table.path}: no cell of {table.names[column]!r} is a molecule. Give --data.smiles the right column."
            )
        labels["unreadable"] = unreadable = molecules.unreadable
        if unreadable:
            labels["y"][list(unreadable)] = -1 if labels["kind"] == "classes" else torch.nan
            lines = ", ".join(map(str, table.lines(sorted(order[list(unreadable)].tolist()))))
            table.notes.append(f"{len(unreadable):,} molecules cannot be read, and are not used. Rows: {lines}.")
        if by_scaffold:
            scaffolds = pa.array(molecules.scaffolds)
            labels["groups"] = positions(scaffolds, scaffolds.unique())
            table.notes.append(f"Split by {int(labels['groups'].max()) + 1:,} Murcko scaffolds.")

        sizes, bonds = torch.from_numpy(molecules.sizes), torch.from_numpy(molecules.bonds)
        pairs = bonds[:, 1:3] + offsets(sizes)[bonds[:, :1]]
        return assemble(
            table.path,
            torch.cat([pairs, pairs.flip(1)]).T,
            self.columns(torch.from_numpy(molecules.atoms), ATOM),
            edges=self.columns(bonds[:, 3:].repeat(2, 1), BOND),
            graph_sizes=sizes,
            notes=table.notes,
            about={"target": [table.names[index] for index in targets]},
            **labels,
        )

    def smiles_column(self, table: Table) -> int:
        named = table.find(self.smiles, SMILES, "smiles")
        counts = (self.molecules_in(cells[:20].to_pylist()) for cells in table.columns)
        return max(enumerate(counts), key=lambda pair: pair[1])[0] if named is None else named

    def molecules_in(self, cells: list[str]) -> int:
        return len(cells) - len(featurise([cell * (" " not in cell) for cell in cells], scaffolds=False).unreadable)

    def columns(self, values: torch.Tensor, names: tuple[str, ...]) -> Columns:
        columns = Columns.from_integers(values, list(names))
        columns.categories = {name: value_names(name, found) for name, found in columns.categories.items()}
        return columns
