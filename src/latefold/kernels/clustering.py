"""The steps of k-means on tokens held as bytes: a row of numbers plus 128, and a scale for each row."""

import numpy as np
from numba import carray

from . import blocks
from .arrays import empty, zeros
from .jit import inner, jit, pointer
from .tiles import INDEX_BITS, LANES, PANEL, keep_nearest, quantize

MAX_CENTROIDS = 1 << INDEX_BITS
_STRIP = 96  # tokens that stay in cache while every centroid passes


@inner
def expand(codes: np.ndarray, scale: np.float32, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = scale * np.float32(np.int32(codes[i]) - 128)


@jit
def to_bytes(
    addresses: np.ndarray, lengths: np.ndarray, frame: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sets' tokens less `frame[0]`, plus `frame[2]` times their product with `frame[1]`."""
    dim, total, at = frame.shape[1], 0, 0
    for length in lengths:
        total += length
    codes, scales, values = (
        empty((total, width), np.uint8),
        empty(total, np.float32),
        zeros(width, np.float32),
    )
    center, axis, stretch = frame[0], frame[1], frame[2]
    for item in range(len(addresses)):
        for token in carray(pointer(addresses[item]), (lengths[item], dim), np.float32):
            for i in range(dim):
                values[i] = token[i] - center[i]
            along = blocks.dot(values, axis, dim)
            for i in range(dim):
                values[i] += along * stretch[i]
            scales[at] = quantize(values, codes[at])
            at += 1
    return codes, scales


@jit
def nearest(codes: np.ndarray, scales: np.ndarray, packed: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Each token's nearest centroid. `squares` has their squared lengths, and infinity for padding."""
    count, width = codes.shape
    labels, own, keys = empty(count, np.int32), empty(_STRIP, np.float32), empty((_STRIP, LANES), np.int32)
    for first in range(0, count, _STRIP):
        rows = min(_STRIP, count - first)
        for row in range(rows):
            token, square = codes[first + row], np.int32(0)
            for i in range(width):
                square = np.int32(square + (np.int32(token[i]) - 128) * (np.int32(token[i]) - 128))
            own[row] = np.float32(square) * scales[first + row] * scales[first + row]
            for lane in range(LANES):
                keys[row, lane] = 0x7FFF0000
        for panel in range(len(packed)):
            tokens = codes[first:], scales[first:], own, rows, width
            keep_nearest(*tokens, packed[panel], squares[panel * PANEL :], panel * PANEL, keys)
        for row in range(rows):
            least = keys[row, 0]
            for lane in range(LANES):
                least = min(least, keys[row, lane])
            labels[first + row] = least & (MAX_CENTROIDS - 1)
    return labels


@jit
def sums(codes: np.ndarray, scales: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The sum of the tokens with each label."""
    totals = zeros((count, codes.shape[1]), np.float32)
    for row in range(len(codes)):
        total, token, scale = totals[labels[row]], codes[row], scales[row]
        for i in range(len(total)):
            total[i] += scale * np.float32(np.int32(token[i]) - 128)
    return totals
