"""Metadata as sets of integers, and filters as tests on those, so that every database filters alike.

A value is one term, and each prefix of its sortable digits is another, which makes a range a few hundred
terms. Rows that terms cannot decide (long strings, huge filters) are let through, and checked exactly later.

A row has terms for its nested paths only if it also has `_PATHS`. Any other row is let through by a filter
on a path whose first step is one of its keys.
"""

import math
import struct
from collections.abc import Iterable, Iterator, Mapping
from hashlib import blake2b
from itertools import islice
from typing import Any, Literal

from ...core.filters import (
    NULL,
    And,
    Compare,
    Exists,
    Filter,
    In,
    Not,
    Or,
    Scalar,
    is_position,
    paths,
    values_of,
)
from .driver import MAX_TERMS, Boolean, HasAny, TermFilter

_STRING_BYTES = 20  # enough for a timestamp to the second
_MAX_DEPTH, _MAX_TESTS, _MAX_FILTER_TERMS = 4, 56, 16_000  # within a driver's limits, once wrapped


class GroupTerm(int):
    """A row's term for a whole value or a stratum. A database that builds a graph for the rows of each term
    needs only these: the prefixes of a value mostly name the same rows again.
    """


def _term(*parts: object) -> int:
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest()) >> 1


FIRST = _term("first")  # on a document's first passage
_OVERFLOW = _term("overflow")  # in place of more terms than a row can hold
_PATHS = _term("paths")


def id_term(id: str) -> int:
    return _term("id", id)


def stratum_term(stratum: int) -> int:
    return GroupTerm(_term("stratum", stratum))


def _value_term(key: str, scalar: Scalar) -> int:
    value = scalar.value
    if scalar.type == "number":  # 1.0 is 1
        value = hex(int(value)) if value == int(value) else float(value).hex()
    return _term("value", key, scalar.type, str.__str__(value) if scalar.type == "string" else value)


def _digits(scalar: Scalar) -> tuple[bytes, bool]:
    """Digits from 0 to 16 that sort as values do, and whether only this value has them."""
    if scalar.type == "string":
        data = scalar.value.encode(errors="surrogatepass")
        whole = len(data) <= _STRING_BYTES
        data, last = data[:_STRING_BYTES], int(not whole)
    else:
        try:
            rounded = float(scalar.value) + 0.0
        except OverflowError:
            rounded = math.inf if scalar.value > 0 else -math.inf
        bits = int.from_bytes(struct.pack(">d", rounded))
        data = (bits ^ (2**64 - 1 if rounded < 0 else 2**63)).to_bytes(8)
        whole, last = scalar.value == rounded, (scalar.value >= rounded) + (scalar.value > rounded)
    return bytes([*(int(digit, 16) + 1 for digit in data.hex()), last]), whole


def metadata_terms(metadata: Mapping[str, Any]) -> list[int]:
    terms: set[int] = set()
    if not _add_terms(terms, metadata, metadata):
        return [_OVERFLOW]
    nested = (path for key, value in metadata.items() for path in paths(key, value))
    walked = list(islice(nested, MAX_TERMS))
    if len(walked) < MAX_TERMS and (deeper := set(walked) - metadata.keys()):
        more = terms | {_PATHS}
        if _add_terms(more, metadata, deeper):
            terms = more
    return sorted(terms)


def _add_terms(terms: set[int], metadata: Mapping[str, Any], keys: Iterable[str]) -> bool:
    """Add the terms of these keys. Return False if they are more than a row can hold."""

    def every() -> Iterator[int]:
        for key in keys:
            yield _term("key", key)
            for scalar in set(values_of(metadata, key)):
                yield GroupTerm(_value_term(key, scalar))
                if scalar.type in ("number", "string"):
                    digits = _digits(scalar)[0]
                    yield from (_term(key, scalar.type, digits[: n + 1]) for n in range(len(digits)))

    for term in every():
        terms.add(term)
        if len(terms) > MAX_TERMS - 3:
            return False
    return True


def _range_terms(test: Compare, superset: bool) -> Iterator[int]:
    key, kind, (digits, whole) = str.__str__(test.key), test.bound.type, _digits(test.bound)
    for place, digit in enumerate(digits):
        for other in range(digit) if test.operator in ("$lt", "$lte") else range(digit + 1, 17):
            yield _term(key, kind, digits[:place] + bytes([other]))
    if test.operator in ("$lte", "$gte") if whole else superset:
        yield _term(key, kind, digits)


def _prefix_terms(test: Compare, superset: bool) -> Iterator[int]:
    key, (digits, whole) = str.__str__(test.key), _digits(test.bound)
    if not test.bound.value:
        yield from (_term(key, "string", bytes([digit])) for digit in range(17))
    elif whole or superset:
        yield _term(key, "string", digits[:-1] if whole else digits)


def _join(how: Literal["all", "any"], parts: Iterable[TermFilter | bool]) -> TermFilter | bool:
    parts, neutral = list(parts), how == "all"
    if (not neutral) in parts:
        return not neutral
    tests = tuple(part for part in parts if not isinstance(part, bool))
    return Boolean(how, tests) if len(tests) > 1 else tests[0] if tests else neutral


def all_of(*tests: TermFilter | None) -> TermFilter | None:
    """The rows that pass every test. None stands for every row, here and in the result."""
    joined = _join("all", filter(None, tests))
    return None if isinstance(joined, bool) else joined


def _negated(part: TermFilter | bool) -> TermFilter | bool:
    return not part if isinstance(part, bool) else Boolean("none", (part,))


class _Translator:
    """Translates a filter within a driver's limits. Where it cannot be exact, it matches extra rows if
    `superset` is set, and otherwise fewer, which is what `Not` needs.
    """

    def __init__(self) -> None:
        self.tests, self.terms = _MAX_TESTS, _MAX_FILTER_TERMS
        self.keys: set[str] = set()  # whose terms are tested

    def has(self, terms: Iterable[int], superset: bool) -> TermFilter | bool:
        listed = sorted(set(terms))
        runs = [tuple(listed[at : at + MAX_TERMS]) for at in range(0, len(listed), MAX_TERMS)]
        if len(runs) > self.tests or len(listed) > self.terms:
            return superset
        self.tests, self.terms = self.tests - len(runs), self.terms - len(listed)
        return _join("any", map(HasAny, runs))

    def filter(self, node: Filter, superset: bool, depth: int) -> TermFilter | bool:
        if depth > _MAX_DEPTH or not self.tests:
            return superset
        if isinstance(node, Not):
            return _negated(self.filter(node.part, not superset, depth + 1))
        if isinstance(node, And | Or):
            parts = [self.filter(part, superset, depth + 1) for part in node.parts]
            return _join("all" if isinstance(node, And) else "any", parts)
        if not isinstance(test := self._leaf(node, superset), bool):
            self.keys.add(node.key)
        return test

    def _leaf(self, node: In | Compare | Exists, superset: bool) -> TermFilter | bool:
        if isinstance(node, Compare):
            terms = _prefix_terms if node.operator == "$prefix" else _range_terms
            return self.has(terms(node, superset), superset)
        key = str.__str__(node.key)
        if isinstance(node, Exists):
            named = self.has([_term("key", key)], superset)
            if superset or "." not in key:
                return named
            # A path that leads nowhere, as through a list in a list, may have terms too. It reads as null.
            return _join("all", [named, _negated(self.has([_value_term(key, NULL)], True))])
        missing = NULL in node.values and _negated(self.has([_term("key", key)], not superset))
        return _join("any", [missing, self.has((_value_term(key, each) for each in node.values), superset)])


def _rows_without_terms(keys: Iterable[str]) -> list[TermFilter]:
    """The rows that may lack terms for these keys. No row has any for a position in a list."""
    dotted = [key.split(".") for key in keys if "." in key]
    roots = {_term("key", root) for root, *_ in dotted}
    always = {_term("key", root) for root, *steps in dotted if any(map(is_position, steps))}
    tests: list[TermFilter] = [HasAny((_OVERFLOW, *sorted(always)))]
    return (
        [*tests, Boolean("all", (HasAny(tuple(sorted(roots))), Boolean("none", (HasAny((_PATHS,)),))))]
        if roots
        else tests
    )


def prefilter(where: Filter | None, ids: Iterable[str] | None) -> TermFilter | bool:
    """A test that every matching row passes, and few others do. True is every row, and False none."""
    translator = _Translator()
    named = ids is None or translator.has(map(id_term, ids), True)
    tested = where is None or translator.filter(where, True, 1)
    return _join("all", [named, _join("any", [tested, *_rows_without_terms(translator.keys)])])
