"""Filters for an embedded database, whose own filter reads every row in Python, and so would make each add
as slow as the index is long. Only this process can write to it, so its rows' terms can be indexed here.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from .driver import Has, Row, Where

Terms = Iterable[tuple[str, Sequence[int]]]  # each row's key and terms


class _TermIndex:
    def __init__(self) -> None:
        self.terms: dict[str, Sequence[int]] = {}
        self._keys: dict[int, set[str]] = defaultdict(set)

    def put(self, rows: Terms) -> None:
        for key, terms in rows:
            self.remove(key)
            self.terms[key] = terms
            for term in terms:
                self._keys[term].add(key)

    def remove(self, key: str) -> None:
        for term in self.terms.pop(key, ()):
            self._keys[term].discard(key)
            if not self._keys[term]:
                del self._keys[term]

    def select(self, where: Where, among: set[str] | None = None) -> set[str]:
        """The keys that match, of those `among` if that is given. A narrow first part makes it quick."""
        if isinstance(where, Has):
            holders = (self._keys[term] for term in where.terms if term in self._keys)
            return set().union(*(keys if among is None else keys & among for keys in holders))
        if where.how == "all":
            for part in where.parts:
                among = self.select(part, among)
            return among or set()
        found = set().union(*(self.select(part, among) for part in where.parts))
        return found if where.how == "any" else (self.terms.keys() if among is None else among) - found


class TermIndexes:
    """One for each collection, made on first need."""

    def __init__(self) -> None:
        self._indexes: dict[str, _TermIndex] = {}

    def select(self, collection: str, where: Where | None, read: Callable[[], Terms]) -> set[str]:
        if collection not in self._indexes:
            (index := _TermIndex()).put(read())
            self._indexes[collection] = index
        index = self._indexes[collection]
        return index.select(where) if where else set(index.terms)

    @contextmanager
    def writing(self, collection: str, rows: Sequence[Row], remove: Sequence[str]) -> Iterator[None]:
        index = self._indexes.pop(collection, None)  # after a failure, it is read again
        yield
        if index:
            index.put((row.key, row.terms) for row in rows)
            for key in remove:
                index.remove(key)
            self._indexes[collection] = index

    def forget(self, collection: str) -> None:
        self._indexes.pop(collection, None)
