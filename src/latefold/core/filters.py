"""Metadata filters: from MongoDB-style dictionaries to the six kinds of node that stores evaluate.

A test on a key holds where its value, or any item of its list, passes. Numbers, strings and booleans are
three types that never match each other, and a missing key reads as null. A dotted key that a document does
not have is a path into its nested objects.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple

from .dates import Instant, Temporal, iso, spellings
from .metadata import MAX_METADATA_DEPTH, unboxed

MAX_DEPTH = 32
MAX_TESTS = 10_000
MAX_VALUES = 10_000_000  # in one list, so that an endless iterator is refused
COMPARISONS = ("$lt", "$lte", "$gt", "$gte")


class Scalar(NamedTuple):
    """A value with its type, so that True and 1 differ."""

    type: Literal["null", "boolean", "number", "string", "present"]
    value: Any


NULL = Scalar("null", None)


@dataclass(frozen=True)
class In:
    key: str
    values: frozenset[Scalar]


@dataclass(frozen=True)
class Compare:
    key: str
    operator: str  # one of COMPARISONS, or "$prefix", which is a range of strings too
    bound: Scalar  # a number, or a string to compare by code point


@dataclass(frozen=True)
class Exists:
    key: str  # whatever its value, null included


@dataclass(frozen=True)
class And:
    parts: tuple["Filter", ...]  # with none, everything matches


@dataclass(frozen=True)
class Or:
    parts: tuple["Filter", ...]  # with none, nothing matches


@dataclass(frozen=True)
class Not:
    part: "Filter"


Filter = In | Compare | Exists | And | Or | Not

TYPES: dict[type, Any] = {type(None): "null", bool: "boolean", int: "number", float: "number", str: "string"}
_MISSING = object()


def scalar(value: Any) -> Scalar:
    return Scalar(TYPES[type(value)], value)


def values_of(metadata: Mapping[str, Any], key: str) -> list[Scalar]:
    """What a test on this key or path can match in metadata that was read from JSON."""
    return [each for value in _reached(metadata, key) for each in _scalars(value)]


def exists(metadata: Mapping[str, Any], key: str) -> bool:
    return any(value is not _MISSING for value in _reached(metadata, key))


def _reached(metadata: Mapping[str, Any], key: str) -> list[Any]:
    if key in metadata or "." not in key:
        return [metadata.get(key, _MISSING)]
    reached: list[Any] = [metadata]
    for step in key.split(".", MAX_METADATA_DEPTH):  # no metadata is deeper
        reached = [child for value in reached for child in _children(value, step)]
    return reached or [_MISSING]


def paths(path: str, value: Any) -> Iterator[str]:
    """This path and those below it, once for each value, so that their number bounds the work."""
    yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from paths(f"{path}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from paths(path, item)


def is_position(step: str) -> bool:
    """Whether this step of a path can also choose one item of a list."""
    return step.isascii() and step.isdigit() and len(step) < 10


def _children(value: Any, step: str) -> list[Any]:
    if not isinstance(value, list):
        return [value.get(step, _MISSING) if isinstance(value, Mapping) else _MISSING]
    objects = [item for item in value if isinstance(item, dict)]
    if is_position(step):
        return value[int(step) : int(step) + 1] + [item[step] for item in objects if step in item]
    return [item.get(step, _MISSING) for item in objects]


def _scalars(stored: Any) -> list[Scalar]:
    """The value itself, or the items of a list. Nested lists and objects are left out."""
    items = stored if isinstance(stored, list) else [None if stored is _MISSING else stored]
    return [scalar(item) for item in items if type(item) in TYPES]


def constant(node: Filter) -> bool | None:
    """True or False if its empty parts decide the filter, as in `{}`. Otherwise None.

    An empty prefix counts as True, since every string has it.
    """
    if isinstance(node, Compare) and node.operator == "$prefix" and not node.bound.value:
        return True
    if isinstance(node, Not):
        return None if (inner := constant(node.part)) is None else not inner
    if isinstance(node, And | Or):
        answers, decisive = set(map(constant, node.parts)), isinstance(node, Or)
        return decisive if decisive in answers else None if None in answers else not decisive
    return False if isinstance(node, In) and not node.values else None


def parse(where: Any) -> Filter:
    return _Parser().filter(where, 0)


class _Parser:
    def __init__(self) -> None:
        self.tests = 0

    def _count(self, tests: int, depth: int) -> None:
        self.tests += tests
        if depth > MAX_DEPTH or self.tests > MAX_TESTS:
            raise ValueError(
                f"the filter is past the limit of {MAX_DEPTH} levels or {MAX_TESTS:,} tests: use $in"
            )

    def _entries(self, mapping: Any, depth: int, what: str) -> list[tuple[str, Any]]:
        if not isinstance(mapping, Mapping):
            raise ValueError(
                f'{what} must be a dictionary such as {{"year": {{"$gte": 2020}}}}, not {mapping!r:.60}'
            )
        self._count(len(mapping) or 1, depth)
        for key in mapping:
            if not isinstance(key, str):
                raise ValueError(f"filter key {key!r:.60} must be a string")
        return list(mapping.items())

    def filter(self, where: Any, depth: int) -> Filter:
        return _all(
            [self._entry(key, value, depth + 1) for key, value in self._entries(where, depth, "a filter")]
        )

    def _entry(self, key: str, value: Any, depth: int) -> Filter:
        if key in ("$and", "$or"):
            parts = tuple(self.filter(part, depth) for part in _listed(key, value, MAX_TESTS))
            return And(parts) if key == "$and" else Or(parts)
        if key == "$not":
            return Not(self.filter(value, depth))
        if key.startswith("$"):
            raise ValueError(f"unknown filter operator {key!r}: give a metadata key, $and, $or or $not")
        return self._condition(key, value if isinstance(value, Mapping) else {"$eq": value}, depth)

    def _condition(self, key: str, tests: Any, depth: int) -> Filter:
        entries = self._entries(tests, depth, f"the condition on {key!r}")
        if not entries:
            raise ValueError(f"the condition on {key!r} is empty: give a value or an operator such as $eq")
        return _all([self._test(key, operator, operand, depth + 1) for operator, operand in entries])

    def _test(self, key: str, operator: str, operand: Any, depth: int) -> Filter:
        if operator in ("$eq", "$ne", "$in", "$nin"):
            operands = _listed(operator, operand, MAX_VALUES) if operator in ("$in", "$nin") else [operand]
            test = In(key, frozenset(value for each in operands for value in _operand(key, each)))
            return test if operator in ("$eq", "$in") else Not(test)
        if operator in COMPARISONS:
            bound = _operand(key, operand)[0 if operator in ("$lt", "$gte") else -1]
            if bound.type not in ("number", "string"):
                raise ValueError(f"{operator} on {key!r} takes a number or a string, not {operand!r}")
            return Compare(key, operator, bound)
        if operator == "$all":
            self._count(len(operands := _listed(operator, operand, MAX_TESTS)), 0)
            return _all([In(key, frozenset(_operand(key, each))) for each in operands])
        if operator == "$prefix":
            if not isinstance(operand, str):
                raise ValueError(f"$prefix on {key!r} takes a string, not {operand!r:.60}")
            return Compare(key, operator, Scalar("string", operand))
        if operator == "$exists":
            if not isinstance(unboxed(operand), bool):
                raise ValueError(f"$exists on {key!r} takes True or False, not {operand!r:.60}")
            return Exists(key) if operand else Not(Exists(key))
        if operator == "$not":
            return Not(self._condition(key, operand, depth))
        raise ValueError(
            f"unknown filter operator {operator!r} on {key!r}: "
            "use $eq, $ne, $in, $nin, $all, $lt, $lte, $gt, $gte, $prefix, $exists or $not"
        )


def _all(parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else And(tuple(parts))


def _listed(operator: str, operand: Any, most: int) -> list[Any]:
    operand = unboxed(operand)
    if isinstance(operand, str | bytes | bytearray | Mapping) or not isinstance(operand, Iterable):
        raise ValueError(f"{operator} takes a list, not {operand!r:.60}")
    if len(listed := list(islice(operand, most + 1))) > most:
        raise ValueError(f"the list of {operator} is past the limit of {most:,} items")
    return listed


def _operand(key: str, operand: Any) -> list[Scalar]:
    """The stored values that equal an operand, in order. Only a date and time has several spellings."""
    value = unboxed(operand)
    if isinstance(value, Temporal):
        try:
            text = iso(value)
        except ValueError as error:
            raise ValueError(f"the filter on {key!r} has {error}") from None
        if text is None:
            raise ValueError(f"the filter on {key!r} has NaT: give a date, or None for a missing one")
        return [
            Scalar("string", each) for each in (spellings(text) if isinstance(value, Instant) else [text])
        ]
    kind = next((name for type_, name in TYPES.items() if isinstance(value, type_)), None)
    if kind is None or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(
            f"the filter on {key!r} has {operand!r:.60}: give a string, a finite number, a boolean, a date "
            "or None, or $in with a list of them"
        )
    return [Scalar(kind, value)]
