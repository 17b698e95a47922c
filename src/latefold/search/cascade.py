"""A whole search on the CPU, with no Python between its stages: estimate, shortlist, rerank."""

from typing import Any, NamedTuple

import numpy as np
from numba import carray

from ..kernels import blocks, records, scan
from ..kernels.arrays import empty, zeros
from ..kernels.jit import inner, jit, pointer
from ..kernels.paging import fetch
from ..kernels.ranking import EXCLUDED, best, extend
from . import list_probe
from .depth import (
    FEWEST,
    LOOKAHEAD,
    Policy,
    expected_misses,
    first_depths,
    goal,
    mark_distinct,
    next_depths,
    tail_misses,
)
from .segment_table import COUNT, POSITION, allowed, locate

# A stratum with token lists has room for so many passages at first, so that the workspace does not grow with
# the index. The rare search that needs more starts again.
_ROOM = 8192
_FETCHED = 1024  # records that are asked of the disk at once


class Strata(NamedTuple):
    """Where each stratum's estimates lie.

    Those of a partition's largest stratum stay at their positions. All others are moved to after the last
    position, stratum by stratum. `sizes` goes on with the strata that have token lists.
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

    It is a sparse set, hashed by first row: `slots` is never cleared, and `places` vouches for it.
    """

    met: np.ndarray  # one number: how many
    slots: np.ndarray
    places: np.ndarray
    firsts: np.ndarray
    rows: np.ndarray
    scores: np.ndarray
    sketches: np.ndarray


@jit
def search(
    source: Any,
    probe: list_probe.ListProbe | None,
    layout: records.RecordLayout,
    table: np.ndarray,
    strata: Strata,
    request: Request,
    addresses: np.ndarray,
    lengths: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each query's best rows and scores, one for a document and -1 past the last, and how many it scored.

    `source` gives estimates for the passages with encodings: see `shortlist.py`. With no `probe`, the code
    for token lists is not even compiled.
    """
    k, total, scanned = request.k, table[-1, POSITION] + table[-1, COUNT], len(strata.starts)
    out_rows, out_scores = empty((len(addresses), k), np.int64), zeros((len(addresses), k), np.float32)
    work, probes = zeros(len(addresses), np.int64), empty(len(strata.sizes) - scanned, np.float64)
    reach = strata.stops[-1] if scanned and not request.exhaustive else 0
    estimates = empty((total + len(strata.moved) if len(strata.moved) else reach) + scan.OVERRUN, np.float32)
    room, item = _ROOM + 16 * max(k, request.candidates), 0
    lists, documents = _workspace(strata, room)
    while item < len(addresses):
        query = records.prepare(layout, addresses[item], lengths[item])
        depths, cautions = _begin(request, table, strata, lists), empty(len(strata.sizes), np.float64)
        if not request.exhaustive:
            factors = source.estimate(table, addresses[item], lengths[item], estimates)
            for i, position in enumerate(strata.moved):
                estimates[total + i], estimates[position] = estimates[position], EXCLUDED
            for stratum, partition in enumerate(strata.partitions):
                cautions[stratum] = factors[partition]
        if probe is not None:
            _begin_probes(probe, request, strata, probes, depths)
        documents.met[0], deeper, fits = 0, True, True
        while deeper:
            for stratum in range(len(depths)):
                if stratum < scanned:
                    wanted = depths[stratum] * (1 if request.candidates else LOOKAHEAD)
                    _shortlist(estimates, total, strata, stratum, wanted, lists)
                elif probe is not None:
                    tokens = carray(pointer(addresses[item]), (lengths[item], layout.dim), np.float32)
                    fits &= _probe(probe, tokens, probes, strata, stratum, lists, depths, cautions)
                    # Documents from shortlists that were dropped take room too.
                    fits &= documents.met[0] + lists.offsets[-1] < len(documents.slots)
                if not fits:
                    break
                work[item] += depths[stratum] - lists.scored[stratum]
                _rerank(probe, layout, query, table, lists, stratum, depths[stratum], documents)
            deeper = fits and _deepen(probe, request, strata, cautions, lists, documents, depths)
        if not fits:
            room *= 16
            lists, documents = _workspace(strata, room)
            continue
        for rank in range(k):
            out_rows[item, rank] = -1
        for rank, slot in enumerate(best(documents.scores[: documents.met[0]], k)):
            out_rows[item, rank], out_scores[item, rank] = documents.rows[slot], documents.scores[slot]
        item += 1
    return out_rows, out_scores, work


@inner
def _workspace(strata: Strata, most: int) -> tuple[_Shortlists, _Documents]:
    """With room for all passages with encodings, and for `most` of each stratum with token lists."""
    count, capacity = len(strata.sizes), 2
    offsets = zeros(count + 1, np.int64)
    for stratum, size in enumerate(strata.sizes):
        held = size if stratum < len(strata.starts) else min(size, most)
        offsets[stratum + 1] = offsets[stratum] + held + 1  # listing writes one place too far
    room = offsets[count]
    lists = _Shortlists(
        offsets,
        empty(count, np.int64),
        empty(count, np.float32),
        empty(count, np.int64),
        empty(count, np.int64),
        empty(room, np.int32),
        empty(room, np.float32),
        empty(room, np.float32),
        empty(room, np.int64),
        empty(room, np.bool_),
    )
    while capacity <= room + (room if count > len(strata.starts) else room // 4):
        capacity *= 2
    return lists, _Documents(
        empty(1, np.int64),
        empty(capacity, np.uint32),
        empty(capacity, np.uint32),
        empty(capacity, np.int32),
        empty(capacity, np.int32),
        empty(capacity, np.float32),
        empty(capacity, np.int64),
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
def _begin_probes(
    probe: list_probe.ListProbe, request: Request, strata: Strata, probes: np.ndarray, depths: np.ndarray
) -> None:
    """Token lists start deeper, since their misses are forecast from the latter half of what is scored."""
    for stratum, first in enumerate(probe.probes, len(strata.starts)):
        probes[stratum - len(strata.starts)] = first
        if not request.candidates and depths[stratum] >= 2 * FEWEST:
            depths[stratum] = min(probe.tuning.start * depths[stratum], strata.sizes[stratum])


@inner
def _probe(
    probe: list_probe.ListProbe,
    query: np.ndarray,
    probes: np.ndarray,
    strata: Strata,
    stratum: int,
    lists: _Shortlists,
    depths: np.ndarray,
    cautions: np.ndarray,
) -> bool:
    """`_shortlist`, from token lists. False if the workspace is too small.

    Reading more lists changes the order, so scoring then starts again.
    """
    start, stop, size = lists.offsets[stratum], lists.offsets[stratum + 1] - 1, strata.sizes[stratum]
    if lists.listed[stratum] >= depths[stratum]:
        return True
    own, out = stratum - len(strata.starts), (lists.positions[start:stop], lists.estimates[start:stop])
    listed, cautions[stratum] = list_probe.shortlist(probe, own, query, probes, depths[stratum], *out)
    lists.listed[stratum], lists.scored[stratum], lists.marked[stratum] = listed, 0, 0
    if not probes[own]:
        depths[stratum] = size
    return listed >= depths[stratum]


@inner
def _rerank(
    probe: list_probe.ListProbe | None,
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
    for at in range(0, len(scores), _FETCHED):
        addresses, counts = found[0, at : at + _FETCHED], found[1, at : at + _FETCHED]
        if probe is not None:  # an index with token lists may be larger than memory
            sizes = empty(len(counts), np.int64)
            for i, tokens in enumerate(counts):
                sizes[i] = layout.header_bytes + tokens * layout.token_bytes
            fetch(addresses, sizes)
        records.score(layout, query, addresses, counts, scores[at : at + _FETCHED])
    slots, count, last = documents.slots, documents.met[0], len(documents.slots) - 1
    for i, score in enumerate(scores):
        lists.sketches[start + i], first = found[2, i], found[4, i]
        place = blocks.scatter(first) & last
        while (taken := slots[place] < count and documents.places[slots[place]] == place) and (
            documents.firsts[slots[place]] != first
        ):
            place = (place + 1) & last
        if not taken:
            slots[place], documents.places[count], documents.firsts[count] = count, place, first
            count += 1
        elif score <= documents.scores[slots[place]]:
            continue
        slot = slots[place]
        documents.rows[slot], documents.scores[slot], documents.sketches[slot] = (
            found[3, i],
            score,
            found[2, i],
        )
    documents.met[0], lists.scored[stratum] = count, depth


@inner
def _deepen(
    probe: list_probe.ListProbe | None,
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
    for stratum, offset in enumerate(lists.offsets[:-1]):
        estimates, stop = lists.estimates[offset : offset + lists.listed[stratum]], offset + depths[stratum]
        scores, firsts = lists.scores[offset:stop], lists.distinct[offset:stop]
        mark_distinct(lists.sketches[offset:stop], firsts, lists.marked[stratum])
        lists.marked[stratum] = depths[stratum]
        size, expected = strata.sizes[stratum], 0.0
        if stratum < len(strata.starts):
            expected = expected_misses(request.policy, estimates, scores, firsts, size, threshold)
        elif probe is not None:
            expected = tail_misses(scores, firsts, size, threshold)
        misses[stratum] = cautions[stratum] * expected
    return next_depths(request.policy, depths, strata.sizes, misses, budget)
