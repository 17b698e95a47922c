"""A change to an index, which nobody sees until it is committed."""

from collections import defaultdict
from collections.abc import Set
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from ...codecs.reuse import reuse_records
from ...codecs.token_codec import TokenCodec
from ...core.batches import Batch, StoredFields
from ...core.filters import Filter
from ...core.ids import IdSet
from ...core.tokens import TokenSets
from ...core.updates import Update
from ...search import cost_model
from ...training.centers import Moments
from ...training.strata import PARTITION_SHIFT
from ...training.trained_state import Shape, TrainedState, default_shape
from ..protocol import check_width
from . import array_file
from .array_file import StoredFile
from .new_files import NewFiles
from .segment import Encodings, Rows, Segment, SegmentWriter
from .snapshot import LiveSegment, Snapshot, row_count
from .storage import Storage
from .token_lists import TokenLists

SEGMENT_BYTES = 1 << 28
_UNENCODED = -1  # in place of a partition


class Transaction(ExitStack):
    def __init__(
        self, storage: Storage, snapshot: Snapshot, threads: int | None, prefers_lists: bool
    ) -> None:
        """`prefers_lists` is false for a writer that searches on a device, which needs encodings."""
        super().__init__()
        self._storage, self._base, self.files = storage, snapshot, NewFiles(storage)
        self.threads, self.prefers_lists = threads, prefers_lists
        self.lists, self.build = list(snapshot.lists), snapshot.build
        self.added_rows = self.added_tokens = 0
        self.settings, self.trained, self.segments = (
            snapshot.settings,
            snapshot.trained,
            list(snapshot.segments),
        )
        self._written: list[LiveSegment] = []
        self._deleted: dict[str, list[int]] = defaultdict(list)
        self._updated: dict[str, dict[int, str]] = defaultdict(dict)
        self._open: dict[int, tuple[str, BinaryIO, SegmentWriter]] = {}

    def change(self, **settings: Any) -> None:
        self.settings = replace(self.settings, **settings)

    def shape_for(self, tokens: float) -> Shape:
        settings = self.settings
        if settings.shape:
            return settings.shape[0], settings.shape[1], settings.shape[2]
        return default_shape(settings.dim or 0, tokens, settings.token_bits, settings.encoding)

    def retrain(self, sample: TokenSets, rows: int, tokens: float) -> None:
        """Train anew for `rows` passages of `tokens` each. Every segment must then be written again."""
        self.change(dim=sample.dim, fitted=rows)
        trained = self.trained or TrainedState(TokenCodec(sample.dim, self.settings.token_bits))
        self.trained = trained.retrained(sample, self.settings.encoding, self.shape_for(tokens))

    def lists_win(self, rows: int) -> bool:
        """Whether so many rows should have token lists. Encodings that the user chose are always kept."""
        if not (rows and self.trained) or self.trained.user_encoder or self.settings.encoding != "rabitq":
            return False
        encoder = self.trained.partitions[0].encoder
        return cost_model.lists_win(encoder.shape, encoder.dim, rows)

    def add(self, batch: Batch) -> None:
        fields, sets = batch.fields, batch.sets
        check_width(sets, self.settings.dim, f"document {fields.ids[0]!r}")
        replaced = self._remove(IdSet(fields.ids), None)
        if not (self.segments or self._written or self._open):
            self.retrain(sets, len(sets), sets.lengths.mean())
        assert self.trained
        self.trained = self.trained.grown(sets)
        held = (
            each
            for segment, rows in replaced
            for each in zip(segment.records(rows), segment.lengths[rows].tolist(), strict=True)
        )
        moments = Moments(sets)
        records = reuse_records(
            self.trained.tokens, sets, self.trained.records(sets, moments, self.threads), held
        )
        self.added_rows += len(sets)
        self.added_tokens += int(sets.lengths.sum())
        if self.prefers_lists and self.lists_win(self.added_rows):  # a bulk load: see `list_policy.py`
            self.write(_UNENCODED, Rows(fields, sets.lengths, records, None))
        else:
            self._fold(fields, sets, moments, records)
        self.change(changes=self.settings.changes + len(sets))

    def _fold(
        self, fields: StoredFields, sets: TokenSets, moments: Moments, records: list[np.ndarray]
    ) -> None:
        """Encode each passage for its nearest centre.

        A document goes to the segment of its first passage's partition, so that most segments hold one
        partition and are scanned only once.
        """
        assert self.trained
        profile = self.trained.profile(sets, moments)
        partitions = profile.strata >> PARTITION_SHIFT
        assignments = partitions[np.arange(len(sets)) - fields.passages]
        for partition in np.unique(assignments).tolist():
            rows = np.flatnonzero(assignments == partition)
            members, own = sets.take(rows), [records[row] for row in rows]
            encodings = Encodings(
                *self.trained.encode(members, partitions[rows], self.threads), *profile.take(rows)
            )
            self.write(partition, Rows(fields.take(rows), members.lengths, own, encodings))

    def write(self, partition: int, rows: Rows) -> None:
        if partition not in self._open:
            name, file = self._storage.create()
            self._open[partition] = name, self.enter_context(file), SegmentWriter(array_file.Writer(file))
        self._open[partition][2].append(rows)
        if self._open[partition][2].size >= SEGMENT_BYTES:
            self._seal(partition)

    def rewrite(self, live: LiveSegment) -> None:
        """Write a segment's live rows again, with their latest metadata."""
        assert self.trained
        encodings = live.segment.is_encoded
        for rows in live.batches(self.trained.tokens.dim):
            self.write(live.partition if encodings else _UNENCODED, live.take(rows, encodings=encodings))

    def refold(self, live: LiveSegment) -> None:
        """`rewrite`, with new encodings."""
        assert self.trained
        for rows in live.batches(self.trained.tokens.dim):
            old = live.take(rows, encodings=False)
            sets = self.trained.tokens.decode(old.records, old.lengths)
            self._fold(old.fields, sets, Moments(sets), old.records)

    def substitute(self, live: LiveSegment, copy: StoredFile, texts: dict[int, str]) -> None:
        """Put a row-for-row copy, with these updates, in a segment's place under any lists or build."""
        assert self.trained
        old = live.segment.name
        self.segments.remove(live)
        self._join(Segment(copy.name, copy.data, self.trained, 0), live.alive, texts)
        for at, lists in enumerate(self.lists):
            if old in lists.segments:
                names = tuple(copy.name if name == old else name for name in lists.segments)
                self.lists[at] = replace(lists, segments=names)
        if self.build:
            sources = tuple(copy if file.name == old else file for file in self.build.sources)
            self.build = replace(self.build, sources=sources)

    def _join(self, segment: Segment, alive: np.ndarray, texts: dict[int, str]) -> None:
        """Add a segment that begins with deletions and updates, unless none of its rows is alive."""
        live, deleted = LiveSegment.whole(segment, 0), np.flatnonzero(~alive).tolist()
        live = live.without(deleted) if deleted else live
        if live.rows:
            self.segments.append(live.updated(texts) if texts else live)
            self._deleted[segment.name], self._updated[segment.name] = deleted, texts

    def keep(self, file: StoredFile, partition: int) -> None:
        """Add a stored segment to the index."""
        assert self.trained
        self._written.append(
            LiveSegment.whole(Segment(file.name, file.data, self.trained, partition), partition)
        )

    def install(
        self, lists: TokenLists, sources: Set[str], copies: list[tuple[Segment, np.ndarray, dict[int, str]]]
    ) -> None:
        """Put token lists in place of any others over these segments.

        Those that the lists do not name give way to `copies`, each with its live rows and its updates.
        """
        dropped = sources - set(lists.segments)
        self.segments = [live for live in self.segments if live.segment.name not in dropped]
        for copy in copies:
            self._join(*copy)
        self.lists = [each for each in self.lists if sources.isdisjoint(each.segments)] + [lists]
        encoded = row_count(live for live in self.segments if live.segment.is_encoded)
        self.change(changes=min(self.settings.changes, encoded))

    def _seal(self, partition: int) -> None:
        name, file, writer = self._open.pop(partition)
        with file:
            writer.finish()
            self.keep(StoredFile(name, self._storage.seal(file)), max(partition, 0))

    def flush(self) -> None:
        """Finish the segments that are being written, and count them among `segments`."""
        for partition in list(self._open):
            self._seal(partition)
        self.segments, self._written = self.segments + self._written, []

    def delete(self, ids: Set[str] | None, where: Filter | None) -> int:
        """Delete matching documents that were committed before this transaction, and count them."""
        return sum(int((segment.passages[rows] == 0).sum()) for segment, rows in self._remove(ids, where))

    def _remove(self, ids: Set[str] | None, where: Filter | None) -> list[tuple[Segment, list[int]]]:
        removed = []
        for position, live in enumerate(self.segments):
            if firsts := live.select(where, ids):
                rows = [row for first in firsts for row in live.segment.span(first)]
                self.segments[position] = live.without(rows)
                self._deleted[live.segment.name] += rows
                if live.segment.is_encoded:
                    self.change(changes=self.settings.changes + len(rows))
                removed.append((live.segment, rows))
        self.segments = [live for live in self.segments if live.rows]
        return removed

    def update(self, ids: Set[str] | None, where: Filter | None, update: Update) -> int:
        """Change the metadata of matching documents that were committed before, and count them."""
        count = 0
        for position, live in enumerate(self.segments):
            if firsts := live.select(where, ids):
                texts = {row: live.metadata_after(row, update) for row in firsts}
                self.segments[position] = live.updated(texts)
                self._updated[live.segment.name] |= texts
                count += len(firsts)
        return count

    def commit(self) -> None:
        self.flush()
        if self.trained is not self._base.trained:
            assert self.trained
            self.change(trained_file=self.files.arrays(self.trained.arrays()).name)
        names = {live.segment.name for live in self.segments}
        lists = tuple(each for each in self.lists if not names.isdisjoint(each.segments))
        build = self.build if self.build and any(file.name in names for file in self.build.sources) else None
        state, base = (self.settings, self.trained, tuple(self.segments), lists, build), self._base
        if state != (base.settings, base.trained, base.segments, base.lists, base.build):
            self._storage.commit(Snapshot(*state), self._deleted, self._updated)
