"""An adjacency matrix, as a square table or a Matrix Market file, turned into an edge list."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array

from hoplight.datasets.tables.formats import from_columns
from hoplight.datasets.tables.table import Table
from hoplight.messages import UserError

SMALLEST = 6  # A smaller square is as likely to be a few edges with their weights and times.


def as_matrix(table: Table) -> tuple[Any, pa.Array | None] | None:
    """The matrix and its labels, if the table is square once any labels are set aside."""
    table = table if table.headless is None else table.headless
    if len(table.columns) < SMALLEST or abs(len(table) - len(table.columns)) > 2:
        return None
    rows = np.array([column.to_pylist() for column in table.columns], object).T
    rows = rows if table.header is None else np.vstack([table.header, rows])
    rows = rows if rows[:, -1].any() else rows[:, :-1]  # A separator may end each line.
    top, left = rows[0], rows[:, 0]
    if len(top) == len(left) and set(top[1:]) == set(left[1:]) and len(set(top[1:])) == len(top) - 1:
        position = {name: index for index, name in enumerate(top) if index}
        labels, body = left[1:], rows[1:, [position[name] for name in left[1:]]]
    elif len(left) == len(top) + 1 and len(set(top)) == len(top):
        labels, body = top, rows[1:]
    elif len(top) == len(left) + 1 and len(set(left)) == len(left):
        labels, body = left, rows[:, 1:]
    elif len(top) == len(left):
        labels, body = None, rows
    else:
        return None
    values, text = replace(table, columns=[pa.array(body.ravel(), pa.large_string())], header=["cell"]).numbers(0)
    if text.any():
        return None
    matrix = coo_array(np.nan_to_num(values).reshape(body.shape))
    return matrix, None if labels is None else pa.array(labels, pa.large_string())


def edge_list(path: Path, matrix: Any, labels: pa.Array | None, ids: pa.Array) -> Table:
    """Without labels, row i is the node numbered i, from 0 or 1, or else the node table's row i."""
    if labels is None:
        if matrix.shape != (len(ids), len(ids)):
            raise UserError(
                f"{path} is a {matrix.shape[0]:,} by {matrix.shape[1]:,} matrix without labels, but the node table has "
                f"{len(ids):,} rows. List every node there, in the matrix's order, or give an edge list."
            )
        numberings = (pc.cast(pa.array(np.arange(len(ids)) + first), ids.type) for first in (0, 1))
        labels = next((numbers for numbers in numberings if pc.all(pc.is_in(numbers, ids)).as_py()), ids)
    matrix.eliminate_zeros()
    names, columns = ["source", "target"], [labels.take(matrix.row), labels.take(matrix.col)]
    if (matrix.data != 1).any():
        names, columns = [*names, "weight"], [*columns, pc.cast(pa.array(matrix.data), ids.type)]
    table = from_columns(path, names, columns)
    table.notes.append(f"{path.name} is read as an adjacency matrix.")
    return table
