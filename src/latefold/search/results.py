"""From a store's best documents to the hits that were asked for: several passages, groups and pages."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from operator import attrgetter

from ..core.documents import Hit
from ..core.filters import NULL, Filter, In, Not, Scalar, values_of

BestDocuments = Callable[[int, Filter | None], list[Hit]]  # so many, among those that pass one more filter
BestPassages = Callable[[list[Hit], int], list[Hit]]  # up to so many of each of these hits' documents
_SPARE = 500  # documents: asking for more saves rounds, but only a few of them can be kept


class _Groups:
    """Counts each group's hits. A hit with a list of values is in each of their groups."""

    def __init__(self, key: str | None, limit: int) -> None:
        self._key, self._limit = key, limit
        self._counts: Counter[Hashable] = Counter()
        self._admitted: set[tuple[str, int]] = set()

    def admit(self, hits: Iterable[Hit], most: int) -> list[Hit]:
        """The first `most` of these that are new, and whose groups have room."""
        admitted: list[Hit] = []
        for hit in hits:
            values = set(values_of(hit.metadata, self._key)) - {NULL} if self._key else set()
            groups: Iterable[Hashable] = values or [hit.id]
            fits = all(self._counts[group] < self._limit for group in groups)
            if fits and len(admitted) < most and (hit.id, hit.passage) not in self._admitted:
                self._counts.update(groups)
                self._admitted.add((hit.id, hit.passage))
                admitted.append(hit)
        return admitted

    def with_room(self) -> Filter | None:
        """A filter that leaves out the groups that are full."""
        full = [value for value, count in self._counts.items() if count >= self._limit]
        values = frozenset(value for value in full if isinstance(value, Scalar))
        return Not(In(self._key, values)) if self._key and values else None


@dataclass(frozen=True)
class HitSelection:
    """Which hits of a ranking to return."""

    k: int
    offset: int = 0
    per_document: int = 1  # or for each value of `group_by`
    group_by: str | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the hits are just the k best documents."""
        return not self.offset and self.per_document == 1 and self.group_by is None

    def page(self, documents: BestDocuments, passages: BestPassages) -> list[Hit]:
        """A deeper search finds hits that a shallower one missed, so slicing it would repeat and skip some.

        Instead the list is built as every page builds it: the best k, then what is new among the best 2 * k,
        the best 4 * k, and so on.
        """
        listed: list[Hit] = []
        groups, size = _Groups(self.group_by, self.per_document), self.k
        while len(listed) < self.offset + self.k:
            best = self._best(size, documents, passages)
            listed += groups.admit(best, size - len(listed))
            if len(best) < size:
                break
            size *= 2
        return listed[self.offset : self.offset + self.k]

    def _best(self, count: int, documents: BestDocuments, passages: BestPassages) -> list[Hit]:
        """The best passages all lie in the best documents, since a document ranks by its best passage."""
        hits = self._grouped(count, documents) if self.group_by else documents(count, None)
        if self.per_document == 1:
            return hits
        ranked = sorted(passages(hits, self.per_document), key=attrgetter("score"), reverse=True)
        return _Groups(self.group_by, self.per_document).admit(ranked, count)

    def _grouped(self, count: int, documents: BestDocuments) -> list[Hit]:
        """Search again without the full groups for as long as they crowd the others out."""
        hits: list[Hit] = []
        groups, asked = _Groups(self.group_by, self.per_document), 2 * count
        while True:
            found = documents(asked, groups.with_room())
            hits += groups.admit(found, count - len(hits))
            if len(hits) == count or len(found) < asked:
                return sorted(hits, key=attrgetter("score"), reverse=True)
            asked = min(asked + asked // 2, 2 * count + _SPARE)
