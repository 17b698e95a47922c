"""An index as of one commit. Nothing in it changes, so a search needs no lock."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...core.batches import BATCH_BYTES, metadata_json
from ...core.caching import cached_property
from ...core.documents import Metadata
from ...core.errors import damage_in
from ...core.filters import Filter
from ...core.ids import IdSet, id_hash
from ...core.tokens import TokenSets
from ...core.updates import Update
from ...training.drift import sample_rows
from ...training.trained_state import TrainedState
from .array_file import StoredFile
from .overlay import Overlay
from .segment import INDEXED_ROWS, Rows, Segment
from .stored_metadata import read_metadata
from .token_lists import Build, TokenLists

_LISTED_ROWS = 4096  # at a time
_SMALL_OVERLAY = 1 << 20  # up to this cost, one is kept however small its segment is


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
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class LiveSegment:
    """A segment, the partition that it was encoded for, its rows that are not deleted, and its updates."""

    segment: Segment
    partition: int
    survivors: np.ndarray | None = None  # the mask of live rows, once any is deleted
    overlay: Overlay = field(default_factory=Overlay)

    @classmethod
    def whole(cls, segment: Segment, partition: int) -> "LiveSegment":
        return cls(segment, partition)

    @cached_property
    def alive(self) -> np.ndarray:
        return np.ones(len(self.segment), bool) if self.survivors is None else self.survivors

    def without(self, rows: list[int]) -> "LiveSegment":
        alive = self.alive.copy()
        alive[rows] = False
        return replace(self, survivors=alive)

    def updated(self, texts: Mapping[int, str]) -> "LiveSegment":
        """With this JSON as the metadata of the documents that start at these rows."""
        return replace(self, overlay=self.overlay.updated(texts))

    def updates(self) -> dict[int, str]:
        """The overlay's JSON for each live document that has any, by its first row."""
        entries = (entry for layer in self.overlay.layers for entry in layer.texts.items())
        return {row: text for row, text in entries if self.alive[row]}

    def metadata(self, first: int) -> Metadata:
        if (text := self.overlay.get(first)) is None:
            return self.segment.metadata(first)
        with damage_in(f"an update of {self.segment.name}"):
            return read_metadata(text)

    def metadata_after(self, first: int, update: Update) -> str:
        try:
            return update.apply(self.segment.id(first), self.metadata(first))
        except ValueError:
            self._check_metadata(first)  # the fault may be damage, and not the update's
            raise

    def _check_metadata(self, first: int) -> None:
        with damage_in(self.segment.name):
            metadata_json(self.segment.id(first), self.metadata(first))

    def check(self) -> None:
        self.segment.check()
        for layer in self.overlay.layers:
            for first in layer.texts:
                self._check_metadata(first)

    def take(self, rows: np.ndarray, *, encodings: bool) -> Rows:
        taken = self.segment.take(rows, encodings=encodings)
        if self.overlay:
            stored = zip(rows.tolist(), taken.fields.metadata, strict=True)
            taken.fields.metadata = [self.overlay.get(row) or text for row, text in stored]
        return taken

    @cached_property
    def checksum(self) -> int:
        """The CRC-32 of `alive`, or, with no deletions, minus the number of rows, which needs no mask."""
        return -len(self.segment) if self.survivors is None else zlib.crc32(self.survivors.data)

    def has_checksum(self, checksum: int) -> bool:
        """Format 1 stores the CRC-32 even if there are no deletions."""
        return checksum == self.checksum or checksum == zlib.crc32(self.alive.data)

    @cached_property
    def rows(self) -> int:
        return len(self.segment) if self.survivors is None else int(np.count_nonzero(self.survivors))

    @cached_property
    def documents(self) -> int:
        if self.survivors is None and len(self.segment) >= INDEXED_ROWS and not self.segment.is_outdated:
            return len(self.segment.id_index)  # which reads no rows
        return int(np.count_nonzero(self.alive & (self.segment.passages == 0)))

    @cached_property
    def has_words(self) -> bool:
        if (keywords := self.segment.keywords) is None:
            return False
        return self.survivors is None or bool(keywords.lengths.any(where=self.survivors))

    @cached_property
    def tokens(self) -> int:
        return int(self.segment.lengths.sum(where=self.alive, dtype=np.int64))

    @property
    def bytes(self) -> int:
        """About what a segment of its live rows would take."""
        return len(self.segment.data) * self.rows // len(self.segment)

    @property
    def is_much_updated(self) -> bool:
        """Whether it is cheaper to rewrite than to keep with its overlay."""
        return self.overlay.cost > max(_SMALL_OVERLAY, len(self.segment.data))

    def batches(self, dim: int) -> Iterator[np.ndarray]:
        """Its live rows, verified for copying, in groups of whole documents whose floats fit a batch."""
        self.segment.verify()
        rows = np.flatnonzero(self.alive)
        filled = np.cumsum(self.segment.lengths[rows], dtype=np.int64) * 4 * dim
        batch = (filled // BATCH_BYTES)[np.arange(len(rows)) - self.segment.passages[rows]]
        yield from np.split(rows, np.flatnonzero(np.diff(batch)) + 1)

    def find(self, ids: Set[str]) -> list[int]:
        """The first rows of those of these documents that are alive here."""
        alive = self.alive.data
        return [row for row in self.segment.id_index.find_all(IdSet.of(ids)) if alive[row]]

    def ids_after(self, id: str, where: Filter | None) -> Iterator[str]:
        """The ids of live, matching documents that sort after this one, in order."""
        rows, mask = self.segment.id_index.after(id), self.mask(where)
        for start in range(0, len(rows), _LISTED_ROWS):
            some = rows[start : start + _LISTED_ROWS]
            yield from map(self.segment.id, some[mask[some]].tolist())

    def _matches(self, where: Filter) -> np.ndarray:
        with damage_in(self.segment.name):
            mask = self.segment.metadata_index.matches(where)
            self.overlay.correct(mask, where)
        return mask

    def mask(self, where: Filter | None, ids: Set[str] | None = None) -> np.ndarray:
        """The rows of live documents that match the filter and are among the ids."""
        if where is None and ids is None:
            return self.alive
        mask = self.alive if where is None else self._matches(where) & self.alive
        if ids is not None:
            named = np.zeros_like(mask)
            named[self.find(ids)] = True
            mask = mask & named
        return mask[self.segment.firsts]

    def select(self, where: Filter | None, ids: Set[str] | None = None) -> list[int]:
        """The first rows of those documents."""
        if where is None and ids is not None:
            return self.find(ids)
        return np.flatnonzero(self.mask(where, ids) & (self.segment.passages == 0)).tolist()


@dataclass(frozen=True, eq=False)
class Snapshot:
    settings: IndexSettings
    trained: TrainedState | None = None
    segments: tuple[LiveSegment, ...] = ()
    lists: tuple[TokenLists, ...] = ()  # which cover the segments without encodings, and no others
    build: Build | None = None
    views: dict[Filter | None, Any] = field(default_factory=dict, init=False)  # a cache for searches

    @property
    def rows(self) -> int:
        return row_count(self.segments)

    @property
    def tokens(self) -> int:
        return sum(live.tokens for live in self.segments)

    @cached_property
    def has_updates(self) -> bool:
        return any(live.overlay for live in self.segments)

    def locate(self, id: str) -> tuple[LiveSegment, int] | None:
        """A document's segment and first row."""
        hashed = id_hash(id)
        for live in self.segments:
            first = live.segment.id_index.find(id, hashed)
            if first is not None and live.alive[first]:
                return live, first
        return None

    def find(self, id: str) -> tuple[Segment, range] | None:
        """A document's segment and rows."""
        found = self.locate(id)
        return found and (found[0].segment, found[0].segment.span(found[1]))

    def decode(self, segment: Segment, rows: range) -> list[np.ndarray]:
        assert self.trained
        return self.trained.tokens.decode(segment.records(rows), segment.lengths[rows]).arrays

    @property
    def list_files(self) -> list[StoredFile]:
        """Those of the token lists, and of their build."""
        return [file for each in (*self.lists, self.build) if each is not None for file in each.files]

    def files(self) -> list[str]:
        names = [*filter(None, [self.settings.trained_file]), *(live.segment.name for live in self.segments)]
        names += (file.name for lists in self.lists for file in lists.files)
        return names + sorted({file.name for file in self.build.files} - set(names) if self.build else ())


def sizes(segments: Iterable[LiveSegment]) -> dict[str, int]:
    """Each one's rows, the deleted ones included."""
    return {live.segment.name: len(live.segment) for live in segments}


def row_count(segments: Iterable[LiveSegment]) -> int:
    return sum(live.rows for live in segments)


def idle(build: Build | None, segments: list[LiveSegment]) -> list[LiveSegment]:
    """Those that the build is not working on."""
    busy = {file.name for file in build.sources} if build else set()
    return [live for live in segments if live.segment.name not in busy]


def sample(
    trained: TrainedState, segments: list[LiveSegment], most: int
) -> tuple[TokenSets, list[tuple[Segment, np.ndarray]]]:
    """The tokens of a random sample of live rows, and which rows of each segment those are."""
    rows, places = row_count(segments), []
    drawn = sample_rows(rows, sum(live.tokens for live in segments) / rows, trained.tokens.dim, most)
    for live in segments:
        places.append((live.segment, np.flatnonzero(live.alive)[drawn[(drawn >= 0) & (drawn < live.rows)]]))
        drawn -= live.rows
    records = [record for segment, chosen in places for record in segment.records(chosen)]
    lengths = np.concatenate([segment.lengths[chosen] for segment, chosen in places])
    return trained.tokens.decode(records, lengths), places
