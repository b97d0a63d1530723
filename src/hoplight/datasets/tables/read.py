"""A table file as columns of text. pyarrow parses it; a look at the first lines finds the separator and any title."""

import csv
import functools
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from hoplight.data.sources import MAX_BYTES, unpack
from hoplight.datasets.tables.table import Table, is_number, plain
from hoplight.messages import UserError

SEPARATORS = "\t;,| "  # semicolons before commas, which may be decimal
COMMENT = re.compile(r"^[#%](?:[ \t#%].*)?$", re.MULTILINE)  # but #python may be an id
HEAD = 100  # lines
csv.field_size_limit(2**31 - 1)


def read_table(path: Path, usual: set[str]) -> Table:
    """`usual` are column names to be expected: a row that holds one is taken for the header, for now."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give a table: CSV, TSV, space-separated, gzipped or Parquet.")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _read_parquet(path)
    try:
        with path.open("rb") as file:
            text = io.TextIOWrapper(io.BytesIO(unpack(file, path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as Parquet.") from None
    comments = COMMENT.findall(text[:100_000])
    if text.startswith(("#", "%")) or "\n#" in text or "\n%" in text:
        text = COMMENT.sub("", text)

    start = len(text) - len(text.lstrip())
    sample = [line for line in text[start : start + 2**22].split("\n", HEAD)[:HEAD] if line.strip()]
    if not sample:
        raise UserError(f"{path} is empty. Check that it is the right file.")
    separator, width = _separator(sample)
    if separator == " " and any(run in text + "\n" for run in ("  ", " \n", "\n ", "\t")) or text.startswith(" "):
        text = _squeeze(text) if separator == " " else text.lstrip(" ")

    head = list(islice(_records(text, separator), HEAD))
    skipped, notes = _titles(path, [cells for _, cells in head], width, usual)
    first_line, names = head[skipped][0], None
    for cells in [
        *(_cells(comment.lstrip("#% "), separator) for comment in comments),
        *(row for _, row in head[:skipped]),
    ]:
        # A header behind a comment mark, or R's, which has no cell above the row names.
        if (
            len(cells) in (width, width - 1)
            and len(cells) > 1
            and 2 * sum(plain(cell) in usual for cell in cells) >= min(len(cells), 4)
        ):
            names = [""] * (width - len(cells)) + cells

    def lines() -> Iterator[int]:
        return (number for number, cells in _records(text, separator) if number >= first_line and len(cells) == width)

    columns = _parse(path, text, separator, width, first_line)
    table = Table(path, columns, lines, separator, notes)
    if any(plain(cell) in usual for cell in table.first_row()):
        return table.with_header(sure=False)
    return table.named(names) if names else table


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])


def _separator(lines: list[str]) -> tuple[str, int]:
    """The separator that cuts most lines into the same number of cells, and that number."""
    best = (len(lines) // 3, ",", 1)
    for separator in SEPARATORS:
        widths = Counter(len(_cells(line, separator)) for line in reversed(lines))
        width, rows = max(((w, n) for w, n in widths.items() if w > 1), key=lambda pair: pair[1], default=(1, 0))
        if rows > best[0] * (1.5 if separator == " " and best[2] > 1 else 1):  # spaces also occur inside cells
            best = rows, separator, width
    return best[1:]


def _squeeze(text: str) -> str:
    return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]{2,}|\t", " ", text))


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it starts."""
    reader, number = csv.reader((match[0] for match in re.finditer(r".*\n?", text)), delimiter=separator), 1
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield number, cells
        number = reader.line_num + 1


def _titles(path: Path, head: list[list[str]], width: int, usual: set[str]) -> tuple[int, list[str]]:
    """How many rows stand above the table. Each is reported, so none is lost in silence."""
    known = [len({plain(cell) for cell in cells} & usual) * (len(cells) == width) for cells in head[:10]]
    header = known.index(max(known))
    notes: list[str] = []
    for index, cells in enumerate(head):
        filled = [cell.strip() for cell in cells if cell.strip()]
        padded = width > 1 and len(filled) == 1 and bool(cells[0]) and (" " in filled[0] or index < header)
        above = index < header and all(plain(cell) in usual for cell in head[header])
        if all(map(is_number, filled)) or not (len(cells) != width or padded or above):
            return index, notes
        notes.append(f"{path.name}: {' '.join(filled)[:60]!r} stands above the table and is not a row.")
    raise UserError(f"{path} has no rows that look like a table. Check that it is the right file.")


def _parse(path: Path, text: str, separator: str, width: int, first_line: int) -> list[pa.Array]:
    def unless_comment(row: Any) -> str:
        return "skip" if row.text.startswith(("#", "%")) or not row.text.strip(f" \t{separator}") else "error"

    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer((text + "\n").encode()),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=first_line - 1, block_size=2**24),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values='"' in text, invalid_row_handler=unless_comment
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        for number, cells in _records(text, separator):
            if number >= first_line and len(cells) != width and not cells[0].startswith(("#", "%")):
                raise UserError(
                    f"{path}, row {number}: {len(cells)} cells where the table has {width}. "
                    "Complete the row, or put quotes around a cell that holds the separator."
                ) from None
        raise UserError(f"{path} cannot be read as a table: {error}. Save it again as CSV.") from None
    if text.count('"') % 2 and "\n" in table[width - 1][-1].as_py():  # it would swallow every later row
        raise UserError(
            f"{path}: a quote is never closed, in {table[width - 1][-1].as_py()[:30]!r}. Close or remove it."
        )
    columns = [pc.utf8_trim_whitespace(column).combine_chunks() for column in table.columns]
    filled = functools.reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
    return columns if pc.all(filled).as_py() else [column.filter(filled) for column in columns]


def _read_parquet(path: Path) -> Table:
    try:
        file = pyarrow.parquet.ParquetFile(path)
        if 8 * file.metadata.num_rows * file.metadata.num_columns > MAX_BYTES:
            raise UserError(
                f"{path} unpacks to more than {MAX_BYTES / 1e9:.1f} GB, a quarter of memory. Use a larger machine."
            )
        table, names, columns = file.read(), [], []
        for name, column in zip(table.column_names, table.columns, strict=True):
            parts = {name: column}
            if pa.types.is_nested(column.type):  # a vector in each cell
                size = pc.max(pc.list_value_length(column)).as_py() or 0
                parts = {f"{name} {index}": pc.list_element(column, index) for index in range(size)}
            names += ["" if part.startswith("__index_level_") else part for part in parts]
            columns += [pc.cast(part, pa.large_string()).fill_null("").combine_chunks() for part in parts.values()]
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{path} cannot be read as a Parquet table: {error}. Get a whole copy, with plain columns."
        ) from None
    if not columns:
        raise UserError(f"{path} is empty. Check that it is the right file.")
    return Table(path, columns, lambda: count(1), ",", []).named(names)
