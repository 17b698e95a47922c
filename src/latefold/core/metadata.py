"""Validation of metadata: make a copy that JSON can hold, or raise an error that names the key."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .dates import Temporal, iso
from .documents import Metadata

MAX_METADATA_DEPTH = 32


def plain(metadata: Any) -> Metadata:
    if not isinstance(metadata, Mapping):
        raise ValueError(f"it is a {type(metadata).__name__}, not a dictionary")
    return _plain(metadata, (), 0)


def unboxed(value: Any) -> Any:
    """NumPy's values as Python's, but for its dates and durations, which `tolist` may turn into integers."""
    if not isinstance(value, np.generic | np.ndarray):
        return value
    if value.dtype.kind not in "Mm" and not value.dtype.names:
        return value.tolist()
    if value.ndim:
        return list(np.asarray(value))
    return [value[name] for name in value.dtype.names] if value.dtype.names else value[()]  # type: ignore[index]


def _plain(value: Any, path: tuple[str, ...], depth: int) -> Any:
    if depth > MAX_METADATA_DEPTH:
        raise ValueError(f"{_named(path[:1])} nests past the limit of {MAX_METADATA_DEPTH} levels")
    value = unboxed(value)
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item, path, depth + 1) for item in value]
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):  # JSON would silently make it one
                raise ValueError(f"{_named(path)} has the key {key!r:.60}, which is not a string")
        return {key: _plain(item, (*path, key), depth + 1) for key, item in value.items()}
    if isinstance(value, Temporal):
        try:
            return iso(value)
        except ValueError as error:
            raise ValueError(f"{_named(path)} holds {error}") from None
    raise ValueError(
        f"{_named(path)} holds {value!r:.60}, of type {type(value).__name__}: give a string, "
        "a finite number, a boolean, a date, None, or a list or dictionary of them"
    )


def _named(path: tuple[str, ...]) -> str:
    return f"the key {'.'.join(path)[:200]!r}" if path else "it"
