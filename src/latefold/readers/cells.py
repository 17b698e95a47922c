"""A typed cell of a table, as metadata can hold it and as text to search."""

import math
import re
from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from typing import Any

_ENCODED = re.compile(r"(data:[^,]*,)?[A-Za-z0-9+/=_-]{500,}")  # base64, such as a picture's
_MOST_NUMBERS = 32  # a longer list of them is a vector or a series
_LONGEST_PATH = 100  # characters, so that deep nesting does not multiply the text


def plain(value: Any) -> Any:
    """A cell as JSON can hold it."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):  # older writers of Parquet leave strings unmarked
        return value.decode()
    if isinstance(value, date | time):
        from ..core.dates import iso  # here, so that `--help` does not wait for NumPy

        return iso(value)
    return value if isinstance(value, str | int | None) else str(value)


def labelled(value: Any, name: str = "") -> str:
    """A line of `name: value` for each value within. A nested one is named by its path, as `owner.name`."""
    return re.sub(r"\n{3,}", "\n\n", "\n".join(_lines(value, name))).strip()


def is_searchable(value: Any) -> bool:
    """Whether a value has something to search for. Vectors, coordinates and base64 do not."""
    if isinstance(value, list):
        is_bulk = len(value) > _MOST_NUMBERS or all(isinstance(item, list) for item in value)
        return not (is_bulk and _is_numeric(value))
    return value not in (None, "") and not (isinstance(value, str) and _ENCODED.fullmatch(value))


def is_shallow(value: Any, levels: int = 8) -> bool:
    """Whether a value nests little enough to serve as metadata."""
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(is_shallow(item, levels - 1) for item in items)


def _is_numeric(value: Any) -> bool:
    return (
        all(map(_is_numeric, value)) if isinstance(value, list) else isinstance(value, int | float | Decimal)
    )


def _lines(value: Any, name: str) -> Iterator[str]:
    if not is_searchable(value):
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _lines(item, f"{name[-_LONGEST_PATH:]}.{key}" if name else key)
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for item in value:
            yield from _lines(item, name[-_LONGEST_PATH:])
            yield ""  # a paragraph each, so that passages are cut between items
    else:
        items = filter(is_searchable, value if isinstance(value, list) else [value])
        text = ", ".join(str(item).lower() if isinstance(item, bool) else str(item) for item in items)
        yield f"{name}: {text}" if name else text
