"""Make a filter safe to read more than once."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from .filters import MAX_DEPTH, MAX_TESTS, MAX_VALUES


def reiterable(where: Any) -> Any:
    """A copy with a list for each iterator. Read twice, a generator under `$nin` would exclude nothing."""
    tests = 0

    def copy(value: Any, key: Any, depth: int) -> Any:
        nonlocal tests
        if isinstance(value, Iterator):
            value = list(islice(value, MAX_VALUES + 1))
        if depth > 2 * MAX_DEPTH + 2 or tests > MAX_TESTS:  # parsing refuses such a filter
            return value
        if isinstance(value, Mapping):
            tests += 1
            return {name: copy(each, name, depth + 1) for name, each in value.items()}
        if key in ("$and", "$or") and isinstance(value, list | tuple):
            return [copy(each, None, depth + 1) for each in value]
        return value

    return copy(where, None, 0)
