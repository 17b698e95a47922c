"""CSV and TSV: a row is one document. The header's place and the separator are found from its names."""

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from . import numerals
from .columns import Columns, TableLayout, normalize_name
from .record import Record

_HEADER_WITHIN = 20  # rows


class _Header(NamedTuple):
    line: int
    names: list[str]
    separator: str

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))


def read(path: Path, columns: Columns) -> Iterator[Record]:
    csv.field_size_limit(2**31 - 1)  # the default, 128 KiB, is less than a long article
    header = _header(path, columns)
    layout = TableLayout(path, header.names, columns)
    if twice := [name for name in layout.metadata if header.names.count(name) > 1]:
        raise ValueError(f"two columns are named {twice[0]!r}; rename one")

    def find_marks(quoted: bool) -> dict[str, str]:
        rows = (row for _, row in _rows(path, header, layout, quoted))
        names = [name for name in layout.metadata if name != "title"]
        return numerals.decimal_marks(rows, names, usual=None if header.separator == ";" else ".")

    try:
        quoted, marks = True, find_marks(True)
    except _BadQuote:
        if header.separator != "\t":
            raise
        quoted, marks = False, find_marks(False)  # TSV proper has no quoting, so a cell may begin with "
    for number, (line, row) in enumerate(_rows(path, header, layout, quoted), 1):
        try:
            record = layout.record(number, row)
        except ValueError as error:
            raise ValueError(f"line {line} {error}") from error
        for name in marks.keys() & record.metadata.keys():
            record.metadata[name] = numerals.number(row[name], marks[name])
        yield record


class _BadQuote(ValueError):
    pass


def _cells(path: Path, separator: str, *, quoted: bool, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the number of its first line."""
    with path.open(encoding="utf-8-sig") as file:
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        rows = csv.reader(file, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for row in rows:
                if any(cells := [cell.strip() for cell in row]):
                    yield line, cells
                line = rows.line_num + 1
        except csv.Error as error:
            raise _BadQuote(
                f'line {line} has a quotation mark that is not closed, or not doubled ("") within its cell'
            ) from error


def _header(path: Path, columns: Columns) -> _Header:
    """The first row that names a text column and is wider than those above, or else a typical row."""
    wanted = {normalize_name(name) for name in columns.text or ["text"]}
    usual = "\t" if path.suffix.lower() == ".tsv" else ","
    rows = [
        _Header(line, [normalize_name(cell) for cell in cells], separator)
        for separator in dict.fromkeys(usual + ",;\t|")
        for line, cells in islice(_cells(path, separator, quoted=True, strict=False), _HEADER_WITHIN)
    ]
    if not rows:  # a failed export leaves an empty file, which must not cause its documents' deletion
        raise ValueError("the file is empty, without even a header")
    for row in sorted(rows, key=lambda row: (row.line, -row.width)):
        # A title line has fewer cells than the header. It may hold commas, but no other separator.
        most = {";": 1, "\t": 1, row.separator: max(row.width - 1, 1)}
        above = (each for each in rows if each.line < row.line and each.separator in most)
        if wanted & set(row.names) and all(each.width <= most[each.separator] for each in above):
            return row
    widths = Counter((row.separator, row.width) for row in rows if row.width > 1)
    return max(rows, key=lambda row: (widths[row.separator, row.width], -row.line))


def _rows(
    path: Path, header: _Header, layout: TableLayout, quoted: bool
) -> Iterator[tuple[int, dict[str, str]]]:
    names = header.names
    most = max(place for place, name in enumerate(names, 1) if name)
    least = max(names.index(name) + 1 for name in [layout.id, *layout.text] if name)
    for line, cells in _cells(path, header.separator, quoted=quoted, strict=True):
        is_header = all(map(str.__eq__, map(normalize_name, cells), names)) and len(cells) >= most > 1
        if line <= header.line or is_header:
            continue  # joined exports repeat their header
        if len(cells) < least or any(cells[most:]):
            raise ValueError(
                f"line {line} does not have the {most} cells of the header on line {header.line}; "
                f"put quotation marks around a cell that holds {header.separator!r} or a line break"
            )
        yield line, dict(zip(names, cells, strict=False))
