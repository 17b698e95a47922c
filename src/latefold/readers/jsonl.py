"""JSON Lines, where a line is one document, and JSON, where the file is one, or each object of its list."""

import json
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from . import decoding
from .cells import is_searchable, is_shallow, labelled
from .record import Record

ENDINGS = (".jsonl", ".jsonl.gz")
EXPORT_MARK = "latefold_export"  # a field of each line that `latefold export` writes

_FIELDS = ("_id", "id", "title", "text", "metadata")
_EXAMPLE = '{"_id": "a1", "text": "..."}'
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")

T = TypeVar("T")


def read(path: Path) -> Iterator[Record]:
    if path.name.lower().endswith((".json", ".json.gz")):
        return _read_json(path)
    first = _first_object(path)
    if "_id" in first and _is_document(first):
        return read_corpus(path)
    numbers = count(1)
    return _parsed(path, lambda value: _line(f"{path}#row={next(numbers)}", value))


def read_corpus(path: Path) -> Iterator[Record]:
    """A file in BEIR's layout, where every line must have an id and a text."""
    return _parsed(path, _document)


def read_export(path: Path) -> Iterator[Record]:
    """An export's documents, exactly as they were stored."""
    return _parsed(path, _exported)


def is_export(path: Path) -> bool:
    """Whether this is a JSON Lines file that begins with an exported document."""
    try:
        return path.name.lower().endswith(ENDINGS) and EXPORT_MARK in _first_object(path)
    except (ValueError, OSError, EOFError, zlib.error):  # reading it as any other file reports the fault
        return False


def _read_json(path: Path) -> Iterator[Record]:
    with decoding.open_text(path) as file:
        source = file.read()
    try:
        value = json.loads(source, parse_float=Decimal, parse_constant=lambda _: None)  # 1.10 stays 1.10
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            records = [_row(f"{path}#row={number}", item) for number, item in enumerate(value, 1)]
        else:
            records = [Record(str(path), _whole(labelled(value)), {})]
    except (ValueError, ArithmeticError, RecursionError):  # settings often have comments, which JSON forbids
        records = [Record(str(path), source.replace("\r\n", "\n"), {})]
    yield from records


def _parsed(path: Path, parse: Callable[[Any], T]) -> Generator[T, None, None]:
    with decoding.open_text(path) as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                try:
                    # Data frames write a missing value as NaN.
                    yield parse(json.loads(line, parse_constant=lambda _: None))
                except json.JSONDecodeError as error:
                    raise ValueError(
                        f"line {number} is not valid JSON; each line must be one value, like {_EXAMPLE}"
                    ) from error
                except RecursionError as error:
                    raise ValueError(f"line {number} is nested too deeply") from error
                except ValueError as error:
                    raise ValueError(f"line {number} {error}") from error


def _first_object(path: Path) -> dict[str, Any]:
    with closing(_parsed(path, lambda value: value)) as values:
        return _with_known_names(first) if isinstance(first := next(values, None), dict) else {}


def _with_known_names(row: Any) -> dict[str, Any]:
    """An object with BEIR's fields in lower case."""
    if not isinstance(row, dict):
        raise ValueError(f"is not an object like {_EXAMPLE}")
    return {
        field if (field := key.strip().lower()) in _FIELDS and field not in row else key: value
        for key, value in row.items()
    }


def _is_document(row: dict[str, Any]) -> bool:
    """Whether an object is in BEIR's layout."""
    kinds = {"title": str, "text": str, "metadata": dict}
    return (
        type(id := row.get("_id", row.get("id"))) in (str, int)
        and id != ""
        and "text" in row
        and all(isinstance(row.get(field), kind | None) for field, kind in kinds.items())
    )


def _line(id: str, value: Any) -> Record:
    if not isinstance(value, dict):
        return Record(id, _whole(labelled(value)), {})
    if EXPORT_MARK in value or _is_document(_with_known_names(value)):
        return _document(value)
    return _row(id, value)


def _row(id: str, row: dict[str, Any]) -> Record:
    """Any object. As in a table, its text is `title` and `text`, or else every field beside its name."""
    row = _with_known_names(row)
    if isinstance(row.get("text"), str) and row["text"].strip():
        text = "\n\n".join(filter(None, [labelled(row.get("title")), row.pop("text")]))
    else:
        text = labelled(row)
    fields = {key: value for key, value in row.items() if is_searchable(value) and is_shallow(value)}
    if isinstance(fields.get("metadata"), dict):
        fields |= fields.pop("metadata")
    as_json = json.dumps(fields, ensure_ascii=False, default=float)
    return Record(id, _whole(text), json.loads(_whole(as_json), parse_constant=lambda _: None))


def _whole(text: str) -> str:
    """Without the halves of characters that JavaScript leaves where it cuts a string short."""
    return _HALF_CHARACTER.sub("\ufffd", text)


def _exported(row: Any) -> Record:
    fields = {"_id", "text", "metadata", EXPORT_MARK}
    if not isinstance(row, dict) or row.keys() != fields or not isinstance(row["_id"], str):
        raise ValueError(f"is in an export, so it needs just '_id', 'text', 'metadata' and {EXPORT_MARK!r}")
    return Record(row["_id"], _take(row, "text", str), _take(row, "metadata", dict))


def _document(value: Any) -> Record:
    row = _with_known_names(value)
    if EXPORT_MARK in row:
        raise ValueError("is from an export: index that on its own, with latefold index INDEX FILE")
    if half := _HALF_CHARACTER.search(json.dumps(row, ensure_ascii=False)):
        raise ValueError(f"holds half of a Unicode character, {half[0]!r}")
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
