"""Write whole files for a transaction. Each is kept only if the commit names it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from ...training.trained_state import TrainedState
from . import array_file
from .array_file import StoredFile
from .segment import Encodings, Rows, Segment, SegmentWriter
from .snapshot import LiveSegment
from .storage import Storage


class NewFiles:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def _store(self, write: Callable[[BinaryIO], object]) -> StoredFile:
        name, file = self._storage.create()
        with file:
            write(file)
            return StoredFile(name, self._storage.seal(file))

    def copy(self, data: memoryview) -> StoredFile:
        return self._store(lambda file: file.write(data))

    def arrays(self, arrays: Mapping[str, np.ndarray], head: Iterable[np.ndarray] = ()) -> StoredFile:
        def write(file: BinaryIO) -> None:
            writer = array_file.Writer(file)
            for piece in head:
                writer.write(piece)
            writer.finish(arrays)

        return self._store(write)

    def segment(self, batches: Iterable[Rows]) -> StoredFile:
        def write(file: BinaryIO) -> None:
            writer = SegmentWriter(array_file.Writer(file))
            for rows in batches:
                writer.append(rows)
            writer.finish()

        return self._store(write)

    def updated(self, live: LiveSegment, dim: int) -> StoredFile:
        """A copy of a segment without encodings, with its latest metadata. Every row keeps its number."""
        batches = replace(live, survivors=None).batches(dim)
        return self.segment(live.take(rows, encodings=False) for rows in batches)

    def refolded(self, segment: Segment, trained: TrainedState, threads: int | None) -> StoredFile:
        """A copy of a segment with new encodings. Every row keeps its number."""

        def refold(rows: np.ndarray) -> Rows:
            old = segment.take(rows, encodings=False)
            sets = trained.tokens.decode(old.records, old.lengths)
            return replace(old, encodings=Encodings.of(sets, trained, threads))

        return self.segment(map(refold, LiveSegment.whole(segment, 0).batches(trained.tokens.dim)))
