"""A collection too large to hold, embedded a shard at a time so that a stopped run goes on where it was.

Reading one needs only NumPy and filelock, so any version of latefold can be given it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .collection import cached, split

if TYPE_CHECKING:
    from latefold.models import TextModel

SHARD = 5000  # documents


def _files(folder: Path, total: int) -> dict[int, Path]:
    """By the number of their first document."""
    return {start: folder / f"{start}-{min(start + SHARD, total)}.npz" for start in range(0, total, SHARD)}


def _read(file: Path) -> tuple[np.ndarray, np.ndarray]:
    with np.load(file) as arrays:
        return arrays["tokens"], arrays["lengths"]


def cut(model: "TextModel", texts: Iterable[str]) -> list[str]:
    """As much of each text as fits the model's window."""
    return [text[: model.max_prefix(text)] for text in texts]


def embedded(
    model: "TextModel", texts: Sequence[str], folder: Path
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each shard's float16 tokens and its documents' lengths."""
    for start, file in _files(folder, len(texts)).items():

        def make(path: Path, start: int = start) -> None:
            (vectors,) = model.stream([cut(model, texts[start : start + SHARD])], None)
            np.savez(path, tokens=np.concatenate(vectors, dtype=np.float16), lengths=list(map(len, vectors)))

        yield _read(cached(file, make))


@dataclass(frozen=True)
class Shards:
    """The first `count` of the `total` documents whose shards belong in `folder`, and all the queries."""

    folder: Path
    total: int
    count: int

    @property
    def ready(self) -> bool:
        return all(file.exists() for file in [self.folder / "queries.npy", *self._needed().values()])

    def _needed(self) -> dict[int, Path]:
        return {start: file for start, file in _files(self.folder, self.total).items() if start < self.count}

    def embed(self, model: "TextModel", documents: Sequence[str], queries: Sequence[str]) -> None:
        """Make the files that are missing."""

        def make(path: Path) -> None:
            vectors = model.queries(cut(model, queries))
            np.save(self.folder / "qlen.npy", list(map(len, vectors)))
            np.save(path, np.concatenate(vectors))

        cached(self.folder / "queries.npy", make)
        for _ in embedded(model, documents[: SHARD * len(self._needed())], self.folder):
            pass

    def queries(self) -> list[np.ndarray]:
        return split(np.load(self.folder / "queries.npy"), np.cumsum([0, *np.load(self.folder / "qlen.npy")]))

    def __iter__(self) -> Iterator[np.ndarray]:
        """Each document's float16 tokens, as a view that keeps its whole shard in memory."""
        for start, file in self._needed().items():
            tokens, lengths = _read(file)
            yield from split(tokens, np.cumsum([0, *lengths[: self.count - start]]))
