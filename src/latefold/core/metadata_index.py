"""Exact filter evaluation over many rows. A key gets an inverted index when a filter first names it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain

import numpy as np

from .documents import Metadata
from .filters import And, Compare, Filter, In, Not, Or, Scalar, values_of


class _Postings:
    """The inverted index of one key: its distinct values in order, and their posting lists end to end."""

    def __init__(self, metadata: list[Metadata], key: str) -> None:
        holders: dict[Scalar, list[int]] = defaultdict(list)
        for row, entry in enumerate(metadata):
            for value in values_of(entry, key):
                holders[value].append(row)
        self.values = sorted(holders)  # by type first, so that only like values are compared
        self.starts = np.cumsum([0, *(len(holders[value]) for value in self.values)]).tolist()
        self.rows = np.fromiter(chain.from_iterable(map(holders.__getitem__, self.values)), np.intp)

    def between(self, low: int, high: int) -> np.ndarray:
        return self.rows[self.starts[low] : self.starts[high]]

    def equal(self, wanted: frozenset[Scalar]) -> Iterator[np.ndarray]:
        """The posting list of each of these values."""
        for value in wanted if len(wanted) <= len(self.values) else wanted.intersection(self.values):
            yield self.between(bisect_left(self.values, value), bisect_right(self.values, value))

    def compared(self, operator: str, bound: Scalar) -> np.ndarray:
        edge = (bisect_left if operator in ("$lt", "$gte") else bisect_right)(self.values, bound)
        if operator in ("$lt", "$lte"):
            return self.between(bisect_left(self.values, bound.type, key=lambda value: value.type), edge)
        return self.between(edge, bisect_right(self.values, bound.type, key=lambda value: value.type))


class MetadataIndex:
    def __init__(self, count: int, load: Callable[[], list[Metadata]]) -> None:
        """`load` returns the metadata of the `count` rows."""
        self._count = count
        self._postings = lru_cache(64)(lambda key: _Postings(load(), key))

    def matches(self, where: Filter) -> np.ndarray:
        """A new boolean array with an entry for each row."""
        mask = np.full(self._count, isinstance(where, And))
        match where:
            case In(key, values):
                for rows in self._postings(key).equal(values):
                    mask[rows] = True
            case Compare(key, operator, bound):
                mask[self._postings(key).compared(operator, bound)] = True
            case And(parts):
                for part in parts:
                    mask &= self.matches(part)
            case Or(parts):
                for part in parts:
                    mask |= self.matches(part)
            case Not(part):
                mask = ~self.matches(part)
        return mask
