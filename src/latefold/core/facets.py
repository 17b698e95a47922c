"""Facets: the values that metadata keys take, with the number of documents that have each."""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from .documents import Metadata
from .filters import NULL, And, Filter, In, Not, scalar, values_of

SAMPLE = 10_000  # documents that are read in one round
MAX_KEYS = 32
_ROUNDS = 3


class Sample(NamedTuple):
    """Metadata by id, and whether that is of all the documents that were asked for."""

    metadata: dict[str, Metadata]
    complete: bool


class Facets(NamedTuple):
    """Each key's (value, count) pairs, commonest first. Unless `complete`, the counts are lower bounds."""

    values: dict[str, list[tuple[Any, int]]]
    complete: bool


def survey(sample: Callable[[Filter | None, int], Sample], where: Filter | None) -> Sample:
    """The matching documents, or a bounded number of them.

    The rows of one large table could fill a sample, so it is taken again without the sources that did.
    """
    first = latest = sample(where, SAMPLE)
    metadata = dict(first.metadata)
    for _ in range(_ROUNDS - 1):
        if latest.complete:
            break
        sources = _count(latest.metadata.values(), "source", 100)
        if not (large := frozenset(scalar(value) for value, count in sources if count > SAMPLE // 100)):
            break
        others = Not(In("source", large))
        where = And((where, others)) if where else others
        latest = sample(where, SAMPLE)
        metadata |= latest.metadata
    return Sample(metadata, first.complete)


def count(sample: Sample, keys: Iterable[str] | None, limit: int) -> Facets:
    """The `limit` commonest values of these keys or, without any, of the commonest keys that have some."""
    entries = sample.metadata.values()
    if keys is not None:
        return Facets({key: _count(entries, key, limit) for key in keys}, sample.complete)
    common = Counter(key for entry in entries for key in entry).most_common(MAX_KEYS)
    values = {key: counts for key, _ in common if (counts := _count(entries, key, limit))}
    return Facets(values, sample.complete)


def _count(entries: Collection[Metadata], key: str, limit: int) -> list[tuple[Any, int]]:
    counts = Counter(value for entry in entries for value in set(values_of(entry, key)))
    del counts[NULL]
    ranked = heapq.nsmallest(limit, counts.items(), key=lambda item: (-item[1], item[0]))
    return [(value.value, count) for value, count in ranked]
