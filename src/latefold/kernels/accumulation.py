"""Add up scattered gains by row, in time and memory that do not grow with the number of rows.

A hash table would mispredict a branch for most entries. Instead they are sorted into bands of rows, and each
band is summed without branches, in a table that fits in the nearest caches.
"""

import numpy as np

from . import blocks
from .arrays import empty, zeros
from .jit import inner

_BAND = np.uint64(13)  # bits of a row's number
_16, _32, _LOW = np.uint64(16), np.uint64(32), np.uint64(0xFFFF)


@inner
def _banded(
    rows: np.ndarray, gains: np.ndarray, ends: np.ndarray, limit: int, unit: np.float32
) -> tuple[np.ndarray, np.ndarray]:
    """Entries as 32 bits of row, 16 of run and 16 of gain, in a stable order by band; and each band's end."""
    places, entries = zeros((limit >> np.int64(_BAND)) + 2, np.uint64), empty(len(rows), np.uint64)
    counts, inverse, start = places[1:], np.float32(1) / unit, np.int64(0).item()
    for row in rows:
        counts[np.uint64(row) >> _BAND] += np.uint64(1)
    for band in range(1, len(places)):
        places[band] += places[band - 1]
    for run, end in enumerate(ends):
        own_rows, own_gains = rows[start:end], gains[start:end]
        for i in range(len(own_rows)):
            row, gain = np.uint64(own_rows[i]), np.uint64(np.int32(own_gains[i] * inverse) + 1)
            entries[places[row >> _BAND]] = row << _32 | np.uint64(run) << _16 | gain & _LOW
            places[row >> _BAND] += np.uint64(1)
        start = end
    return entries, places[:-1]


@inner
def sum_of_best(
    rows: np.ndarray, gains: np.ndarray, ends: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each distinct row, and the sum over the runs of its greatest gain in each.

    Rows are below `limit`, gains are positive, and `ends` has the end of each of up to 65,536 runs.
    """
    unit = max(blocks.peak(gains, len(gains)), np.float32(1e-30)) / np.float32(65_000)
    entries, stops = _banded(rows, gains, ends, limit, unit)
    # A cell holds 32 bits of total, 16 of the latest run, and 16 of the best gain in that.
    cells = zeros(1 << np.int64(_BAND), np.uint64)
    found, totals = empty(len(rows) + 1, np.uint32), empty(len(rows), np.float32)
    last, met, start = np.uint64(len(cells) - 1), np.uint64(0), np.uint64(0)
    for stop in stops:
        first = met
        for entry in entries[start:stop]:
            cell = cells[entry >> _32 & last]
            before = (cell & _LOW) * np.uint64((cell ^ entry) >> _16 & _LOW == 0)
            most = max(before, entry & _LOW)
            cells[entry >> _32 & last] = ((cell >> _32) + most - before) << _32 | entry & _LOW << _16 | most
            found[met] = entry >> _32
            met += np.uint64(cell == 0)
        for at in range(first, met):
            totals[at] = unit * np.float32(np.int64(cells[found[at] & last] >> _32))
            cells[found[at] & last] = 0
        start = stop
    return found[: np.int64(met)], totals[: np.int64(met)]
