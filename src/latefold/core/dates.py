"""Dates and times as ISO 8601 text that sorts as they do."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np

Instant = date | np.datetime64  # a datetime, and so a pandas Timestamp, is a date
Temporal = Instant | time | timedelta | np.timedelta64
_UTC, _MIDNIGHT = "+00:00", "T00:00:00"  # "Z" would sort after a fraction of a second


def iso(value: Any) -> str | None:
    """A `Temporal` as `isoformat` spells it, in UTC if it has a time zone. NaT is None."""
    if isinstance(value, timedelta | np.timedelta64):
        raise ValueError("a duration: give a number, such as its seconds")
    if value != value:
        return None
    if isinstance(value, np.datetime64):
        text = _numpy_iso(value)
    elif isinstance(value, datetime) and value.utcoffset() is not None:
        try:
            text = value.astimezone(UTC).isoformat()
        except OverflowError:
            text = ""
    else:
        text = value.isoformat()
    if isinstance(value, Instant) and not (text[:4].isdigit() and text[4] == "-"):
        raise ValueError("a date whose year is not of four digits, which would not sort: give a string")
    return text


def _numpy_iso(value: np.datetime64) -> str:
    """The same text whatever the unit, as NumPy's own is not."""
    unit = np.datetime_data(value.dtype)[0]
    if unit in ("Y", "M", "W", "D"):
        return str(np.datetime_as_string(value, "D"))
    whole, _, fraction = str(np.datetime_as_string(value, "s" if unit in ("h", "m") else None)).partition(".")
    fraction = fraction.rstrip("0")
    return f"{whole}.{fraction.ljust(6 if len(fraction) <= 6 else 9, '0')}" if fraction else whole


def spellings(text: str) -> list[str]:
    """Every text that `iso` gives for this instant, in order. No other instant sorts between them.

    A date is its midnight, and a time without a zone is in UTC.
    """
    naive = text.removesuffix(_UTC) if "T" in text else text + _MIDNIGHT
    return sorted({naive.removesuffix(_MIDNIGHT), naive, naive + _UTC})
