"""Exact filter evaluation over many rows, by an inverted index for each key."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from .caching import cached_property
from .documents import Metadata
from .filters import NULL, TYPES, And, Compare, Exists, Filter, In, Not, Or, Scalar, exists, values_of

PRESENT = Scalar("present", None)  # held by every row that has the key. Any other row reads as null
_PROBES = 16  # about what one bisection reads


class Values(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, number: int, /) -> tuple[str, Any]:
        """The fields of a `Scalar`."""


class Postings:
    """The inverted index of one key: its distinct values in order, and their posting lists end to end."""

    def __init__(self, values: Values, starts: np.ndarray, rows: np.ndarray) -> None:
        self.values, self.starts, self.rows = values, starts, rows

    @staticmethod
    def of(key: str, entries: Iterable[tuple[int, Metadata]]) -> "Postings":
        (inverter := Inverter(key)).add(entries)
        return inverter.postings()

    @cached_property
    def _numbers(self) -> dict[tuple[str, Any], int]:
        return {self.values[number]: number for number in range(len(self.values))}

    def _between(self, low: int, high: int) -> np.ndarray:
        return self.rows[self.starts[low] : self.starts[high]]

    def holding(self, value: Scalar) -> np.ndarray:
        return self._between(bisect_left(self.values, value), bisect_right(self.values, value))

    def equal(self, wanted: frozenset[Scalar]) -> Iterator[np.ndarray]:
        """The posting list of each of these values."""
        if _PROBES * len(wanted) < len(self.values):
            return map(self.holding, wanted)
        numbers = map(self._numbers.__getitem__, self._numbers.keys() & wanted)
        return (self._between(number, number + 1) for number in numbers)

    def compared(self, operator: str, bound: Scalar) -> np.ndarray:
        values = self.values
        edge = (bisect_right if operator in ("$lte", "$gt") else bisect_left)(values, bound)
        if operator in ("$lt", "$lte"):
            return self._between(bisect_left(values, bound.type, key=lambda value: value[0]), edge)
        end = bisect_right(values, bound.type, key=lambda value: value[0])
        if operator == "$prefix":
            end = bisect_right(values, bound.value, edge, end, key=lambda value: value[1][: len(bound.value)])
        return self._between(edge, end)


class Inverter:
    """Builds one key's `Postings` from rows that stream past."""

    def __init__(self, key: str) -> None:
        self.key, self._characters = key, 0
        self._numbers: dict[tuple[str, Any], int] = {PRESENT: 0}
        self._held, self._rows = array("i"), array("i")  # a value's number and a row, for each posting

    @property
    def size(self) -> int:
        """Four for each posting, and one for each character of a distinct string."""
        return 4 * len(self._rows) + self._characters

    def add(self, entries: Iterable[tuple[int, Metadata]]) -> None:
        key, numbers, held, rows = self.key, self._numbers, self._held, self._rows
        root = key.partition(".")[0]
        for row, entry in entries:
            values: Iterable[tuple[str, Any]]
            if key in entry and (kind := TYPES.get(type(entry[key]))):  # the usual case, made quick
                values = PRESENT, (kind, entry[key])
            elif key in entry or (root in entry and exists(entry, key)):
                values = PRESENT, *values_of(entry, key)
            else:
                continue
            for value in values:
                if (number := numbers.get(value)) is None:
                    number = numbers[value] = len(numbers)
                    self._characters += len(value[1]) if value[0] == "string" else 0
                held.append(number)
                rows.append(row)

    def postings(self) -> Postings:
        values = sorted(self._numbers)  # by type first, so that only like values are compared
        ranks = np.argsort([self._numbers[value] for value in values])[np.asarray(self._held)]
        starts = np.concatenate([[0], np.cumsum(np.bincount(ranks, minlength=len(values)))])
        return Postings(values, starts, np.asarray(self._rows)[np.argsort(ranks, kind="stable")])


class MetadataIndex:
    def __init__(self, count: int, postings: Callable[[str], Postings]) -> None:
        """`postings` gives a key's inverted index of the `count` rows, when a filter first names it."""
        self._count, self._postings = count, lru_cache(64)(postings)

    @classmethod
    def of(cls, count: int, load: Callable[[], Iterable[Metadata]]) -> "MetadataIndex":
        """`load` gives the metadata of each row."""
        return cls(count, lambda key: Postings.of(key, enumerate(load())))

    def matches(self, where: Filter) -> np.ndarray:
        """A new boolean array with an entry for each row."""
        mask = np.full(self._count, isinstance(where, And))
        match where:
            case In(key, values):
                if NULL in values:
                    mask = ~self.matches(Exists(key))
                for rows in self._postings(key).equal(values):
                    mask[rows] = True
            case Compare(key, operator, bound):
                mask[self._postings(key).compared(operator, bound)] = True
            case Exists(key):
                mask[self._postings(key).holding(PRESENT)] = True
            case And(parts):
                for part in parts:
                    mask &= self.matches(part)
            case Or(parts):
                for part in parts:
                    mask |= self.matches(part)
            case Not(part):
                mask = ~self.matches(part)
        return mask
