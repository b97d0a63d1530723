"""Columns of text that can be found by name or position, and that can say where a bad cell is."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from hoplight.messages import UserError, nearest

Column = int | str
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"]
# Words and spreadsheet errors that may stand for "no value".
NO_VALUE = (
    r"(?i)^(unknown|unk|unlabell?ed|missing|none|null|nan|<na>|tbd|n[./]? ?[ad]\.?|[-–—.?*]+|#[a-z/0]+[!?]|#n/a"
    r"|not (available|applicable|known|determined|measured|tested|labell?ed))$"
)
NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
# Cells that leave no doubt which mark groups the thousands in their column.
GROUPED = {
    r"^[+-]?\d{1,3}(,\d{3})+(\.\d+|,\d{3})$": ",",
    r"^[+-]?\d{1,3}(\.\d{3})+(,\d+|\.\d{3})$": r"\.",
    r"^[+-]?\d{1,3}([\p{Zs}']\d{3})+([.,]\d+)?$": r"[\p{Zs}']",
}
WITH_UNIT = r"^[-+]?(\p{Sc} ?[\d.,]+|[\d.,]+ ?[%\p{Sc}]|\([\d.,]+\)|[\d.,]+-)$"


def plain(name: object) -> str:
    """A name without case, spaces or punctuation: `Node ID` is `node_id`."""
    return re.sub(r"[\W_]", "", str(name)).lower()


def words(name: str) -> set[str]:
    """`labelName` and `label_name` both give {"label", "name"}."""
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def listed(names: list[str]) -> str:
    return ", ".join(names[:40]) + (f" and {len(names) - 40:,} more" if len(names) > 40 else "")


def twins(values: list[str]) -> tuple[str, str] | None:
    """Two values that differ only in letter case, spacing, Unicode form or a last full stop."""
    first: dict[str, str] = {}
    for value in values:
        other = first.setdefault(" ".join(unicodedata.normalize("NFKC", value).casefold().rstrip(".").split()), value)
        if other != value:
            return other, value
    return None


def is_number(cell: str) -> bool:
    return bool(re.match(NUMBER, cell.replace(",", ".")))


def names_in(*options: Any) -> set[str]:
    """The column names among some options, as `read_table` takes them."""
    listed = (name for option in options for name in (option if isinstance(option, list | tuple) else [option]))
    return {plain(name) for name in listed if isinstance(name, str) and not is_number(name)} - {""}


@dataclass
class Table:
    path: Path
    columns: list[pa.Array]
    line_numbers: Callable[[], Iterator[int]]  # of each row in the file: slow, so only asked for in messages
    separator: str
    notes: list[str]
    header: list[str] | None = None
    headless: "Table | None" = None  # the other reading, while the header is only a guess
    missing: list[str] = field(default_factory=lambda: MISSING)

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def names(self) -> list[str]:
        return self.header or [f"column {index}" for index in range(len(self.columns))]

    def first_row(self) -> list[str]:
        return [column[0].as_py() for column in self.columns]

    def named(self, names: Iterable[str]) -> "Table":
        return replace(self, header=[re.sub(r"^Unnamed: \d+$", "", name.strip()) for name in names])

    def with_header(self, sure: bool = True) -> "Table":
        body = replace(
            self, columns=[c[1:] for c in self.columns], line_numbers=lambda: islice(self.line_numbers(), 1, None)
        )
        return replace(body.named(self.first_row()), headless=None if sure else self)

    def settle_header(self, given: bool | None, is_data: Callable[[list[str]], bool | None]) -> "Table":
        """Decide whether the first row is a header: by the option, by what the caller can tell, or by its types."""
        table = self
        if self.header is None or self.headless is not None:
            raw = self if self.headless is None else self.headless
            data = is_data(raw.first_row()) if given is None else not given
            if data is None:
                data = self.header is None and not raw.starts_unlike_the_rest()
            table = raw if data else raw.with_header()
            if not data and self.header is None and given is None:
                self.notes.append(
                    f"{self.path.name}: the first row ({', '.join(table.names[:4])}) is read as the header."
                )
        if not len(table):
            raise UserError(f"{self.path} has a header and no rows. Check that it is the right file.")
        return table

    def starts_unlike_the_rest(self) -> bool:
        """Text above numbers, or a word that never recurs in a column of repeated words."""
        for index, column in enumerate(self.columns):
            first, rest = column[0].as_py(), [cell for cell in column[1:1000].to_pylist() if cell not in self.missing]
            if index == 0 and first == "":
                return True
            if rest and first not in self.missing and not is_number(first):
                repeated = len(set(rest)) <= len(rest) / 2 and not pc.any(pc.equal(column[1:], first)).as_py()
                if repeated or all(map(is_number, rest)):
                    return True
        return False

    def find(self, given: Column | None, usual: Sequence[str] = (), option: str = "") -> int | None:
        """The column that an option names or, without the option, the first with a usual name."""
        keys = [plain(name) for name in self.names]
        if given is None:
            return next((keys.index(plain(name)) for name in usual if plain(name) in keys), None)
        if str(given) in self.names:
            return self.names.index(str(given))
        if re.fullmatch(r"-?\d+", str(given)):
            if -len(keys) <= int(given) < len(keys):
                return int(given) % len(keys)
        elif keys.count(plain(given)) == 1:
            return keys.index(plain(given))
        raise UserError(
            f"{self.path} has no column {given!r}.{nearest(str(given), self.names)} "
            f"Give --data.{option} one of {self.listing()}, or a position from 0."
        )

    def find_all(self, given: Column | Sequence[Column] | None, option: str) -> list[int]:
        if isinstance(given, str):
            given = [given] if given in self.names else [name.strip() for name in given.split(",")]
        found = (self.find(name, option=option) for name in ([given] if isinstance(given, int) else given or []))
        return [index for index in found if index is not None]

    def listing(self) -> str:
        return ", ".join(map(repr, self.names[:14])) + (", ..." if len(self.names) > 14 else "")

    def lines(self, rows: list[int]) -> list[int]:
        numbers = list(islice(chain(self.line_numbers(), repeat(0)), max(rows) + 1))
        return [numbers[row] for row in rows]

    def refuse(self, bad: Any, column: int, problem: str) -> None:
        """Raise at the first bad row. `problem` follows the cell's value."""
        if (rows := np.flatnonzero(np.asarray(bad))).size:
            value = self.columns[column][rows[0]].as_py()[:60]
            more = f" ({len(rows):,} such rows)" if len(rows) > 1 else ""
            raise UserError(
                f"{self.path}, row {self.lines([int(rows[0])])[0]}{more}: {self.names[column]} {value!r} {problem}"
            )

    def present(self, column: int) -> pa.Array:
        """The cells, with null for a gap."""
        cells = self.columns[column]
        return pc.if_else(pc.is_in(cells, pa.array(self.missing, cells.type)), None, cells)

    def numbers(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The cells as float64 with NaN for gaps, and which of them are not numbers at all."""
        cells = self.present(column)
        with suppress(pa.ArrowInvalid):
            return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False, writable=True), np.zeros(len(self), bool)
        for pattern, mark in GROUPED.items():
            if pc.any(pc.match_substring_regex(cells, pattern)).as_py():
                cells = pc.replace_substring_regex(cells, mark, "")
        commas = cells.filter(pc.match_substring_regex(cells, r"^[+-]?\d*,\d+([eE][+-]?\d+)?$"))
        if len(commas):
            if self.separator != ";" and pc.all(pc.match_substring_regex(commas, r"^[+-]?[1-9]\d{0,2},\d{3}$")).as_py():
                self.refuse(
                    pc.is_in(cells, commas), column, "could have a decimal or a thousands comma. Write it without."
                )
            cells = pc.replace_substring(cells, ",", ".")
        cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
        for word, digit in ("true", "1"), ("false", "0"):
            cells = pc.if_else(pc.equal(pc.utf8_lower(cells), word), digit, cells)
        good = pc.match_substring_regex(cells, NUMBER)
        values = pc.cast(pc.if_else(good, cells, None), pa.float64())
        return values.to_numpy(zero_copy_only=False, writable=True), ~np.asarray(good.fill_null(True))

    def mostly_numbers(self, column: int, values: np.ndarray, text: np.ndarray) -> bool:
        """Counting prices, percentages and accountants' negatives, so that they are refused and not taken for text."""
        units = pc.sum(pc.match_substring_regex(self.columns[column], WITH_UNIT)).as_py() if text.any() else 0
        return bool((~np.isnan(values)).sum() + units > text.sum() - units)

    def categories(self, column: int) -> tuple[Tensor, list[str]]:
        """Each row's position among the column's sorted values (-1 for a gap), and those values."""
        cells = self.present(column)
        values = cells.unique().drop_null().sort()
        return positions(cells, values), values.to_pylist()


def positions(cells: pa.Array, among: pa.Array) -> Tensor:
    """Where each cell is `among` some values, or -1."""
    return torch.from_numpy(np.asarray(pc.index_in(cells, among).fill_null(-1)).astype(np.int64))


def sorted_order(cells: pa.Array) -> Tensor:
    """Short before long, then by text, so that whole numbers count up. No result then depends on the rows' order."""
    keys = pa.table({"length": pc.binary_length(cells), "text": cells})
    order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")])
    return torch.from_numpy(np.asarray(order).astype(np.int64))
