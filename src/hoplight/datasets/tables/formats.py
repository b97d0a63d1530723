"""Files other than delimited text, each read by one library call."""

import io
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from hoplight.datasets.tables.table import Table
from hoplight.messages import UserError, require

EXCEL, PARQUET = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq")
GRAPHS = (".graphml", ".gml", ".gexf")
READ = "CSV or other delimited text, Parquet, Excel, GraphML, GML, GEXF, Matrix Market and SDF"
NOT_READ = {
    "JSON": ".json .jsonl .cyjs",
    "a pickle": ".pkl .pickle .gpickle .pt .pth",
    "HDF5": ".h5 .hdf5 .h5ad .loom",
    "NumPy": ".npy .npz",
    "MATLAB": ".mat",
    "R data": ".rds .rda .rdata",
    "Graphviz": ".dot .gv",
    "Pajek": ".net .paj",
    "XML": ".xml .xgmml .html",
    "an archive": ".zip .tar .tgz .7z .bz2 .xz .rar",
    "Arrow": ".feather .arrow",
    "a database": ".db .sqlite",
    "a structure file": ".mol .mol2 .pdb .xyz .cif",
}


def suffix_of(path: Path) -> str:
    """Without any .gz. A format that we do not read is refused by name."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    for name, suffixes in NOT_READ.items():
        if suffix in suffixes.split():
            raise UserError(f"{path} is {name}, a format that is not read as a table. Save it as one of: {READ}.")
    return suffix


def excel_as_text(path: Path, content: bytes, role: str) -> str:
    """The sheet that is named for the `role`, or the only one."""
    import pandas as pd

    sheets = pd.read_excel(io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="calamine")
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    chosen = [name for name in filled if role.rstrip("s") in name.lower()] or list(filled)
    if len(chosen) > 1:
        raise UserError(f"{path} has the sheets {', '.join(chosen)}. Name the one to read {role!r}, or save it alone.")
    return filled[chosen[0]].to_csv(sep="\t", header=False, index=False) if chosen else ""


def read_graph_file(path: Path, content: bytes, role: str) -> Table:
    """Its nodes or its edges, with their attributes."""
    import networkx as nx

    suffix, file = suffix_of(path), io.BytesIO(content)
    graph = nx.read_gml(file, label=None) if suffix == ".gml" else getattr(nx, f"read_{suffix[1:]}")(file)
    names = {node: values.get("label") for node, values in graph.nodes(data=True)}
    # In these two formats `label` is a node's name, unless it repeats, as a class does.
    named = suffix != ".graphml" and None not in names.values() and len(set(names.values())) == len(names)
    ids = names if named and suffix == ".gml" else {node: node for node in graph}
    if role == "nodes":
        hidden = {"label"} if named else set()
        return _from_rows(
            path, [{"id": ids[node]} | _without(values, hidden | {"id"}) for node, values in graph.nodes(data=True)]
        )
    edges = graph.edges(data=True)
    return _from_rows(
        path,
        [{"source": ids[a], "target": ids[b]} | _without(values, {"id", "source", "target"}) for a, b, values in edges],
    )


def read_matrix_market(content: bytes) -> Any:
    from scipy.io import mmread
    from scipy.sparse import coo_array

    return coo_array(mmread(io.BytesIO(content)))


def read_sdf(path: Path, content: bytes) -> Table:
    """A row for each molecule: its SMILES, its name and its properties."""
    require("rdkit", "smiles")
    from rdkit import Chem, rdBase

    rows = []
    with rdBase.BlockLogs():
        for molecule in Chem.ForwardSDMolSupplier(io.BytesIO(content)):
            if molecule is None:
                rows.append({"smiles": "unreadable record"})
                continue
            properties = {name: molecule.GetProp(name) for name in molecule.GetPropNames() if name.lower() != "smiles"}
            title = {"name": molecule.GetProp("_Name")} if molecule.GetProp("_Name").strip() else {}
            rows.append({"smiles": Chem.MolToSmiles(molecule)} | title | properties)
    return _from_rows(path, rows)


def read_parquet(path: Path, limit: int) -> Table:
    file = pyarrow.parquet.ParquetFile(path)
    if 8 * file.metadata.num_rows * file.metadata.num_columns > limit:
        raise UserError(f"{path} unpacks to more than {limit / 1e9:.1f} GB, too much for memory. Use a larger machine.")
    table, names, columns = file.read(), [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        parts = {name: column}
        if pa.types.is_nested(column.type):  # Each cell is a vector.
            size = pc.max(pc.list_value_length(column)).as_py() or 0
            parts = {f"{name} {index}": pc.list_element(column, index) for index in range(size)}
        names += ["" if part.startswith("__index_level_") else part for part in parts]
        columns += [pc.cast(part, pa.large_string()).fill_null("").combine_chunks() for part in parts.values()]
    return from_columns(path, names, columns)


def from_columns(path: Path, names: list[str], columns: list[Any]) -> Table:
    if not columns:
        raise UserError(f"{path} is empty. Check that it is the right file.")
    return Table(path, columns, lambda: count(1), ",", []).named(names)


def _from_rows(path: Path, rows: list[dict[str, Any]]) -> Table:
    names = list(dict.fromkeys(name for row in rows for name in row))
    columns = [pa.array([str(row.get(name, "")).strip() for row in rows], pa.large_string()) for name in names]
    return from_columns(path, names, columns)


def _without(values: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """Nested values are how a drawing program placed and coloured it."""
    return {name: value for name, value in values.items() if name not in names and not isinstance(value, dict)}
