"""Fuse several rankings of documents into one, by reciprocal rank."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from heapq import nlargest
from operator import attrgetter, itemgetter

from ..core.documents import Hit

DEPTH = 100  # of each ranking, unless k is more
_DAMPING = 60  # Cormack, Clarke and Buettcher, SIGIR 2009


def fuse(lists: Iterable[list[Hit]], k: int) -> list[Hit]:
    """Equal scores share a rank. A hit shows the passage from the list that ranks it best, or the first."""
    places: dict[str, list[tuple[int, Hit]]] = defaultdict(list)
    for hits in lists:
        ranks: dict[float, int] = {}
        for position, hit in enumerate(hits, 1):
            places[hit.id].append((ranks.setdefault(hit.score, position), hit))
    fused = (
        replace(min(each, key=itemgetter(0))[1], score=sum(1 / (_DAMPING + rank) for rank, _ in each))
        for each in places.values()
    )
    return nlargest(k, fused, key=attrgetter("score"))
