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
from ...core.errors import damage_in
from ...core.filters import Filter
from ...core.ids import IdSet
from ...core.tokens import TokenSets
from ...core.updates import Update
from ...training.strata import PARTITION_SHIFT
from ...training.trained_state import Shape, TrainedState, default_shape
from ..protocol import check_width
from . import array_file
from .segment import Rows, Segment, SegmentWriter
from .snapshot import LiveSegment, Snapshot
from .storage import Storage

SEGMENT_BYTES = 1 << 28


class Transaction(ExitStack):
    def __init__(self, storage: Storage, snapshot: Snapshot, threads: int | None) -> None:
        super().__init__()
        self._storage, self._base, self._threads = storage, snapshot, threads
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
        records = self.trained.records(sets, self._threads)
        self.fold(fields, sets, reuse_records(self.trained.tokens, sets, records, held))
        self.change(changes=self.settings.changes + len(sets))

    def fold(self, fields: StoredFields, sets: TokenSets, records: list[np.ndarray]) -> None:
        """Encode each passage for its nearest centre.

        A document goes to the segment of its first passage's partition, so that most segments hold one
        partition and are scanned only once.
        """
        assert self.trained
        profile = self.trained.profile(sets)
        partitions = profile.strata >> PARTITION_SHIFT
        assignments = partitions[np.arange(len(sets)) - fields.passages]
        for partition in np.unique(assignments).tolist():
            rows = np.flatnonzero(assignments == partition)
            members, own = sets.take(rows), [records[row] for row in rows]
            encodings = self.trained.encode(members, partitions[rows], self._threads)
            self.write(
                partition, Rows(fields.take(rows), members.lengths, own, *encodings, profile.take(rows))
            )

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
        for rows in live.batches(self.trained.tokens.dim):
            self.write(live.partition, live.take(rows))

    def copy(self, live: LiveSegment) -> None:
        """Take a segment of another index, less every byte of its deleted rows and replaced metadata."""
        live.check()
        if live.rows < len(live.segment) or live.overlay:
            self.rewrite(live)
            self._seal_all()
        else:
            name, file = self._storage.create()
            self.enter_context(file).write(live.segment.data)
            self._keep(name, file, live.partition)

    def _seal(self, partition: int) -> None:
        name, file, writer = self._open.pop(partition)
        writer.finish()
        self._keep(name, file, partition)

    def _seal_all(self) -> None:
        for partition in list(self._open):
            self._seal(partition)

    def _keep(self, name: str, file: BinaryIO, partition: int) -> None:
        assert self.trained
        with (
            file,
            damage_in("the index's trained state"),
        ):  # only its numbers can make a new segment's overflow
            segment = Segment(name, self._storage.seal(file), self.trained, partition)
        self._written.append(LiveSegment.whole(segment, partition))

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
        self._seal_all()
        if self.trained is not self._base.trained:
            assert self.trained
            name, file = self._storage.create()
            with file:
                array_file.Writer(file).finish(self.trained.arrays())
                self._storage.seal(file)
            self.change(trained_file=name)
        snapshot = Snapshot(self.settings, self.trained, (*self.segments, *self._written))
        if (snapshot.settings, snapshot.segments) != (self._base.settings, self._base.segments):
            self._storage.commit(snapshot, self._deleted, self._updated)
