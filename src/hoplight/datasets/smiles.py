"""A table of molecules as SMILES, with their labels."""

from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import torch

from hoplight.data import Columns, Dataset, GraphDataModule, assemble
from hoplight.data.dataset import as_bytes
from hoplight.data.molecules import ATOM, BOND, OGB_ATOM, OGB_BOND, featurise, value_names
from hoplight.data.sources import existing
from hoplight.data.targets import TaskName
from hoplight.datasets.tables import roles
from hoplight.datasets.tables.features import features, trained_features
from hoplight.datasets.tables.read import read_table
from hoplight.datasets.tables.table import Column, Table, listed, names_in, positions, sorted_order, words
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
        features: Columns, such as a temperature, to give to the model's head.
        ignore: Columns that make no difference, although rows of one molecule differ in them.
        missing: Cell values, besides the empty one, that mean a gap.
        ogb_features: Give atoms and bonds the features of OGB's molecule sets. For a model trained on one, it is on.
    """

    def __init__(
        self,
        path: str | None = None,
        target: int | list[int | str] | str | None = None,
        task: TaskName | None = None,
        smiles: Column | None = None,
        id: Column | None = None,
        split: Literal["scaffold", "random"] | Column | None = None,
        features: int | list[int | str] | str | None = None,
        ignore: int | list[int | str] | str | None = None,
        missing: list[int | str] | None = None,
        ogb_features: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.target, self.task, self.smiles, self.id, self.split_by = path, target, task, smiles, id, split
        self.features, self.ignore, self.missing = features, ignore, missing
        self.ogb_features = ogb_features

    def default_model(self) -> str:
        return "molecule-net"

    def files(self) -> list[Path]:
        return [existing(self.path)]

    def read(self, *files: Path) -> Dataset:
        table = read_table(
            files[0], names_in(self.target, self.smiles, self.id, SMILES, IDS, roles.TARGETS), "molecules", self.missing
        )
        table = table.settle_header(
            None, lambda row: True if self.molecules_in(row) > 0 and table.header is None else None
        )
        column = self.smiles_column(table)
        id_column = table.find(self.id, IDS, "id")
        given = (
            []
            if self.split_by in ("scaffold", "random")
            else roles.split_columns(table, self.split_by, self.ignore, bool(self.trained or self.features))
        )
        taken = {index for index in (column, id_column, *given) if index is not None}
        asked = [] if self.trained else table.find_all(self.features, "features")
        targets = roles.target_columns(table, self.target, taken | set(asked), self.trained, flags=True)
        labels = roles.targets(table, targets, self.task, self.trained, self.missing) | roles.splits(table, given, None)
        order = sorted_order(table.columns[column])
        labels = roles.reorder({**labels, "ids": table.columns[column if id_column is None else id_column]}, order)

        by_scaffold = not (given or self.trained or self.split_by == "random")
        explicit = bool(self.trained and self.trained["about"].get("name") == "Mutagenicity")
        molecules = featurise(
            table.columns[column].take(order.numpy()).to_pylist(), by_scaffold, explicit, self.ogb_features
        )
        if len(molecules.unreadable) == len(table):
            raise UserError(
                f"{table.path}: no cell of {table.names[column]!r} is a molecule. Give --data.smiles the right column."
            )
        labels["unreadable"] = unreadable = molecules.unreadable
        if leaked := set(asked) & {*taken, *targets}:
            raise UserError(
                f"{table.names[leaked.pop()]!r} is the target, molecule, id or split. Take it out of --data.features."
            )
        if self.trained and "graphs" in self.trained:
            graphs, bad_rows = trained_features(table, self.trained["graphs"])
            labels["graphs"] = graphs.take(order)
            unreadable |= {int(labels["order"][row]): why for row, why in bad_rows.items()}
        elif asked:
            labels["graphs"] = features(table, asked, [], asked=True).take(order)
        names = pa.array(molecules.canonical)
        copies = positions(names, names.unique())
        if not self.trained:
            used = {*taken, *targets, *asked, *table.find_all(self.ignore, "ignore")}
            unused = [index for index, name in enumerate(table.names) if name and index not in used]
            self.refuse_conditions(table, unused, copies[labels["order"]])
            if unused:
                table.notes.append(
                    f"Columns left out: {listed([table.names[i] for i in unused])}. --data.features uses one."
                )
        if not by_scaffold and len(copies.unique()) < len(copies):
            labels["copies"] = copies
        if unreadable:
            labels["y"][list(unreadable)] = -1 if labels["kind"] == "classes" else torch.nan
            lines = listed([str(line) for line in table.lines(sorted(order[list(unreadable)].tolist()))])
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
            self.columns(torch.from_numpy(molecules.atoms), OGB_ATOM if self.ogb_features else ATOM),
            edges=self.columns(bonds[:, 3:].repeat(2, 1), OGB_BOND if self.ogb_features else BOND),
            graph_sizes=sizes,
            smiles=as_bytes(["" if row in unreadable else text for row, text in enumerate(molecules.canonical)]),
            notes=table.notes,
            about={"target": [table.names[index] for index in targets]},
            **labels,
        )

    def smiles_column(self, table: Table) -> int:
        if (named := table.find(self.smiles, SMILES, "smiles")) is not None:
            return named
        counts = [self.molecules_in(cells[:20].to_pylist()) for cells in table.columns]
        full = [table.names[index] for index, count in enumerate(counts) if count > 0.8 * min(20, len(table))]
        if len(full) > 1:
            raise UserError(
                f"{table.path} has molecules in {listed(full)}. Give --data.smiles the one to use and, "
                "to tell the model of another, --data.features that one."
            )
        return counts.index(max(counts))

    def refuse_conditions(self, table: Table, unused: list[int], molecule: torch.Tensor) -> None:
        """If many rows repeat a molecule and differ in another column, the target may depend on that column."""
        for column in unused if len(molecule.unique()) < 0.95 * len(table) else ():
            codes, values = table.categories(column)
            is_name = len(values) > 0.9 * len(table) and not table.mostly_numbers(column, *table.numbers(column))
            chosen_against = self.smiles is not None and self.molecules_in(values[:20]) > 0.8 * len(values[:20])
            variants = torch.stack([molecule, codes]).unique(dim=1).size(1) - len(molecule.unique())
            if variants > 0.05 * len(table) and not (is_name or chosen_against or "id" in words(table.names[column])):
                name = table.names[column]
                raise UserError(
                    f"{table.path}: rows of one molecule differ in {name!r}. Give --data.features {name!r} if the "
                    f"target depends on it, or --data.ignore {name!r}."
                )

    def molecules_in(self, cells: list[str]) -> int:
        return len(cells) - len(featurise(["" if " " in cell else cell for cell in cells], scaffolds=False).unreadable)

    def columns(self, values: torch.Tensor, names: tuple[str, ...]) -> Columns:
        columns = Columns.from_integers(values, list(names))
        columns.categories = {name: value_names(name, found) for name, found in columns.categories.items()}
        return columns
