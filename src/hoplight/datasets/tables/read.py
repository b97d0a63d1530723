"""A table file as columns of text. pyarrow parses it; a look at the first lines finds the separator and any title."""

import csv
import functools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4 import UnicodeDammit

from hoplight.data.sources import MAX_BYTES, Archive, unpack
from hoplight.datasets.tables import formats
from hoplight.datasets.tables.table import Table, is_number, plain
from hoplight.messages import UserError

SEPARATORS = "\t;,| "  # semicolons before commas, which may be decimal
COMMENT = re.compile(r"^[#%](?:[ \t#%].*)?$", re.MULTILINE)  # but #python may be an id
HEAD = 100  # lines
csv.field_size_limit(2**31 - 1)


def read_table(path: Path, usual: set[str], role: str, missing: list[Any] | None = None) -> Table:
    """`usual` are column names to be expected. `role` is what to take from a file that holds several tables."""
    suffix = formats.suffix_of(path)
    with _reading(path):
        if suffix in formats.PARQUET:
            table = formats.read_parquet(path, MAX_BYTES)
        elif suffix in formats.GRAPHS:
            table = formats.read_graph_file(path, _content(path), role)
        elif suffix in (".sdf", ".sd"):
            table = formats.read_sdf(path, _content(path))
        elif suffix in formats.EXCEL:
            if suffix != ".xls":
                Archive(path)  # It is a zip archive, whose size this checks.
            table = _read_text(path, formats.excel_as_text(path, _content(path), role), usual)
        else:
            table = _read_text(path, _decode(path), usual)
    if missing is not None:
        as_floats = [f"{value}.0" for value in missing if isinstance(value, int)]
        table.missing = ["", *map(str, missing), *as_floats]
        if table.headless is not None:
            table.headless.missing = table.missing
    return table


def read_matrix(path: Path) -> Any:
    with _reading(path):
        return formats.read_matrix_market(_content(path))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give a file: {formats.READ}.")
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # Each library has exceptions of its own.
        raise UserError(f"{path} cannot be read: {str(error)[:150]}. Get a whole copy, or save it as CSV.") from error


def _content(path: Path) -> bytes:
    with path.open("rb") as file:
        return unpack(file, path, MAX_BYTES // 3)  # Parsing takes several times the size of the text.


def _decode(path: Path) -> str:
    text = UnicodeDammit(_content(path) or b"\n", user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text[:4096]:
        raise UserError(f"{path} is not text, and not a format that is read. Save it as one of: {formats.READ}.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_text(path: Path, text: str, usual: set[str]) -> Table:
    """A row that holds a usual name is taken for the header, for now."""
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
