"""A change to an index, which nobody sees until it is committed."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from ...batches import Batch, Labels
from ...codecs.tokens import TokenCodec
from ...damage import damage_in
from ...filters import Filter
from ...fitting import Fit, Shape, natural_shape
from ...strata import PART_SHIFT
from ...tokens import TokenSets
from ..protocol import check_width
from . import bundle
from .media import Medium
from .segment import Rows, Segment, SegmentWriter
from .state import Live, State

SEGMENT_BYTES = 1 << 28


class Draft(ExitStack):
    def __init__(self, medium: Medium, state: State, threads: int | None) -> None:
        super().__init__()
        self._medium, self._base, self._threads = medium, state, threads
        self.settings, self.fit, self.segments = state.settings, state.fit, list(state.segments)
        self._written: list[Live] = []
        self._deleted: dict[str, list[int]] = defaultdict(list)
        self._open: dict[int, tuple[str, BinaryIO, SegmentWriter]] = {}

    def change(self, **settings: Any) -> None:
        self.settings = replace(self.settings, **settings)

    def shape_for(self, tokens: float) -> Shape:
        settings = self.settings
        if settings.shape:
            return settings.shape[0], settings.shape[1], settings.shape[2]
        return natural_shape(settings.dim or 0, tokens, settings.token_bits, settings.encoding)

    def refit(self, sample: TokenSets, rows: int, tokens: float) -> None:
        """Fit anew for `rows` passages of `tokens` each. Every segment must then be written again."""
        self.change(dim=sample.dim, fitted=rows)
        fit = self.fit or Fit(TokenCodec(sample.dim, self.settings.token_bits))
        self.fit = fit.refitted(sample, self.settings.encoding, self.shape_for(tokens))

    def add(self, batch: Batch) -> None:
        labels, sets = batch.labels, batch.sets
        check_width(sets, self.settings.dim, f"document {labels.ids[0]!r}")
        self.delete(set(labels.ids), None)
        if not (self.segments or self._written or self._open):
            self.refit(sets, len(sets), sets.lengths.mean())
        assert self.fit
        self.fit = self.fit.grown(sets)
        self.fold(labels, sets, self.fit.records(sets, self._threads))
        self.change(changes=self.settings.changes + len(sets))

    def fold(self, labels: Labels, sets: TokenSets, records: list[np.ndarray]) -> None:
        """Encode each passage for its nearest centre.

        A document goes to the segment for its first passage's, so that most segments are scanned only once.
        """
        assert self.fit
        profile = self.fit.profile(sets)
        parts = profile.strata >> PART_SHIFT
        homes = parts[np.arange(len(sets)) - labels.passages]
        for home in np.unique(homes).tolist():
            rows = np.flatnonzero(homes == home)
            members, own = sets.take(rows), [records[row] for row in rows]
            encodings = self.fit.encode(members, parts[rows], self._threads)
            self.write(home, Rows(labels.take(rows), members.lengths, own, *encodings, profile.take(rows)))

    def write(self, part: int, rows: Rows) -> None:
        if part not in self._open:
            name, file = self._medium.create()
            self._open[part] = name, self.enter_context(file), SegmentWriter(bundle.Writer(file))
        self._open[part][2].append(rows)
        if self._open[part][2].size >= SEGMENT_BYTES:
            self._seal(part)

    def rewrite(self, live: Live) -> None:
        """Write a segment's live rows again, as they are."""
        assert self.fit
        for run in live.runs(self.fit.tokens.dim):
            self.write(live.part, live.segment.take(run))

    def copy(self, live: Live) -> None:
        """Take a segment of another index, less every byte of its deleted rows."""
        live.segment.check()
        if live.rows < len(live.segment):
            self.rewrite(live)
            self._seal_all()
        else:
            name, file = self._medium.create()
            self.enter_context(file).write(live.segment.data)
            self._keep(name, file, live.part)

    def _seal(self, part: int) -> None:
        name, file, writer = self._open.pop(part)
        writer.finish()
        self._keep(name, file, part)

    def _seal_all(self) -> None:
        for part in list(self._open):
            self._seal(part)

    def _keep(self, name: str, file: BinaryIO, part: int) -> None:
        assert self.fit
        with file, damage_in("the index's fit"):  # only its numbers can make a new segment's overflow
            segment = Segment(name, self._medium.seal(file), self.fit, part)
        self._written.append(Live.whole(segment, part))

    def delete(self, ids: set[str] | None, where: Filter | None) -> int:
        """Of the documents that were there before this draft."""
        count = 0
        for position, live in enumerate(self.segments):
            if firsts := live.select(where, ids):
                rows = [row for first in firsts for row in live.segment.span(first)]
                self.segments[position] = live.without(rows)
                self._deleted[live.segment.name] += rows
                self.change(changes=self.settings.changes + len(rows))
                count += len(firsts)
        self.segments = [live for live in self.segments if live.rows]
        return count

    def commit(self) -> None:
        self._seal_all()
        if self.fit is not self._base.fit:
            assert self.fit
            name, file = self._medium.create()
            with file:
                bundle.Writer(file).finish(self.fit.arrays())
                self._medium.seal(file)
            self.change(fit=name)
        state = State(self.settings, self.fit, (*self.segments, *self._written))
        if (state.settings, state.segments) != (self._base.settings, self._base.segments):
            self._medium.commit(state, self._deleted)
