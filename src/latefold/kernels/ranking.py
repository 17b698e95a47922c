"""Putting scores in order: exactly for the few best, and nearly for a shortlist."""

import numpy as np

from .arrays import empty, zeros
from .jit import inner

EXCLUDED = np.float32(-3e38)  # the estimate of a passage that is deleted or filtered out
_BINS = 1024


@inner
def best(scores: np.ndarray, k: int) -> np.ndarray:
    """The positions of the k highest scores, highest first, by a heap whose root is the lowest kept."""
    heap, size = empty(min(k, len(scores)), np.int64), 0
    for position in range(len(scores)):
        if size < len(heap):
            at, size = size, size + 1
            while at and scores[heap[(at - 1) >> 1]] >= scores[position]:
                heap[at], at = heap[(at - 1) >> 1], (at - 1) >> 1
            heap[at] = position
        elif scores[position] > scores[heap[0]]:
            _sink(scores, heap, size, position)
    for last in range(size - 1, 0, -1):
        position, heap[last] = heap[last], heap[0]
        _sink(scores, heap, last, position)
    return heap


@inner
def _sink(scores: np.ndarray, heap: np.ndarray, size: int, position: int) -> None:
    """Replace the root with `position`."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and scores[heap[child + 1]] < scores[heap[child]]
        if scores[heap[child]] >= scores[position]:
            break
        heap[at], at = heap[child], child
    heap[at] = position


@inner
def extend(
    estimates: np.ndarray, rows: np.ndarray, listed: int, ceiling: np.float32, wanted: int
) -> tuple[int, np.float32]:
    """Append to rows[:listed] the next `wanted` or so passages, of those with estimates under `ceiling`.

    They go in descending order, to within a thousandth of their range. Returns the new length and ceiling,
    which is EXCLUDED once every passage is listed.
    """
    marks = np.int64(24).item()  # sampled estimates above the floor
    stride = max(1, wanted // marks)
    sample, size = empty(len(estimates) // stride + 1, np.float32), 0
    for row in range(0, len(estimates), stride):
        sample[size] = estimates[row]
        size += estimates[row] < ceiling
    top = best(sample[:size], marks)
    floor = sample[top[-1]] if len(top) == marks else EXCLUDED
    lowest = max(floor, EXCLUDED * np.float32(0.99))

    size = listed
    for first in range(0, len(estimates), 32):
        run, any_in = estimates[first : first + 32], False
        for i in range(len(run)):
            any_in |= run[i] >= lowest
        for i in range(len(run) if any_in else 0):
            rows[size] = first + i
            size += (run[i] >= lowest) & (run[i] < ceiling)
    band = empty(size - listed, np.int32)
    for i in range(len(band)):
        band[i] = rows[listed + i]
    high, low = EXCLUDED, -EXCLUDED
    for row in band:
        high, low = max(high, estimates[row]), min(low, estimates[row])
    bins, starts = empty(len(band), np.int32), zeros(_BINS + 1, np.int32)
    for i in range(len(band)):
        share = (high - estimates[band[i]]) / (high - low)
        bins[i] = int(share * (_BINS - 1)) if 0 <= share <= 1 else 0
        starts[bins[i] + 1] += 1
    for i in range(_BINS):
        starts[i + 1] += starts[i]
    for i in range(len(band)):
        rows[listed + starts[bins[i]]] = band[i]
        starts[bins[i]] += 1
    return size, floor
