"""The Qdrant client's local mode, which is filtered here."""

import sys
from collections.abc import Iterator, Sequence

import numpy as np

from ..driver import Field, Found, Row, Where
from ..limits import cut
from ..term_index import Terms
from .driver import PAGE, Qdrant, key_of


class Local(Qdrant):
    graph = False
    min_limit = 512

    def _matching(self, generation: str, where: Where | None) -> set[str]:
        with self._link(name := self._name(generation)) as client:

            def read() -> Terms:
                points, _ = client.scroll(name, limit=sys.maxsize, with_payload=["terms"])
                return ((key_of(point), point.payload["terms"]) for point in points if point.payload)

            return self._link.terms.select(name, where, read)

    def write(self, generation: str, rows: Sequence[Row], remove: Sequence[str]) -> None:
        with self._link(), self._link.terms.writing(self._name(generation), rows, remove):
            super().write(generation, rows, remove)

    def drop(self, generation: str) -> None:
        with self._link():
            self._link.terms.forget(self._name(generation))
            super().drop(generation)

    def nearest(
        self, generation: str, query: np.ndarray, limit: int, where: Where | None
    ) -> tuple[list[str], np.ndarray]:
        if where is None:
            return super().nearest(generation, query, limit, None)
        with self._link():  # it compares the query with every row anyway
            allowed = self._matching(generation, where)
            others = self.count(generation, None) - len(allowed)
            keys, estimates = super().nearest(generation, query, limit + others, None)
        kept = [at for at, key in enumerate(keys) if key in allowed][:limit]
        return [keys[at] for at in kept], estimates[kept]

    def scan(self, generation: str, where: Where | None, fields: Sequence[Field]) -> Iterator[Found]:
        for keys in cut(sorted(self._matching(generation, where)), PAGE):
            yield from self.fetch(generation, keys, fields) if fields else ((key, []) for key in keys)

    def count(self, generation: str, where: Where | None) -> int:
        return len(self._matching(generation, where))
