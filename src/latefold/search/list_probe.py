"""The shortlist of a large collection: read only the token lists that lie nearest to the query's tokens.

1. Query tokens that nearly agree are summed into one.
2. Each sum picks its best groups, and then the best lists in those.
3. A passage gains, for each sum, what its best entry in those lists has over a floor. The floor stands for
   the match that a passage is likely to have in the lists that were not read.
"""

from typing import NamedTuple

import numpy as np
from numba import carray

from ..kernels import blocks, lists, scan
from ..kernels.accumulation import sum_of_best
from ..kernels.arrays import empty, zeros
from ..kernels.jit import borrow, inner, keep, pointer
from ..kernels.paging import fetch
from ..kernels.ranking import EXCLUDED, best, extend

# The table's columns, for a stratum. FRAME, HEADER, BLOCKS, MEMBERS and MASK are addresses, and a MASK of 0
# allows every row. BLOCKS has each group's address, lists and entries. Rows count from POSITION, up to ROWS.
FRAME, HEADER, BLOCKS, GROUPS, LISTS, MEMBERS, COUNT, ALLOWED, MASK, POSITION, ROWS = range(11)
COLUMNS = ROWS + 1
_COMPARED = 256  # a query token may join this many of the latest sums
_FEWEST_SUMS = 6
_WIDER = 3.0  # times the probes, whenever they prove too few


class Tuning(NamedTuple):
    """Fitted on the first half of wikipedia's queries."""

    alike: float = 0.8  # the cosine from which query tokens are summed
    groups: float = 2.5  # that a sum opens, times its probes to the power of 0.6
    boost: float = 0.3  # of a centroid's spread: how far its best token is likely to beat it
    margin: float = 0.17  # of a sum's length: how far the floor lies below that, for the last list read
    trusted: float = 0.08  # the share of the passages met that may be scored before more lists are read
    start: int = 3  # times the usual first depth
    caution: float = 1.2  # the misses further down, for each one in the latter half of what was scored

    def for_recall(self, recall: float) -> "Tuning":
        """The last few misses lie further down than the usual ones."""
        return self._replace(caution=self.caution * max(1, 0.05 / max(1 - recall, 1e-9)) ** 0.7)


class ListProbe(NamedTuple):
    table: np.ndarray
    dim: int
    probes: np.ndarray  # for each stratum: the lists that a query token reads at first
    limits: np.ndarray  # and the probes from which it is quicker to score all of its passages
    tuning: Tuning


@inner
def shortlist(
    source: ListProbe,
    stratum: int,
    query: np.ndarray,
    probes: np.ndarray,
    wanted: int,
    positions: np.ndarray,
    estimates: np.ndarray,
) -> int:
    """List at least `wanted` of a stratum's passages, best first, as far as there is room, and count them.

    It leaves `probes[stratum]` ready for a wider search. Once that is past the limit it lists every passage,
    in no order, and sets it to 0.
    """
    entry = source.table[stratum]
    while probes[stratum] < source.limits[stratum]:
        sums, lengths = _sums(query, entry[FRAME], source.tuning.alike)
        chosen, products, floors = _choose(source, entry, sums, probes[stratum] * np.sqrt(lengths))
        rows, gains = _gather(source, entry, sums, chosen, products, floors)
        probes[stratum] *= _WIDER
        trusted = int(len(rows) * max(source.tuning.trusted, len(rows) / entry[ALLOWED]))
        if trusted >= min(wanted, entry[ALLOWED]):
            order, listed, ceiling = empty(len(rows) + 1, np.int32), np.int64(0).item(), -EXCLUDED
            while listed < min(trusted, len(rows)):
                listed, ceiling = extend(gains, order, listed, ceiling, trusted + trusted // 4)
            listed = min(trusted, listed, entry[ALLOWED], len(positions))
            for i in range(listed):
                positions[i], estimates[i] = entry[POSITION] + rows[order[i]], gains[order[i]]
            return listed
    probes[stratum], listed = 0, 0
    mask = carray(pointer(entry[MASK]), entry[ROWS], np.uint8)
    for member in carray(pointer(entry[MEMBERS]), entry[COUNT], np.int32):
        if listed < len(positions) and (not entry[MASK] or mask[member]):
            positions[listed], estimates[listed] = entry[POSITION] + member, 0
            listed += 1
    return listed


@inner
def _sums(query: np.ndarray, frame_address: int, alike: float) -> tuple[np.ndarray, np.ndarray]:
    """The query in a stratum's frame, with like tokens summed, and each sum's length in average tokens."""
    count, dim = query.shape
    width, frame = (
        -(-dim // lists.WIDTH_UNIT) * lists.WIDTH_UNIT,
        carray(pointer(frame_address), (4, dim), np.float32),
    )
    tokens, own, average = zeros((count, width), np.float32), empty(count, np.float32), 1e-30
    inverse = np.float32(1) / max(blocks.peak(query, count * dim), np.float32(1e-30))
    for at, token in enumerate(tokens):
        along = blocks.dot(query[at], frame[1], dim)
        for i in range(dim):
            token[i] = (query[at, i] + along * frame[3, i]) * inverse
        own[at] = np.sqrt(blocks.square(token, dim))
        average += own[at] / count
    sums, lengths = empty((count, width), np.float32), empty(count, np.float64)
    made = _merge(tokens, own, alike, sums, lengths)
    for _ in range(5):  # where all tokens share a direction, they must agree more closely
        if made >= min(count, _FEWEST_SUMS):
            break
        alike = (1 + alike) / 2
        made = _merge(tokens, own, alike, sums, lengths)
    for at in range(made):
        lengths[at] /= average
    return sums[:made], lengths[:made]


@inner
def _merge(tokens: np.ndarray, own: np.ndarray, alike: float, sums: np.ndarray, lengths: np.ndarray) -> int:
    """Add each token, whose length is in `own`, to the sum that is most like it, or begin a new one."""
    width, made = tokens.shape[1], np.int64(0).item()
    for at, token in enumerate(tokens):
        nearest, most = made, np.float64(alike * own[at])
        for other in range(max(0, made - _COMPARED), made):
            along = np.float64(blocks.dot(token, sums[other], width)) / lengths[other]
            if along > most:
                nearest, most = other, along
        if nearest == made:
            blocks.scale(sums[made], token, width, 1.0)
            made += 1
        else:
            blocks.add(sums[nearest], token, width)
        lengths[nearest] = np.sqrt(blocks.square(sums[nearest], width)) + 1e-30
    return made


@inner
def _choose(
    source: ListProbe, entry: np.ndarray, sums: np.ndarray, probes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lists to read, as rows of addresses, lengths and sums; their centroids' products; the floors."""
    (count, width), tuning, groups = sums.shape, source.tuning, entry[GROUPS]
    table = carray(pointer(entry[BLOCKS]), (groups, 3), np.int64)
    codes, excesses = empty((count, width), np.int8), empty(count, np.int64)
    steps, lengths, floors = empty(count, np.float32), empty(count, np.float32), zeros(count, np.float32)
    firsts, wanted = zeros(count + 1, np.int64), 0
    for at in range(count):
        wanted += int(min(probes[at] + 1, entry[LISTS]))
        share = tuning.groups * probes[at] ** 0.6 + 2 * probes[at] * groups / entry[LISTS]
        firsts[at + 1] = firsts[at] + int(min(share + 1, groups))

    opened, most = empty((3, firsts[count]), np.int64), 0
    products, promises = empty(groups, np.float32), empty(groups, np.float32)
    for at in range(count):
        steps[at], excesses[at] = lists.narrow(sums[at], codes[at])
        lengths[at], held = np.sqrt(blocks.square(sums[at], width)), 0
        boost = np.float32(tuning.boost * lengths[at])
        lists.score_header(entry[HEADER], codes[at], steps[at], excesses[at], boost, products, promises)
        for i, group in enumerate(best(promises, firsts[at + 1] - firsts[at])):
            place, size = firsts[at] + i, lists.header_size(table[group, 1], width) + 4 * table[group, 1] + 4
            opened[0, place], opened[1, place], opened[2, place] = table[group, 0], size, group
            held += table[group, 1]
        most = max(most, held)
    fetch(opened[0], opened[1])

    chosen, chosen_products, made = empty((3, wanted), np.int64), empty(wanted, np.float32), 0
    products, promises, ends = empty(most, np.float32), empty(most, np.float32), empty(groups + 1, np.int64)
    for at in range(count):
        own, boost, ends[0] = (
            opened[2, firsts[at] : firsts[at + 1]],
            np.float32(tuning.boost * lengths[at]),
            0,
        )
        for i, group in enumerate(own):
            start, stop = ends[i], ends[i] + table[group, 1]
            ends[i + 1], narrowed = stop, (codes[at], steps[at], excesses[at], boost)
            lists.score_header(table[group, 0], *narrowed, products[start:stop], promises[start:stop])
        for place in best(promises[: ends[len(own)]], int(min(probes[at] + 1, entry[LISTS]))):
            i = 0
            while ends[i + 1] <= place:
                i += 1
            block, held, entries = table[own[i], 0], table[own[i], 1], table[own[i], 2]
            chosen[0, made], chosen[1, made] = lists.find(
                block, held, entries, source.dim, width, place - ends[i]
            )
            chosen[2, made], chosen_products[made] = at, products[place]
            floors[at] = promises[place] - tuning.margin * lengths[at]
            made += 1
    return chosen, chosen_products[:made], floors


@inner
def _gather(
    source: ListProbe,
    entry: np.ndarray,
    sums: np.ndarray,
    chosen: np.ndarray,
    products: np.ndarray,
    floors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The allowed rows with an entry above its floor, and their gains."""
    count, columns = len(products), lists.columns_for(source.dim)
    sizes, total = empty(count, np.int64), 0
    for i in range(count):
        sizes[i] = 12 + chosen[1, i] * (4 + columns)
        total += chosen[1, i]
    fetch(chosen[0, :count], sizes)
    held = empty(total + scan.OVERRUN, np.float32), empty(total, np.uint32)
    values, rows, own = borrow(held[0]), borrow(held[1]), borrow(entry)
    ends, every = empty(len(sums), np.int64), empty(columns, np.int32)
    for column in range(columns):
        every[column] = column
    kept = i = np.int64(0).item()
    for at in range(len(sums)):
        tables = scan.sign_tables(sums[at], every)
        lookups = borrow(tables[0]), borrow(tables[1]), borrow(tables[2])
        while i < count and chosen[2, i] == at:
            ahead = min(i + 2, count - 1)
            blocks.prefetch(chosen[0, ahead], min(sizes[ahead], 8192))
            words = lists.score_list(chosen[0, i], chosen[1, i], lookups, products[i], values[kept:])
            kept += _above(own, words, floors[at], rows[kept:], values[kept:])
            i += 1
        ends[at] = kept
        keep(tables)
    return sum_of_best(held[1][:kept], held[0][:kept], ends, entry[ROWS])


@inner
def _above(entry: np.ndarray, words: np.ndarray, floor: float, rows: np.ndarray, values: np.ndarray) -> int:
    """Keep the rows of the allowed entries whose values pass the floor, and by how much. Counts them."""
    limit, mask, kept = (
        np.uint32(entry[ROWS]),
        carray(pointer(entry[MASK]), entry[ROWS], np.uint8),
        np.uint64(0),
    )
    for i in range(len(words)):
        row, gain = np.uint32(words[i] >> 8), values[i] - floor
        rows[kept], values[kept] = row, gain
        kept += np.uint64((gain > 0) & (gain < np.float32(1e30)) & (row < limit))  # only damage passes those
    allowed = np.uint64(0)
    for i in range(np.int64(kept) if entry[MASK] else 0):
        row = np.uint32(rows[i])
        rows[allowed], values[allowed] = row, values[i]
        allowed += np.uint64(mask[row])
    return np.int64(allowed if entry[MASK] else kept).item()
