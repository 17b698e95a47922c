"""Metadata filters: from MongoDB-style dictionaries to the five kinds of node that stores evaluate.

A test on a key holds where its value, or any item of its list, passes. Numbers, strings and booleans are
three types that never match each other, and a missing key reads as null. A dotted key that a document does
not have is a path into its nested objects.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .dates import Instant, Temporal, iso, spellings
from .metadata import MAX_METADATA_DEPTH, unboxed

MAX_DEPTH = 32
MAX_TESTS = 10_000
COMPARISONS = ("$lt", "$lte", "$gt", "$gte")


class Scalar(NamedTuple):
    """A value with its type, so that True and 1 differ."""

    type: Literal["null", "boolean", "number", "string"]
    value: Any


NULL = Scalar("null", None)


@dataclass(frozen=True)
class In:
    key: str
    values: frozenset[Scalar]


@dataclass(frozen=True)
class Compare:
    key: str
    operator: str  # one of COMPARISONS
    bound: Scalar  # a number, or a string to compare by code point


@dataclass(frozen=True)
class And:
    parts: tuple["Filter", ...]  # with none, everything matches


@dataclass(frozen=True)
class Or:
    parts: tuple["Filter", ...]  # with none, nothing matches


@dataclass(frozen=True)
class Not:
    part: "Filter"


Filter = In | Compare | And | Or | Not

_TYPES: dict[type, Any] = {type(None): "null", bool: "boolean", int: "number", float: "number", str: "string"}


def values_of(metadata: Mapping[str, Any], key: str) -> list[Scalar]:
    """What a test on this key or path can match in metadata that was read from JSON."""
    if key in metadata or "." not in key:
        return _scalars(metadata.get(key))
    reached: list[Any] = [metadata]
    for step in key.split(".", MAX_METADATA_DEPTH):  # no metadata is deeper
        reached = [child for value in reached for child in _children(value, step)]
    return [scalar for value in reached or [None] for scalar in _scalars(value)]


def is_position(step: str) -> bool:
    """Whether this step of a path can also choose one item of a list."""
    return step.isascii() and step.isdigit() and len(step) < 10


def _children(value: Any, step: str) -> list[Any]:
    if not isinstance(value, list):
        return [value.get(step) if isinstance(value, Mapping) else None]
    objects = [item for item in value if isinstance(item, dict)]
    if is_position(step):
        return value[int(step) : int(step) + 1] + [item[step] for item in objects if step in item]
    return [item.get(step) for item in objects]


def _scalars(stored: Any) -> list[Scalar]:
    """The value itself, or the items of a list. Nested lists and objects are left out."""
    items = stored if isinstance(stored, list) else [stored]
    return [Scalar(_TYPES[type(item)], item) for item in items if type(item) in _TYPES]


def constant(node: Filter) -> bool | None:
    """True or False if the filter gives that for every document, as `{}` does. Otherwise None."""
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

    def _entries(self, mapping: Any, depth: int, what: str) -> list[tuple[str, Any]]:
        if not isinstance(mapping, Mapping):
            raise ValueError(
                f'{what} must be a dictionary such as {{"year": {{"$gte": 2020}}}}, not {mapping!r:.60}'
            )
        self.tests += len(mapping) or 1
        if depth > MAX_DEPTH or self.tests > MAX_TESTS:
            raise ValueError(
                f"the filter is past the limit of {MAX_DEPTH} levels or {MAX_TESTS:,} tests: use $in"
            )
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
            parts = tuple(self.filter(part, depth) for part in _listed(key, value))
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
            operands = _listed(operator, operand) if operator in ("$in", "$nin") else [operand]
            test = In(key, frozenset(value for each in operands for value in _operand(key, each)))
            return test if operator in ("$eq", "$in") else Not(test)
        if operator in COMPARISONS:
            bound = _operand(key, operand)[0 if operator in ("$lt", "$gte") else -1]
            if bound.type not in ("number", "string"):
                raise ValueError(f"{operator} on {key!r} takes a number or a string, not {operand!r}")
            return Compare(key, operator, bound)
        if operator == "$not":
            return Not(self._condition(key, operand, depth))
        raise ValueError(
            f"unknown filter operator {operator!r} on {key!r}: "
            "use $eq, $ne, $in, $nin, $lt, $lte, $gt, $gte or $not"
        )


def _all(parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else And(tuple(parts))


def _listed(operator: str, operand: Any) -> list[Any]:
    operand = unboxed(operand)
    if not isinstance(operand, list | tuple | set | frozenset | range):
        raise ValueError(f"{operator} takes a list, not {operand!r:.60}")
    return list(operand)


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
    kind = next((name for type_, name in _TYPES.items() if isinstance(value, type_)), None)
    if kind is None or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(
            f"the filter on {key!r} has {operand!r:.60}: give a string, a finite number, a boolean, a date "
            "or None, or $in with a list of them"
        )
    return [Scalar(kind, value)]
