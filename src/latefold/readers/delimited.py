"""CSV and TSV: a row is one document. The separator is found from the first rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from . import numerals
from .columns import Columns, TableLayout
from .decoding import open_text
from .grid import HEADER_WITHIN, Header, Row, find_header, text_header
from .record import Record

_NO_SEPARATOR = "\x1f"  # csv needs one, even for a single column


class _BadQuote(ValueError):
    pass


def read(path: Path, columns: Columns) -> Iterator[Record]:
    csv.field_size_limit(2**31 - 1)  # the default, 128 KiB, is less than a long article
    with open_text(path) as file:
        separator = _separator(file, "\t" if ".tsv" in path.name.lower() else ",", columns)
        quoted = separator != "\t" or _is_quoted(file)
        top = _top(file, separator, quoted=quoted)
        header = find_header(top, columns)
        if separator == "\t" and not header.is_written and not columns.text and _is_collection(top):
            header = Header(header.start, ["id", "text", "title"][: len(header.names)], is_written=False)
        layout = TableLayout(f"{path}#", header.names, columns)

        def body() -> Iterator[Row]:
            return _body(_rows(file, separator, quoted=quoted), header, layout, separator)

        names = [name for name in layout.metadata if name != "title"]
        numeric = numerals.numeric_columns(map(header.by_name, body()), names, decimal_comma=separator == ";")
        for number, row in enumerate(body(), 1):
            try:
                record = layout.record(number, header.by_name(row), header.by_label(row))
            except ValueError as error:
                raise ValueError(f"line {row.number} {error}") from error
            for name in numeric & record.metadata.keys():
                record.metadata[name] = numerals.number(record.metadata[name])
            yield record


def _rows(file: TextIO, separator: str, *, quoted: bool = True, strict: bool = True) -> Iterator[Row]:
    """The file's rows from its start, each with the number of its first line."""
    file.seek(0)
    lines = (line.rstrip("\r\n") + "\n" for line in file)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    rows = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield Row(line, cells)
            line = rows.line_num + 1
    except csv.Error as error:
        raise _BadQuote(
            f'line {line} has a quotation mark that is not closed, or not doubled ("") within its cell'
        ) from error


def _top(file: TextIO, separator: str, *, quoted: bool = True) -> list[Row]:
    if top := list(islice(_rows(file, separator, quoted=quoted, strict=False), HEADER_WITHIN)):
        return top
    # A failed export leaves an empty file, which must not cause its documents' deletion.
    raise ValueError("the file is empty, without even a header")


def _separator(file: TextIO, usual: str, columns: Columns) -> str:
    """The separator under which a header names a text column, or else the most rows are equally wide."""
    tops = {separator: _top(file, separator) for separator in dict.fromkeys(usual + ",;\t|")}
    headers = {}
    for separator, top in tops.items():
        # A title above the header may hold commas, but no other separator.
        others = [row for other in ";\t" if other != separator for row in tops[other] if row.filled > 1]
        if (header := text_header(top, columns)) and all(row.number >= header.number for row in others):
            headers[separator] = header.number, -header.filled
    if headers:
        return min(headers, key=headers.__getitem__)
    best = max("\t;,|", key=lambda separator: _equally_wide(tops[separator]))
    return best if _equally_wide(tops[best]) else _NO_SEPARATOR


def _equally_wide(top: list[Row]) -> int:
    """How many rows have the commonest number of cells; 0 if the separator only turns up here and there."""
    widths = [len(row.cells) for row in top]
    for width, count in Counter(width for width in widths if width > 1).most_common(1):
        table = widths[widths.index(width) :]
        if count >= min(2, len(top)) and table.count(1) < count:
            return count
    return 0


def _is_quoted(file: TextIO) -> bool:
    """Whether a TSV quotes its cells, as spreadsheets do. In TSV proper, a quotation mark is just text.

    It does not if that would be malformed, or would join the cells of lines that are each a whole row.
    """
    try:
        quoted = Counter(len(row.cells) for row in _rows(file, "\t"))
    except _BadQuote:
        return False
    literal: Counter[int] = Counter()
    widths: set[int] = set()  # of the last row before any quotation mark, and of all after it
    has_marks = False
    for row in _rows(file, "\t", quoted=False):
        literal[len(row.cells)] += 1
        has_marks = has_marks or any('"' in cell for cell in row.cells)
        if not has_marks:
            widths.clear()
        widths.add(len(row.cells))
    return literal == quoted or len(widths) > 1


def _is_collection(top: list[Row]) -> bool:
    """Whether rows without a header are in ColBERT's layout: an id, a passage and perhaps a title."""
    ids, width = [row.cells[0] for row in top], max(row.extent for row in top)
    if width == 3 and ids != [str(number) for number in range(len(ids))]:
        return False
    has_ids = len(set(ids)) == len(ids) and all(re.fullmatch(r"([^\W\d][\w-]*)?\d+", id) for id in ids)
    return width in (2, 3) and has_ids and any(" " in cell for row in top for cell in row.cells[1:2])


def _body(rows: Iterator[Row], header: Header, layout: TableLayout, separator: str) -> Iterator[Row]:
    """The rows under the header. One whose cells may have slipped into other columns is refused."""
    names = header.names
    most = max(place for place, name in enumerate(names, 1) if name) if layout.text else len(names)
    least = max((names.index(name) + 1 for name in [layout.id, *layout.text] if name), default=0)
    for row in rows:
        if row.number < header.start or header.is_repeated_by(row):
            continue
        if len(row.cells) < least or (any(row.cells[most:]) and (header.is_written or layout.text)):
            raise ValueError(
                f"line {row.number} does not have the {most} cells of line {header.start}; "
                f"put quotation marks around a cell that holds {separator!r} or a line break"
            )
        yield row
