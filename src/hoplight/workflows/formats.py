"""Tables for spreadsheets and papers, in which users' text stays text."""

import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow.parquet

from hoplight.files import replacing
from hoplight.messages import UserError, log

# What a spreadsheet would run, but not a plain number. Text that already looks escaped is escaped again.
FORMULA = re.compile(r"^(?![+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$)(?='*[=+\-@\t\r])")


def write_table(frame: pd.DataFrame, path: Path, report: bool = False) -> None:
    """Parquet, verbatim, if the name says so. Otherwise CSV, with an apostrophe before any formula."""
    with replacing(path, report) as file:
        if path.suffix.lower() in (".parquet", ".pq"):
            frame.to_parquet(file, index=False)
            return
        text = frame.select_dtypes(exclude="number").map(
            lambda cell: FORMULA.sub("'", cell) if isinstance(cell, str) else cell
        )
        separator, packing = "\t" if ".tsv" in path.suffixes else ",", "gzip" if path.suffix == ".gz" else None
        frame.assign(**text).to_csv(file, sep=separator, index=False, compression=packing)


def write_predictions(frame: pd.DataFrame, out: Path | None) -> pd.DataFrame:
    if out:
        write_table(frame, out.expanduser())
        log.info(f"Wrote {len(frame):,} rows to {out}.")
    return frame


def refuse_overwriting(out: Path | None, inputs: list[Path], are_ours: Callable[[list[str]], bool]) -> None:
    """Only earlier predictions are replaced. They are known by their columns, as they may lie in any folder."""
    if out is None or not (out := out.expanduser()).exists():
        return
    if any(path.exists() and out.samefile(path) for path in inputs):
        raise UserError(f"--out {out} is an input, and would be overwritten. Give another name.")
    if not are_ours(_read_header(out)):
        raise UserError(
            f"--out {out} holds something other than predictions, and would be overwritten. Give another name."
        )


def _read_header(path: Path) -> list[str]:
    """The columns of a file that `write_table` could have written, or none."""
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return pyarrow.parquet.read_schema(path).names
        return list(pd.read_csv(path, sep="\t" if ".tsv" in path.suffixes else ",", nrows=0).columns)
    except Exception:  # It may be any file at all.
        return []


def markdown(rows: list[list[str]]) -> str:
    cells = [[re.sub(r"([\\|*_`<\[])", r"\\\1", cell) for cell in row] for row in rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in [cells[0], ["---"] * len(rows[0]), *cells[1:]])


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
