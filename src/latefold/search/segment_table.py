"""The segment table: where a search finds the arrays of each segment.

It has an entry for each segment and each partition with rows in it, ordered by partition, and then
one for each segment with token lists. A *position* counts the entries' rows end to end, and skips those of
any segment that the lists cover and the table lacks.
A *row* counts each segment only once, so it identifies a passage.
"""

import numpy as np
from numba import carray

from ..kernels.arrays import empty
from ..kernels.jit import inner, pointer

# Its columns. From CODES on they are addresses; a MASK of 0 allows every row.
POSITION, ROW, COUNT, PARTITION, CODES, FACTORS, RECORDS, LENGTHS, PASSAGES, SKETCHES, MASK = range(11)
LISTED = -1  # in place of a partition


@inner
def allowed(table: np.ndarray, out: np.ndarray) -> None:
    """List the positions that the masks allow. `out` needs one spare place."""
    listed = 0
    for entry in table:
        mask = carray(pointer(entry[MASK]), entry[COUNT], np.uint8)
        for row in range(entry[COUNT]):
            out[listed] = entry[POSITION] + row
            listed += entry[MASK] == 0 or mask[row] != 0


@inner
def locate(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Each position's record, token count, sketch, row, and document, which is its first passage's row."""
    found = empty((5, len(positions)), np.int64)
    for i in range(len(positions)):
        low, high = 0, len(table)
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if table[middle, POSITION] <= positions[i] else (low, middle)
        row, count = positions[i] - table[low, POSITION], table[low, COUNT]
        found[0, i] = carray(pointer(table[low, RECORDS]), count, np.int64)[row]
        found[1, i] = carray(pointer(table[low, LENGTHS]), count, np.int32)[row]
        found[2, i] = carray(pointer(table[low, SKETCHES]), count, np.int64)[row]
        found[3, i] = table[low, ROW] + row
        found[4, i] = found[3, i] - carray(pointer(table[low, PASSAGES]), count, np.int32)[row]
    return found
