"""Search one snapshot on the CPU: fold the query, shortlist by a scan, and rerank with MaxSim."""

from bisect import bisect_right
from functools import lru_cache, partial
from itertools import accumulate

import numpy as np

from ...core.caching import cached_property
from ...core.documents import Hit
from ...core.tokens import TokenSets
from ...kernels.jit import parallel_for
from ...kernels.records import score_records
from ...search import cascade
from ...search.cost_model import CostModel
from ...search.depth import Policy
from ...search.encoding_scan import EncodingScan, encoding_scan
from ...search.segment_table import PARTITION, POSITION
from ...training.strata import PARTITION_SHIFT
from ...training.trained_state import TrainedState
from ..protocol import Search
from .segment import Segment
from .snapshot import LiveSegment, Snapshot

_CACHED_VIEWS = 16
_POLICY = Policy()


class View:
    """A snapshot's segments under one filter, laid out as `cascade.search` reads them.

    A leaf is a segment and the mask of its allowed rows in one partition. `table` has a row for each leaf.
    """

    def __init__(self, trained: TrainedState, members: list[tuple[LiveSegment, np.ndarray]]) -> None:
        self.trained, self.segments = trained, [live.segment for live, _ in members]
        self.firsts = [0, *accumulate(map(len, self.segments))]
        self.leaves: list[tuple[Segment, np.ndarray]] = []  # the table points into these
        self.total = self.rows = self.tokens = 0
        table = []
        for partition in range(len(trained.partitions)):
            for (live, allowed), first in zip(members, self.firsts, strict=False):
                segment = live.segment
                if (mask := segment.within(partition, allowed)) is None:
                    continue
                count = int(np.count_nonzero(mask))
                arrays = segment.codes, segment.factors, segment.addresses, segment.lengths, segment.passages
                addresses = [array.ctypes.data for array in (*arrays, segment.profile.sketches)]
                masked = mask.ctypes.data * (count < len(segment))
                table.append([self.total, first, len(segment), partition, *addresses, masked])
                self.leaves.append((segment, mask))
                self.total += len(segment)
                self.rows += count
                self.tokens += live.tokens * count // live.rows
        self.table = np.array(table, np.int64)
        encoder, codec = trained.partitions[0].encoder, trained.partitions[0].codec
        costs = CostModel(encoder.shape, codec.kind, encoder.dim, self.total, self.rows, self.tokens)
        self._scan = lru_cache(16)(partial(encoding_scan, trained))
        self._cheapest = lru_cache(16)(partial(costs.choose, may_skip=not trained.user_encoder))

    def request(self, search: Search) -> tuple[EncodingScan, cascade.Strata, cascade.Request]:
        k, candidates = min(search.k, self.rows), min(search.candidates or 0, self.rows)
        # A user's own encoder may not be centred, so it is allowed half the misses.
        recall = 1 - (1 - search.recall) / (2 if self.trained.user_encoder else 1)
        scanned_repetitions, pays = self._cheapest(k, recall)
        exhaustive = candidates == self.rows if candidates else not pays
        request = cascade.Request(k, recall, candidates and max(candidates, k), exhaustive, _POLICY)
        strata = self._as_one if exhaustive else self._by_partition if candidates else self._by_stratum
        return self._scan(scanned_repetitions), strata, request

    @cached_property
    def _as_one(self) -> cascade.Strata:
        return _as_strata([(0, self.total, self.rows, 0)], np.empty(0, np.int64))

    @cached_property
    def _by_partition(self) -> cascade.Strata:
        return self._strata(-1 << PARTITION_SHIFT)

    @cached_property
    def _by_stratum(self) -> cascade.Strata:
        return self._strata(-1)

    def _strata(self, bits: int) -> cascade.Strata:
        """Passages grouped by these bits of their stratum's number."""
        labels = np.concatenate([segment.profile.strata for segment, _ in self.leaves]) & bits
        allowed = np.concatenate([mask for _, mask in self.leaves])
        partitions, firsts = np.unique(self.table[:, PARTITION], return_index=True)
        bounds = [*self.table[firsts, POSITION].tolist(), self.total]
        spans, moved, end = [], [], self.total
        for partition, start, stop in zip(partitions.tolist(), bounds, bounds[1:], strict=False):
            own, mask = labels[start:stop], allowed[start:stop]
            held = own[mask]
            kinds, counts = np.unique(held[:: len(held) // 256 + 1], return_counts=True)
            others = np.flatnonzero((own != kinds[counts.argmax()]) & mask)
            spans.append((start, stop, len(held) - len(others), partition))
            moved.append(start + others[np.argsort(own[others], kind="stable")])
            for size in np.unique(own[others], return_counts=True)[1].tolist():
                spans.append((end, end + size, size, partition))
                end += size
        return _as_strata(spans, np.concatenate(moved))

    def members(self, strata: cascade.Strata) -> list[np.ndarray]:
        """Each stratum's positions."""
        staying = np.concatenate([mask for _, mask in self.leaves])
        staying[strata.moved] = False
        return [
            start + np.flatnonzero(staying[start:stop])
            if start < self.total
            else strata.moved[start - self.total : stop - self.total]
            for start, stop in zip(strata.starts, strata.stops, strict=True)
        ]

    def rank(self, queries: TokenSets, search: Search) -> tuple[np.ndarray, np.ndarray]:
        """Each query's best rows, with -1 past the last, and their scores."""
        source, strata, request = self.request(search)
        layout = self.trained.tokens.layout
        rows, scores, _ = cascade.search(
            source, layout, self.table, strata, request, queries.addresses, queries.lengths
        )
        return rows, scores

    def search(self, queries: TokenSets, search: Search) -> list[list[Hit]]:
        rows, scores = self.rank(queries, search)
        return list(map(self.hits, rows.tolist(), scores.tolist()))

    def hits(self, rows: list[int], scores: list[float]) -> list[Hit]:
        hits = []
        for row, score in zip(rows, scores, strict=True):
            if row >= 0:
                at = bisect_right(self.firsts, row) - 1
                hits.append(self.segments[at].hit(row - self.firsts[at], score))
        return hits


def _as_strata(spans: list[tuple[int, int, int, int]], moved: np.ndarray) -> cascade.Strata:
    starts, stops, sizes, partitions = np.array(spans, np.int64).T.copy()
    return cascade.Strata(starts, stops, sizes, partitions, moved)


def view_of(snapshot: Snapshot, search: Search) -> View | None:
    """The view for this search's filter, or None if that allows no passage."""
    if search.subset is None and (cached := snapshot.views.get(search.where)) is not None:
        return cached
    masks = ((live, live.mask(search.where, search.subset)) for live in snapshot.segments)
    members = [(live, mask) for live, mask in masks if mask.any()]
    view = View(snapshot.trained, members) if snapshot.trained and members else None
    if search.subset is None:
        if len(snapshot.views) >= _CACHED_VIEWS:
            snapshot.views.clear()
        snapshot.views[search.where] = view
    return view


def search_snapshot(
    snapshot: Snapshot, queries: TokenSets, search: Search, threads: int | None
) -> list[list[Hit]]:
    if (view := view_of(snapshot, search)) is None:
        return [[] for _ in range(len(queries))]
    if len(queries) == 1:
        return view.search(queries, search)
    results: list[list[Hit]] = [[]] * len(queries)

    def work(some: slice) -> None:
        results[some] = view.search(queries[some], search)

    parallel_for(work, len(queries), threads)
    return results


def passage_scores(snapshot: Snapshot, query: np.ndarray, id: str) -> np.ndarray:
    """MaxSim with each passage of one document."""
    if (
        not snapshot.trained
        or (found := snapshot.find(id)) is None
        or query.shape[1] != snapshot.settings.dim
    ):
        return np.empty(0, np.float32)
    segment, rows = found[0], slice(found[1].start, found[1].stop)
    stored = segment.addresses[rows], segment.lengths[rows].astype(np.int64)
    return score_records(snapshot.trained.tokens.layout, query.ctypes.data, len(query), *stored)
