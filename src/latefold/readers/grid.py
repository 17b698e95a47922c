"""The rows of a CSV file or a sheet: which is the header, and what it calls each column."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import multimode
from typing import Any, NamedTuple

from .columns import Columns, find_column, normalize_name

HEADER_WITHIN = 20  # rows

_NUMBER = re.compile(r"(?!(19|20)\d\d$)[-+]?\d[\d.,]*")  # but not a year, which may head a column


class Row(NamedTuple):
    """A row that is not empty, with the number that an editor shows for it. An empty cell is ""."""

    number: int
    cells: list[Any]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def extent(self) -> int:
        """How many cells there are, up to the last that is filled."""
        return max(place for place, cell in enumerate(self.cells, 1) if cell != "")


class Header:
    """The names of a table's columns, and the number of the row at which the table starts."""

    def __init__(self, start: int, cells: Sequence[Any], *, is_written: bool = True) -> None:
        self.start, self.is_written = start, is_written
        self._labels = [" ".join(str(cell).split()) for cell in cells]
        self._written = [normalize_name(label) for label in self._labels]
        self._seen: Counter[str] = Counter()
        self.names = [self._unique(name) for name in self._written]

    def _unique(self, name: str) -> str:
        self._seen[name] += 1
        return self._unique(f"{name}_{self._seen[name]}") if name and self._seen[name] > 1 else name

    def is_repeated_by(self, row: Row) -> bool:
        """Whether this row is the header, or a copy of it, as joined exports have."""
        if not self.is_written or row.number == self.start:
            return self.is_written
        written = (normalize_name(str(cell)) for cell in row.cells)
        return all(map(str.__eq__, written, self._written)) and row.filled >= sum(map(bool, self.names)) > 1

    def by_name(self, row: Row) -> dict[str, Any]:
        return dict(zip(self.names, row.cells, strict=False))

    def by_label(self, row: Row) -> list[tuple[str, Any]]:
        """Every cell, beside its column's name as the header spells it, or "" if it has none."""
        labels = self._labels if self.is_written else []
        return [(labels[at] if at < len(labels) else "", cell) for at, cell in enumerate(row.cells)]


def text_header(top: Sequence[Row], columns: Columns) -> Row | None:
    """The first row that names a text column, with only titles above it, which have fewer cells."""
    wanted, widest = columns.text or ["text"], 0
    for row in top:
        names = [normalize_name(str(cell)) for cell in row.cells]
        if widest <= max(row.filled - 1, 1) and any(find_column(names, name) for name in wanted):
            return row
        widest = max(widest, row.filled)
    return None


def find_header(top: Sequence[Row], columns: Columns) -> Header:
    """The header among a table's first rows. Without one, the columns are `column_1`, `column_2`, ..."""
    if row := text_header(top, columns):
        return Header(*row)
    wide = [row for row in top if row.filled > 1]
    extent, filled = _commonest(row.extent for row in wide), _commonest(row.filled for row in wide)
    for row, below in pairwise(top):
        # Titles and notes have gaps. A header may have a blank corner, and more gaps if it comes first.
        least = filled // 2 + 1 if row is top[0] else filled - (row.cells[0] == "")
        if row.extent >= extent and row.filled >= max(least, 2):
            if _holds_values(row, below):
                break
            return Header(*row)
    width = max(row.extent for row in top)
    return Header(top[0].number, [f"column_{at + 1}" for at in range(width)], is_written=False)


def _commonest(sizes: Iterable[int]) -> int:
    return max(multimode(sizes), default=0)


def _holds_values(row: Row, below: Row) -> bool:
    """Whether a row has a number, or begins as the next does, as `doc1` over `doc2`. Names do neither."""
    first, under = (re.sub(r"\d+", "0", str(each.cells[0])) for each in (row, below))
    return ("0" in first and first == under) or any(_NUMBER.fullmatch(str(cell)) for cell in row.cells)
