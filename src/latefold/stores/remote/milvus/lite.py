"""Milvus Lite, which is filtered here and handed the keys."""

from collections.abc import Iterator, Sequence

from ..driver import Row, Where
from ..term_index import Terms
from .driver import Milvus
from .link import KEY, TERMS, among


class Lite(Milvus):
    def _matching(self, generation: str, where: Where | None) -> set[str]:
        link, name = self._link, self._name(generation)

        def read() -> Terms:
            return ((row[KEY], row[TERMS]) for row in link.read("query", name, output_fields=[TERMS]))

        with link.lock:
            return link.terms.select(name, where, read)

    def write(self, generation: str, rows: Sequence[Row], remove: Sequence[str]) -> None:
        with self._link.lock, self._link.terms.writing(self._name(generation), rows, remove):
            super().write(generation, rows, remove)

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
