"""An index as of one commit. Nothing in it changes, so a search needs no lock."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...core.batches import BATCH_BYTES
from ...core.caching import cached_property
from ...core.filters import Filter
from ...training.trained_state import TrainedState
from .segment import Segment


@dataclass(frozen=True)
class IndexSettings:
    token_bits: int
    encoding: str
    dim: int | None = None
    model: dict[str, Any] | None = None
    shape: list[int] | None = None  # the encoder's, where the user has chosen one
    trained_file: str | None = None  # the file that holds the trained state
    fitted: int = 0  # passages in the index when it was last trained
    changes: int = 0  # passages added and deleted since the last check for drift


@dataclass(frozen=True, eq=False)
class LiveSegment:
    """A segment, the partition that it was encoded for, and which of its rows are not deleted."""

    segment: Segment
    partition: int
    alive: np.ndarray

    @classmethod
    def whole(cls, segment: Segment, partition: int) -> "LiveSegment":
        return cls(segment, partition, np.ones(len(segment), bool))

    def without(self, rows: list[int]) -> "LiveSegment":
        alive = self.alive.copy()
        alive[rows] = False
        return replace(self, alive=alive)

    @cached_property
    def checksum(self) -> int:
        return zlib.crc32(self.alive.data)

    @cached_property
    def rows(self) -> int:
        return int(np.count_nonzero(self.alive))

    @cached_property
    def documents(self) -> int:
        return int(np.count_nonzero(self.alive & (self.segment.passages == 0)))

    @cached_property
    def tokens(self) -> int:
        return int(self.segment.lengths.sum(where=self.alive, dtype=np.int64))

    @property
    def bytes(self) -> int:
        """About what a segment of its live rows would take."""
        return len(self.segment.data) * self.rows // len(self.segment)

    def batches(self, dim: int) -> Iterator[np.ndarray]:
        """Its live rows, verified for copying, in groups of whole documents whose floats fit a batch."""
        self.segment.verify()
        rows = np.flatnonzero(self.alive)
        filled = np.cumsum(self.segment.lengths[rows], dtype=np.int64) * 4 * dim
        batch = (filled // BATCH_BYTES)[np.arange(len(rows)) - self.segment.passages[rows]]
        yield from np.split(rows, np.flatnonzero(np.diff(batch)) + 1)

    def find(self, ids: set[str]) -> list[int]:
        """The first rows of those of these documents that are alive here."""
        known = self.segment.rows_by_id
        rows = np.array([known[id] for id in known.keys() & ids], np.intp)
        return rows[self.alive[rows]].tolist()

    def mask(self, where: Filter | None, ids: set[str] | None = None) -> np.ndarray:
        """The rows of live documents that match the filter and are among the ids."""
        if where is None and ids is None:
            return self.alive
        mask = self.alive if where is None else self.segment.metadata_index.matches(where) & self.alive
        if ids is not None:
            named = np.zeros_like(mask)
            named[self.find(ids)] = True
            mask = mask & named
        return mask[self.segment.firsts]

    def select(self, where: Filter | None, ids: set[str] | None = None) -> list[int]:
        """The first rows of those documents."""
        if where is None and ids is not None:
            return self.find(ids)
        return np.flatnonzero(self.mask(where, ids) & (self.segment.passages == 0)).tolist()


@dataclass(frozen=True, eq=False)
class Snapshot:
    settings: IndexSettings
    trained: TrainedState | None = None
    segments: tuple[LiveSegment, ...] = ()
    views: dict[Filter | None, Any] = field(default_factory=dict, init=False)  # a cache for searches

    @property
    def rows(self) -> int:
        return sum(live.rows for live in self.segments)

    @property
    def tokens(self) -> int:
        return sum(live.tokens for live in self.segments)

    def find(self, id: str) -> tuple[Segment, range] | None:
        """A document's segment and rows."""
        for live in self.segments:
            first = live.segment.rows_by_id.get(id)
            if first is not None and live.alive[first]:
                return live.segment, live.segment.span(first)
        return None

    def decode(self, segment: Segment, rows: range) -> list[np.ndarray]:
        assert self.trained
        return self.trained.tokens.decode(segment.records(rows), segment.lengths[rows]).arrays

    def files(self) -> Iterator[str]:
        yield from filter(None, [self.settings.trained_file])
        yield from (live.segment.name for live in self.segments)
