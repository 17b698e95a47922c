"""Search one snapshot on the CPU: shortlist by encodings or by token lists, and rerank with MaxSim."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ...core.caching import cached_property
from ...core.documents import Hit
from ...core.tokens import TokenSets
from ...kernels.jit import parallel_for
from ...kernels.records import score_records
from ...search import cascade
from ...search.cost_model import CostModel, ListCosts
from ...search.depth import Policy
from ...search.encoding_scan import EncodingScan, encoding_scan
from ...search.list_probe import ALLOWED, COLUMNS, COUNT, LISTS, ListProbe, Tuning
from ...search.segment_table import LISTED, PARTITION, POSITION
from ...training.strata import PARTITION_SHIFT
from ...training.trained_state import TrainedState
from ..protocol import Search
from .segment import Segment
from .snapshot import LiveSegment, Snapshot
from .token_lists import TokenLists

_CACHED_VIEWS = _CACHED_PLANS = 16
_POLICY, _TUNING = Policy(), Tuning()
_NONE, _NO_STRATA = np.empty(0, np.int64), np.empty((0, COLUMNS), np.int64)


class Plan(NamedTuple):
    """How to carry out one kind of search."""

    scan: EncodingScan
    probe: ListProbe | None
    strata: cascade.Strata
    request: cascade.Request


class _Listed:
    """Token lists under a filter. `masks` has those of their segments, each with its first row."""

    def __init__(
        self, lists: TokenLists, position: int, masks: list[tuple[int, np.ndarray]], rows: int, tokens: int
    ) -> None:
        self._lists, self._position, self._masks = lists, position, masks
        self.costs = ListCosts(lists.dim, len(lists), rows, tokens)
        self._mask = None if rows == len(lists) else np.zeros(len(lists), bool)  # the table points into it

    @cached_property
    def table(self) -> np.ndarray:
        if self._mask is not None:
            for start, mask in self._masks:
                self._mask[start : start + len(mask)] = mask
        return self._lists.table(self._position, self._mask)


class View:
    """A snapshot's segments under one filter, laid out as `cascade.search` reads them.

    A leaf is a segment and the mask of its allowed rows, in one partition if it has encodings. `table` has a
    row for each leaf.
    """

    def __init__(
        self,
        trained: TrainedState,
        members: list[tuple[LiveSegment, np.ndarray]],
        lists: Sequence[TokenLists],
    ) -> None:
        self.trained, self.segments = trained, [live.segment for live, _ in members]
        self.firsts = [0, *accumulate(map(len, self.segments))]
        self.leaves: list[tuple[Segment, np.ndarray]] = []  # the table points into these
        self.total = self.rows = self.tokens = 0
        self._entries: list[list[int]] = []
        placed = {
            live.segment.name: (live, mask, first)
            for (live, mask), first in zip(members, self.firsts, strict=False)
        }
        for partition in range(len(trained.partitions)):
            for live, allowed, first in placed.values():
                segment = live.segment
                if segment.is_encoded and (mask := segment.within(partition, allowed)) is not None:
                    self._add_leaf(
                        live, mask, first, partition, segment.codes, segment.factors, segment.profile.sketches
                    )
                    self.total += len(segment)
        self._scanned_leaves, self._scanned = len(self.leaves), self.total
        encoder, codec = trained.partitions[0].encoder, trained.partitions[0].codec
        self._scan_costs = CostModel(
            encoder.shape, codec.kind, encoder.dim, self.total, self.rows, self.tokens
        )
        self._listed = [each for own in lists if (each := self._add_lists(own, placed))]
        self.table = np.array(self._entries, np.int64)
        self._scan = lru_cache(16)(partial(encoding_scan, trained))
        self._plans: dict[tuple[int, float, int], Plan] = {}

    def _add_leaf(
        self, live: LiveSegment, mask: np.ndarray, first: int, partition: int, *encodings: np.ndarray
    ) -> None:
        segment, count, (codes, factors, sketches) = live.segment, int(np.count_nonzero(mask)), encodings
        arrays = codes, factors, segment.addresses, segment.lengths, segment.passages, sketches
        masked = mask.ctypes.data * (count < len(segment))
        self._entries.append(
            [self.total, first, len(segment), partition, *(array.ctypes.data for array in arrays), masked]
        )
        self.leaves.append((segment, mask))
        self.rows += count
        self.tokens += live.tokens * count // live.rows

    def _add_lists(
        self, lists: TokenLists, placed: Mapping[str, tuple[LiveSegment, np.ndarray, int]]
    ) -> "_Listed | None":
        position, rows, tokens, masks = self.total, self.rows, self.tokens, []
        for name, start, stop in lists.spans({name: len(mask) for name, (_, mask, _) in placed.items()}):
            if name in placed:
                live, mask, first = placed[name]
                self._add_leaf(live, mask, first, LISTED, _NONE, _NONE, lists.sketches[start:stop])
                masks.append((start, mask))
            self.total += stop - start
        return _Listed(lists, position, masks, self.rows - rows, self.tokens - tokens) if masks else None

    def plan(self, search: Search) -> Plan:
        key = k, recall, candidates = (
            min(search.k, self.rows),
            search.recall,
            min(search.candidates or 0, self.rows),
        )
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _CACHED_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self._plan(k, recall, candidates)
        return plan

    def _plan(self, k: int, recall: float, candidates: int) -> Plan:
        # A user's own encoder may not be centred, so it is allowed half the misses.
        recall = 1 - (1 - recall) / (2 if self.trained.user_encoder else 1)
        repetitions, cost = self._scan_costs.choose(k, recall, may_skip=not self.trained.user_encoder)
        cost += sum(each.costs.work(k, recall) for each in self._listed)
        exhaustive = candidates == self.rows if candidates else cost >= self.tokens
        request = cascade.Request(k, recall, candidates and max(candidates, k), exhaustive, _POLICY)
        strata = self._as_one if exhaustive else self._by_partition if candidates else self._by_stratum
        if not self._listed:
            return Plan(self._scan(repetitions), None, strata, request)
        probed = [] if exhaustive else self._listed
        table = np.concatenate([_NO_STRATA, *(each.table for each in probed)])
        efforts = [each.costs.probes(k, recall, *each.table[:, [LISTS, COUNT, ALLOWED]].T) for each in probed]
        probes, limits = np.concatenate([np.empty((2, 0)), *efforts], axis=1)
        probe = ListProbe(table, self.trained.tokens.dim, probes, limits, _TUNING.for_recall(recall))
        strata = strata._replace(sizes=np.concatenate([strata.sizes, table[:, ALLOWED]]))
        return Plan(self._scan(repetitions), probe, strata, request)

    @cached_property
    def _as_one(self) -> cascade.Strata:
        return _as_strata([(0, self.total, self.rows, 0)], _NONE)

    @cached_property
    def _by_partition(self) -> cascade.Strata:
        return self._strata(-1 << PARTITION_SHIFT)

    @cached_property
    def _by_stratum(self) -> cascade.Strata:
        return self._strata(-1)

    def _strata(self, bits: int) -> cascade.Strata:
        """The passages with encodings, grouped by these bits of their stratum's number."""
        if not (leaves := self.leaves[: self._scanned_leaves]):
            return _as_strata([], _NONE)
        labels = np.concatenate([segment.profile.strata for segment, _ in leaves]) & bits
        allowed = np.concatenate([mask for _, mask in leaves])
        partitions, firsts = np.unique(self.table[: len(leaves), PARTITION], return_index=True)
        bounds = [*self.table[firsts, POSITION].tolist(), self._scanned]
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
        scan, probe, strata, request = self.plan(search)
        layout = self.trained.tokens.layout
        rows, scores, _ = cascade.search(
            scan, probe, layout, self.table, strata, request, queries.addresses, queries.lengths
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
    starts, stops, sizes, partitions = np.array(spans, np.int64).reshape(-1, 4).T.copy()
    return cascade.Strata(starts, stops, sizes, partitions, moved)


def view_of(snapshot: Snapshot, search: Search) -> View | None:
    """The view for this search's filter, or None if that allows no passage."""
    if search.subset is None and (cached := snapshot.views.get(search.where)) is not None:
        return cached
    masks = ((live, live.mask(search.where, search.subset)) for live in snapshot.segments)
    members = [(live, mask) for live, mask in masks if mask.any()]
    view = View(snapshot.trained, members, snapshot.lists) if snapshot.trained and members else None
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
