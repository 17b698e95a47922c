"""Milvus Lite, which is filtered here and handed the keys."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..driver import Row, Where
from ..term_index import Terms
from .driver import Milvus
from .link import KEY, TERMS, among

_UNFLUSHED = 128  # rows. Each search turns those that are not flushed into Python lists


class Lite(Milvus):
    _written = 0

    def _matching(self, generation: str, where: Where | None) -> set[str]:
        link, name = self._link, self._name(generation)

        def read() -> Terms:
            return ((row[KEY], row[TERMS]) for row in link.read("query", name, output_fields=[TERMS]))

        with link.lock:
            return link.terms.select(name, where, read)

    def write(self, generation: str, rows: Sequence[Row], remove: Sequence[str]) -> None:
        with self._link.lock, self._link.terms.writing(self._name(generation), rows, remove):
            super().write(generation, rows, remove)
            self._written += len(rows)

    def nearest(
        self, generation: str, query: np.ndarray, limit: int, where: Where | None
    ) -> tuple[list[str], np.ndarray]:
        with self._link.lock:
            if self._written > _UNFLUSHED:
                self._link.ask("flush", self._name(generation))
                self._written = 0
            return super().nearest(generation, query, limit, where)

    def drop(self, generation: str) -> None:
        with self._link.lock:
            self._link.terms.forget(self._name(generation))
            super().drop(generation)

    def _filter(self, generation: str, where: Where | None) -> str:
        return "" if where is None else among(self._matching(generation, where) or [""])

    def _keys(self, generation: str, where: Where | None) -> Iterator[list[str]]:
        yield sorted(self._matching(generation, where))

    def count(self, generation: str, where: Where | None) -> int:
        return len(self._matching(generation, where))
