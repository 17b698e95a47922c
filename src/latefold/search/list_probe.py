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
from ..kernels.merging import alike_sums
from ..kernels.paging import fetch
from ..kernels.ranking import EXCLUDED, best, extend

# The table's columns, for a stratum. FRAME, HEADER, BLOCKS, MEMBERS and MASK are addresses, and a MASK of 0
# allows every row. BLOCKS has each group's address, lists and entries. Rows count from POSITION, up to ROWS.
FRAME, HEADER, BLOCKS, GROUPS, LISTS, MEMBERS, COUNT, ALLOWED, MASK, POSITION, ROWS = range(11)
COLUMNS = ROWS + 1
_USUAL_SPREAD = 0.4  # the least, in text queries, of their tokens' mean squared distance from their mean
_MOST_CROWDING = 3.0
_WIDER = 3.0  # times the probes, whenever they prove too few


class Tuning(NamedTuple):
    """Fitted on the first half of wikipedia's queries."""

    alike: float = 0.8  # the cosine from which query tokens are summed
    groups: float = 2.0  # that a sum opens, times its probes to the power of 0.6
    boost: float = 0.3  # of a centroid's spread: how far its best token is likely to beat it
    margin: float = 1.05  # of the mean boost: how far the floor lies below the promise of the last list read
    trusted: float = 0.16  # the share of the passages met that may be scored before more lists are read
    start: int = 3  # times the usual first depth
    caution: float = 1.05  # the misses further down, for each one in the latter half of what was scored

    def for_recall(self, recall: float) -> "Tuning":
        """The last few misses lie further down than the usual ones, or hang on a token that a sum hides."""
        strictness = max(1, 0.05 / max(1 - recall, 1e-9))
        return self._replace(
            alike=1 - (1 - self.alike) / strictness**0.4, caution=self.caution * strictness**1.15
        )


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
) -> tuple[int, float]:
    """List at least `wanted` of a stratum's passages, best first, as far as there is room.

    Returns their count, and the factor by which to multiply the misses that the depth policy expects.
    It leaves `probes[stratum]` ready for a wider search. Once that is past the limit it lists every passage,
    in no order, and sets it to 0.
    """
    entry = source.table[stratum]
    tokens, own = _in_frame(query, entry[FRAME])
    crowding = _crowding(tokens)
    sums, lengths, _ = alike_sums(tokens, own, 1 - (1 - source.tuning.alike) / crowding)
    stretch = 1 + np.sqrt(blocks.square(entry[FRAME] + 8 * source.dim, source.dim))
    # In a narrow cone, which is what stretches a frame, estimates err a little more.
    doubt = min(crowding, _MOST_CROWDING) * max(1.0, stretch / 2) ** 0.2
    while doubt * probes[stratum] < source.limits[stratum]:
        chosen, products, floors = _choose(source, entry, sums, lengths, doubt * probes[stratum])
        rows, gains = _gather(source, entry, sums, chosen, products, floors)
        probes[stratum] *= _WIDER
        trusted = int(len(rows) * max(source.tuning.trusted / doubt, len(rows) / entry[ALLOWED]))
        if trusted >= min(wanted, entry[ALLOWED]):
            order, listed, ceiling = empty(len(rows) + 1, np.int32), np.int64(0).item(), -EXCLUDED
            while listed < min(trusted, len(rows)):
                listed, ceiling = extend(gains, order, listed, ceiling, trusted + trusted // 4)
            listed = min(trusted, listed, entry[ALLOWED], len(positions))
            for i in range(listed):
                positions[i], estimates[i] = entry[POSITION] + rows[order[i]], gains[order[i]]
            return listed, doubt**2 * source.tuning.caution
    probes[stratum], listed = 0, 0
    mask = carray(pointer(entry[MASK]), entry[ROWS], np.uint8)
    for member in carray(pointer(entry[MEMBERS]), entry[COUNT], np.int32):
        if listed < len(positions) and (not entry[MASK] or mask[member]):
            positions[listed], estimates[listed] = entry[POSITION] + member, 0
            listed += 1
    return listed, 1.0


@inner
def _in_frame(query: np.ndarray, frame_address: int) -> tuple[np.ndarray, np.ndarray]:
    """The query's tokens in a stratum's frame, scaled to an average length of 1; and their lengths."""
    count, dim = query.shape
    frame = carray(pointer(frame_address), (4, dim), np.float32)
    tokens = zeros((count, -(-dim // lists.WIDTH_UNIT) * lists.WIDTH_UNIT), np.float32)
    lengths, average = empty(count, np.float32), 1e-30
    inverse = np.float32(1) / max(blocks.peak(query, count * dim), np.float32(1e-30))
    for at, token in enumerate(tokens):
        along = blocks.dot(query[at], frame[1], dim)
        for i in range(dim):
            token[i] = (query[at, i] + along * frame[3, i]) * inverse
        lengths[at] = np.sqrt(blocks.square(token, dim))
        average += lengths[at] / count
    blocks.scale(tokens, tokens, tokens.size, 1 / average)
    blocks.scale(lengths, lengths, count, 1 / average)
    return tokens, lengths


@inner
def _crowding(tokens: np.ndarray) -> float:
    """How many times closer together the tokens lie than a usual query's, or 1.

    A direction that they all share draws them to the same lists, and hides what tells them apart.
    """
    total = zeros(tokens.shape[1], np.float32)
    for token in tokens:
        blocks.add(total, token, len(total))
    return max(1.0, _USUAL_SPREAD / max(1 - blocks.square(total, len(total)) / len(tokens) ** 2, 1e-3))


@inner
def _choose(
    source: ListProbe, entry: np.ndarray, sums: np.ndarray, lengths: np.ndarray, probes: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lists to read, as rows of addresses, lengths and sums; their centroids' products; the floors.

    A longer sum weighs more in the score, and so reads more lists.
    """
    (count, width), tuning, groups = sums.shape, source.tuning, entry[GROUPS]
    table = carray(pointer(entry[BLOCKS]), (groups, 3), np.int64)
    wanted, firsts, total = empty(count, np.int64), zeros(count + 1, np.int64), 0
    for at in range(count):
        wanted[at] = min(probes * np.sqrt(lengths[at]) + 1, entry[LISTS])
        share = tuning.groups * wanted[at] ** 0.6 + 2 * wanted[at] * groups / entry[LISTS]
        firsts[at + 1], total = firsts[at] + int(min(share + 1, groups)), total + wanted[at]

    # Each opened group's header, its size, and its number.
    opened, most = empty((3, firsts[count]), np.int64), groups
    products, promises = empty(groups, np.float32), empty(groups, np.float32)
    for at in range(count):
        token, held = lists.narrow(sums[at], tuning.boost * lengths[at]), 0
        lists.score_header(entry[HEADER], token, products, promises)
        for place, group in enumerate(best(promises, firsts[at + 1] - firsts[at]), firsts[at]):
            opened[0, place], opened[2, place] = table[group, 0], group
            opened[1, place] = lists.header_size(table[group, 1], width) + 4 * table[group, 1] + 4
            held += table[group, 1]
        most = max(most, held)
    fetch(opened[0], opened[1])

    chosen, chosen_products, floors = (
        empty((3, total), np.int64),
        empty(total, np.float32),
        zeros(count, np.float32),
    )
    scored = empty(most, np.float32), empty(most, np.float32), empty(most, np.int32)
    products, promises, owners = borrow(scored[0]), borrow(scored[1]), borrow(scored[2])
    starts, made = empty(groups, np.int64), 0
    for at in range(count):
        token, held, boosts = lists.narrow(sums[at], tuning.boost * lengths[at]), np.int64(0).item(), 0.0
        for group in opened[2, firsts[at] : firsts[at + 1]]:
            starts[group], held = held, held + table[group, 1]
            own = slice(starts[group], held)
            lists.score_header(table[group, 0], token, products[own], promises[own])
            for place in range(starts[group], held):
                owners[np.uint64(place)] = group
        top = best(promises[:held], wanted[at])
        for place in top:
            block, label = table[owners[place]], place - starts[owners[place]]
            chosen[0, made], chosen[1, made] = lists.find(
                block[0], block[1], block[2], source.dim, width, label
            )
            chosen[2, made], chosen_products[made] = at, products[place]
            boosts, made = boosts + promises[place] - products[place], made + 1
        if len(top):
            floors[at] = promises[top[-1]] - tuning.margin * boosts / len(top)
    keep(scored)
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
