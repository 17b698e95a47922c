"""JSON Lines in BEIR's layout, plain or gzipped: a line is one document."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

from .record import Record

ENDINGS = (".jsonl", ".jsonl.gz")
EXPORT_MARK = "latefold_export"  # a field of each line that `latefold export` writes

_FIELDS = ("_id", "id", "title", "text", "metadata")
_EXAMPLE = '{"_id": "a1", "text": "..."}'

T = TypeVar("T")


def read(path: Path) -> Iterator[Record]:
    return _parsed(path, _record)


def read_export(path: Path) -> Iterator[Record]:
    """An export's documents, exactly as they were stored."""
    return _parsed(path, _exported)


def is_export(path: Path) -> bool:
    """Whether this is a JSON Lines file that begins with an exported document."""
    try:
        return path.name.lower().endswith(ENDINGS) and EXPORT_MARK in next(_parsed(path, _object), {})
    except (ValueError, OSError, EOFError, zlib.error):  # reading it as any other file reports the fault
        return False


def open_text(path: Path, mode: str, encoding: str) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding=encoding)


def _parsed(path: Path, parse: Callable[[str], T]) -> Iterator[T]:
    with open_text(path, "rt", "utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                try:
                    yield parse(line)
                except ValueError as error:
                    raise ValueError(f"line {number} {error}") from error


def _object(line: str) -> dict[str, Any]:
    try:
        # Data frames write a missing value as NaN.
        row = json.loads(line, parse_constant=lambda _: None)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"is not valid JSON; each line must be one object like {_EXAMPLE}") from error
    if not isinstance(row, dict):
        raise ValueError(f"is not an object like {_EXAMPLE}")
    return row


def _exported(line: str) -> Record:
    row = _object(line)
    if row.keys() != {"_id", "text", "metadata", EXPORT_MARK} or not isinstance(row["_id"], str):
        raise ValueError(f"is in an export, so it needs just '_id', 'text', 'metadata' and {EXPORT_MARK!r}")
    return Record(row["_id"], _take(row, "text", str), _take(row, "metadata", dict))


def _record(line: str) -> Record:
    row = _object(line)
    if EXPORT_MARK in row:
        raise ValueError("is from an export: index that on its own, with latefold index INDEX FILE")
    try:
        json.dumps(row, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"holds half of a Unicode character, {error.object[error.start]!r}") from error
    except RecursionError as error:
        raise ValueError("is nested too deeply") from error
    for key in list(row):
        if (field := key.strip().lower()) in _FIELDS and field not in row:
            row[field] = row.pop(key)

    id = row.pop("_id" if "_id" in row else "id", None)
    if type(id) not in (str, int) or id == "":
        raise ValueError("needs an '_id' that is a string or a whole number")
    if "text" not in row:
        raise ValueError(f"has no 'text'; each line must be like {_EXAMPLE}")
    title, text = _take(row, "title", str), _take(row, "text", str)
    metadata = _take(row, "metadata", dict)
    metadata = row | metadata | ({"title": title} if title else {})
    return Record(str(id), "\n\n".join(filter(None, (title, text))), metadata)


def _take(row: dict[str, Any], field: str, kind: type) -> Any:
    """Remove a field from the row. A missing or null one counts as empty."""
    value = row.pop(field, None)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise ValueError(f"has a {field!r} that is not {'a string' if kind is str else 'an object'}")
    return value
