"""Which columns of a table are the id, the text and the metadata. Every tabular format goes through here."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .cells import labelled
from .record import Record


@dataclass(frozen=True)
class Columns:
    """A choice of columns, by name in any letter case. What is left out takes its default.

    `id` is `_id` or `id`; without one, or if it is "", rows are numbered. `text` is `title` and `text`.
    A table with no `text` column has all of a row's cells as its text, and numbered rows.
    `metadata` is all the others. `vectors` holds token vectors, in Parquet.
    """

    id: str | None = None
    text: Sequence[str] = ()
    metadata: Sequence[str] | None = None
    vectors: str | None = None


class MissingColumn(ValueError):
    """A table lacks a column that was asked for."""


def normalize_name(name: str) -> str:
    """Make `Unit Price`, `unit-price` and `UNIT_PRICE` the same name."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def find_column(names: Sequence[str], wanted: str) -> str | None:
    found = [name for name in names if normalize_name(name) == normalize_name(wanted)]
    if len(found) > 1 and found.count(wanted) != 1:
        raise ValueError(f"two columns are named {wanted!r}; rename one")
    return wanted if wanted in found else next(iter(found), None)


def require_column(names: Sequence[str], wanted: str, role: str) -> str:
    if (name := find_column(names, wanted)) is None:
        held = ", ".join(repr(name[:40]) for name in names[:30] if name)
        raise MissingColumn(f"it has no column {wanted!r}; give --{role}-column one of {held}")
    return name


class TableLayout:
    """A choice of columns, resolved against one table's names. A numbered row's id begins with `place`.

    If `text` is empty, a row's text is all of its cells, each beside its column's name.
    """

    def __init__(
        self, place: str, names: Sequence[str], columns: Columns, *, needs_text: bool = True
    ) -> None:
        self._place = place
        self._title = find_column(names, "title")
        if columns.text:
            self.text = [require_column(names, name, "text") for name in columns.text]
        else:
            body = find_column(names, "text")
            self.text = [name for name in (self._title, body) if name and (body or not needs_text)]
        if columns.id:
            self.id: str | None = require_column(names, columns.id, "id")
        elif columns.id is None and (self.text or not needs_text):
            self.id = find_column(names, "_id") or find_column(names, "id")
        else:  # the `id` of one table in a folder says nothing about another's
            self.id = None
        if columns.metadata is None:
            taken = {"", self.id, *self.text} - {self._title}
            self.metadata = [name for name in names if name not in taken]
        else:
            self.metadata = [require_column(names, name, "metadata") for name in columns.metadata if name]

    def record(self, number: int, row: dict[str, Any], cells: Iterable[tuple[str, Any]]) -> Record:
        """The document in a row. An empty cell is None, or missing. `cells` has each beside its label."""
        id = row.get(self.id) if self.id else f"{self._place}row={number}"
        if isinstance(id, float) and id.is_integer() and abs(id) < 2**53:  # as data frames hold numbers
            id = int(id)
        if type(id) not in (str, int) or id == "":
            raise ValueError(f"needs a string or a whole number in {self.id!r}, the column of ids")
        parts = []
        for name in self.text:
            value = row.get(name)
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, dict | list):
                    raise ValueError(f"has something other than text in {name!r}")
                if part not in (None, ""):
                    parts.append(str(part))
        fields = {
            "title" if name == self._title else name: row[name]
            for name in self.metadata
            if row.get(name) not in (None, "")
        }
        if isinstance(fields.get("metadata"), dict):  # BEIR's layout
            fields |= fields.pop("metadata")
        if self.text:
            return Record(str(id), "\n\n".join(parts), fields)
        lines = (labelled(value, label) for label, value in cells)
        return Record(str(id), "\n".join(filter(None, lines)), fields)
