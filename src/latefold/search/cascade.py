"""A whole search on the CPU, with no Python between its stages: estimate, shortlist, rerank."""

from typing import Any, NamedTuple

import numpy as np

from ..kernels import records, scan
from ..kernels.arrays import empty, zeros
from ..kernels.jit import inner, jit
from ..kernels.ranking import EXCLUDED, best, extend
from .depth import LOOKAHEAD, Policy, expected_misses, first_depths, goal, mark_distinct, next_depths
from .segment_table import COUNT, POSITION, allowed, locate


class Strata(NamedTuple):
    """Where each stratum's estimates lie.

    Those of a partition's largest stratum stay at their positions. All others are moved to after the last
    position, stratum by stratum.
    """

    starts: np.ndarray
    stops: np.ndarray
    sizes: np.ndarray  # how many passages each has, since its span may also hold excluded ones
    partitions: np.ndarray
    moved: np.ndarray  # the positions whose estimates are moved, in their new order


class Request(NamedTuple):
    k: int
    recall: float
    candidates: int  # a fixed depth for each stratum, or 0 to find depths from `recall`
    exhaustive: bool  # score every allowed passage, with no estimates
    policy: Policy


class _Shortlists(NamedTuple):
    """Each stratum's passages, best estimate first, in a run that begins at its offset."""

    offsets: np.ndarray
    listed: np.ndarray  # how many of them are in order so far
    ceilings: np.ndarray  # the estimates of the rest are below this
    scored: np.ndarray  # how many have scores
    marked: np.ndarray  # how many are marked in `distinct`
    positions: np.ndarray
    estimates: np.ndarray
    scores: np.ndarray
    sketches: np.ndarray
    distinct: np.ndarray


class _Documents(NamedTuple):
    """The best passage of each document met so far.

    It is a sparse set: `slots` is never cleared, and `firsts` vouches for it.
    """

    met: np.ndarray  # one number: how many
    slots: np.ndarray
    firsts: np.ndarray
    rows: np.ndarray
    scores: np.ndarray
    sketches: np.ndarray


@jit
def search(
    source: Any,
    layout: records.RecordLayout,
    table: np.ndarray,
    strata: Strata,
    request: Request,
    addresses: np.ndarray,
    lengths: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each query's best rows and scores, one for a document and -1 past the last, and how many it scored.

    `source` gives the estimates: see `shortlist.py`.
    """
    k, total = request.k, table[-1, POSITION] + table[-1, COUNT]
    out_rows, out_scores = empty((len(addresses), k), np.int64), zeros((len(addresses), k), np.float32)
    work = zeros(len(addresses), np.int64)
    estimates = empty(total + len(strata.moved) + scan.OVERRUN, np.float32)
    lists, documents = _workspace(strata.sizes, total)
    for item in range(len(addresses)):
        query = records.prepare(layout, addresses[item], lengths[item])
        depths, cautions = _begin(request, table, strata, lists), empty(0, np.float64)
        if not request.exhaustive:
            cautions = source.estimate(table, addresses[item], lengths[item], estimates)
            for i, position in enumerate(strata.moved):
                estimates[total + i], estimates[position] = estimates[position], EXCLUDED
        documents.met[0], deeper = 0, True
        while deeper:
            for stratum, depth in enumerate(depths):
                wanted = depth if request.candidates else LOOKAHEAD * depth
                _shortlist(estimates, total, strata, stratum, wanted, lists)
                work[item] += depth - lists.scored[stratum]
                _rerank(layout, query, table, lists, stratum, depth, documents)
            deeper = _deepen(request, strata, cautions, lists, documents, depths)
        for rank in range(k):
            out_rows[item, rank] = -1
        for rank, slot in enumerate(best(documents.scores[: documents.met[0]], k)):
            out_rows[item, rank], out_scores[item, rank] = documents.rows[slot], documents.scores[slot]
    return out_rows, out_scores, work


@inner
def _workspace(sizes: np.ndarray, total: int) -> tuple[_Shortlists, _Documents]:
    offsets, room = empty(len(sizes), np.int64), 0
    for stratum, size in enumerate(sizes):
        offsets[stratum] = room
        room += size + 1  # listing writes one place too far
    lists = _Shortlists(
        offsets,
        empty(len(sizes), np.int64),
        empty(len(sizes), np.float32),
        empty(len(sizes), np.int64),
        empty(len(sizes), np.int64),
        empty(room, np.int32),
        empty(room, np.float32),
        empty(room, np.float32),
        empty(room, np.int64),
        empty(room, np.bool_),
    )
    return lists, _Documents(
        empty(1, np.int64),
        empty(total, np.uint32),
        empty(room, np.int32),
        empty(room, np.int32),
        empty(room, np.float32),
        empty(room, np.int64),
    )


@inner
def _begin(request: Request, table: np.ndarray, strata: Strata, lists: _Shortlists) -> np.ndarray:
    """Empty the shortlists, or list everything for an exhaustive search. Returns the first depths."""
    depths = first_depths(request.policy, strata.sizes, request.k)
    for stratum, size in enumerate(strata.sizes):
        lists.listed[stratum] = lists.scored[stratum] = lists.marked[stratum] = 0
        lists.ceilings[stratum] = -EXCLUDED
        if request.candidates:
            depths[stratum] = min(size, request.candidates)
    if request.exhaustive:  # which has one stratum
        allowed(table, lists.positions)
        depths[0] = lists.listed[0] = strata.sizes[0]
    return depths


@inner
def _shortlist(
    estimates: np.ndarray, total: int, strata: Strata, stratum: int, wanted: int, lists: _Shortlists
) -> None:
    """Put at least `wanted` of a stratum's passages in order, or all of them."""
    start, offset, listed = strata.starts[stratum], lists.offsets[stratum], lists.listed[stratum]
    own, positions = estimates[start : strata.stops[stratum]], lists.positions[offset:]
    while listed < min(wanted, strata.sizes[stratum]):
        before, ceiling = listed, lists.ceilings[stratum]
        listed, lists.ceilings[stratum] = extend(own, positions, listed, ceiling, wanted + wanted // 2 + 64)
        for i in range(before, listed):
            at = start + positions[i]
            lists.estimates[offset + i] = estimates[at]
            positions[i] = at if at < total else strata.moved[at - total]
    lists.listed[stratum] = listed


@inner
def _rerank(
    layout: records.RecordLayout,
    query: tuple[np.ndarray, np.ndarray],
    table: np.ndarray,
    lists: _Shortlists,
    stratum: int,
    depth: int,
    documents: _Documents,
) -> None:
    """Score a stratum's shortlist on to `depth` with MaxSim."""
    start, stop = lists.offsets[stratum] + lists.scored[stratum], lists.offsets[stratum] + depth
    if start == stop:
        return
    found, scores = locate(table, lists.positions[start:stop]), lists.scores[start:stop]
    records.score(layout, query, found[0], found[1], scores)
    slots, count = documents.slots, documents.met[0]
    for i, score in enumerate(scores):
        lists.sketches[start + i], first = found[2, i], found[4, i]
        if slots[first] >= count or documents.firsts[slots[first]] != first:
            slots[first], documents.firsts[count] = count, first
            count += 1
        elif score <= documents.scores[slots[first]]:
            continue
        slot = slots[first]
        documents.rows[slot], documents.scores[slot], documents.sketches[slot] = (
            found[3, i],
            score,
            found[2, i],
        )
    documents.met[0], lists.scored[stratum] = count, depth


@inner
def _deepen(
    request: Request,
    strata: Strata,
    cautions: np.ndarray,
    lists: _Shortlists,
    documents: _Documents,
    depths: np.ndarray,
) -> bool:
    """Ask the depth policy whether to go on, and raise `depths` if so."""
    count = documents.met[0]
    if request.exhaustive or (request.candidates and count >= request.k):
        return False
    threshold, budget = goal(documents.scores[:count], documents.sketches[:count], request.k, request.recall)
    misses = empty(len(depths), np.float64)
    for stratum, offset in enumerate(lists.offsets):
        estimates, stop = lists.estimates[offset : offset + lists.listed[stratum]], offset + depths[stratum]
        scores, firsts = lists.scores[offset:stop], lists.distinct[offset:stop]
        mark_distinct(lists.sketches[offset:stop], firsts, lists.marked[stratum])
        lists.marked[stratum] = depths[stratum]
        expected = expected_misses(
            request.policy, estimates, scores, firsts, strata.sizes[stratum], threshold
        )
        misses[stratum] = cautions[strata.partitions[stratum]] * expected
    return next_depths(request.policy, depths, strata.sizes, misses, budget)
