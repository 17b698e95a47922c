"""Which columns of a table are the id, the text and the metadata. Every tabular format goes through here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .record import Record


@dataclass(frozen=True)
class Columns:
    """A choice of columns, by name in any letter case. What is left out takes its default.

    `id` is `_id` or `id`; without one, or if it is "", rows are numbered. `text` is `title` and `text`.
    `metadata` is all the others. `vectors` holds token vectors, in Parquet.
    """

    id: str | None = None
    text: Sequence[str] = ()
    metadata: Sequence[str] | None = None
    vectors: str | None = None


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
        raise ValueError(f"it has no column {wanted!r}; give --{role}-column one of {held}")
    return name


class TableLayout:
    """A choice of columns, resolved against one table's names."""

    def __init__(
        self, path: Path, names: Sequence[str], columns: Columns, *, needs_text: bool = True
    ) -> None:
        self._path = path
        if columns.id is None:
            self.id = find_column(names, "_id") or find_column(names, "id")
        else:
            self.id = require_column(names, columns.id, "id") if columns.id else None
        self._title = find_column(names, "title")
        if columns.text:
            self.text = [require_column(names, name, "text") for name in columns.text]
        else:
            body = require_column(names, "text", "text") if needs_text else find_column(names, "text")
            self.text = [name for name in (self._title, body) if name]
        if columns.metadata is None:
            taken = {"", self.id, *self.text} - {self._title}
            self.metadata = [name for name in names if name not in taken]
        else:
            self.metadata = [require_column(names, name, "metadata") for name in columns.metadata if name]

    def record(self, number: int, row: dict[str, Any]) -> Record:
        """The document in a row, counted from 1. An empty cell is None, or missing."""
        id = row.get(self.id) if self.id else f"{self._path}#row={number}"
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
        return Record(str(id), "\n\n".join(parts), fields)
