"""Kernels over float token sets, each given as an address and a number of rows."""

import numpy as np
from numba import carray

from . import blocks
from .arrays import empty, zeros
from .jit import jit, pointer
from .tiles import PANEL, maxsim_floats, products

_MATCHED = 48  # tokens whose products with a query are held at once


@jit
def inspect(addresses: np.ndarray, lengths: np.ndarray, dim: int) -> np.ndarray:
    """For each set: its largest magnitude's bits (NaN's are the largest), and its all-zero rows' count."""
    found = zeros((2, len(addresses)), np.int32)
    for item in range(len(addresses)):
        for token in range(lengths[item]):
            row = addresses[item] + 4 * dim * token
            blocks.prefetch(row + 4096, 4 * dim)
            most = np.float32(blocks.peak(row, dim)).view(np.int32)
            found[0, item] = max(found[0, item], most)
            found[1, item] += most == 0
    return found


@jit
def address(array: np.ndarray) -> int:
    """Several times faster than `array.ctypes.data` in Python."""
    return array.ctypes.data


@jit
def maxsim(
    packed: np.ndarray, addresses: np.ndarray, lengths: np.ndarray, dim: int, limit: float, out: np.ndarray
) -> None:
    """Sets need not have been inspected: that is done while each is still in cache.

    Padding at the end is skipped. A set with any elsewhere, no tokens, or a value past `limit` scores NaN.
    """
    for item in range(len(addresses)):
        rows, count = addresses[item], lengths[item]
        while count and blocks.peak(rows + 4 * dim * (count - 1), dim) == 0:
            count -= 1
        following = min(item + 1, len(addresses) - 1)
        blocks.prefetch(addresses[following] + 4 * dim * (lengths[following] - 1), 4 * dim)
        score, plain = maxsim_floats(packed, rows, count, addresses[following]), count > 0
        for token in range(count):
            plain &= 0 < blocks.peak(rows + 4 * dim * token, dim) <= limit
        out[item] = score if plain else np.nan


@jit
def matches(
    packed: np.ndarray, count: int, addresses: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each set and each of a packed query's `count` tokens: the set's best token, and their product."""
    tokens, scores = zeros((len(addresses), count), np.int32), empty((len(addresses), count), np.float32)
    some, size = empty((_MATCHED, len(packed) * PANEL), np.float32), 4 * packed.shape[1] // PANEL
    for item in range(len(addresses)):
        for first in range(0, lengths[item], _MATCHED):
            rows = min(_MATCHED, lengths[item] - first)
            products(addresses[item] + first * size, rows, packed, some)
            for row in range(rows):
                for column in range(count):
                    better = (some[row, column] > scores[item, column]) | (first + row == 0)
                    scores[item, column] = some[row, column] if better else scores[item, column]
                    tokens[item, column] = np.int32(first + row) if better else tokens[item, column]
    return tokens, scores


@jit
def moments(addresses: np.ndarray, lengths: np.ndarray, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Each set's mean token, and its tokens' mean squared distance from that."""
    means, spreads = zeros((len(addresses), dim), np.float64), zeros(len(addresses), np.float64)
    for item in range(len(addresses)):
        tokens = carray(pointer(addresses[item]), (lengths[item], dim), np.float32)
        square = 0.0
        for token in range(len(tokens)):
            for i in range(dim):
                means[item, i] += tokens[token, i]
                square += np.float64(tokens[token, i]) * tokens[token, i]
        square /= len(tokens)
        for i in range(dim):
            means[item, i] /= len(tokens)
            square -= means[item, i] * means[item, i]
        spreads[item] = max(square, 0.0)
    return means, spreads


@jit
def reaches(addresses: np.ndarray, lengths: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """The squared distance of each set's furthest token from its own row of `centers`."""
    found, dim = zeros(len(addresses), np.float64), centers.shape[1]
    for item in range(len(addresses)):
        tokens, center = carray(pointer(addresses[item]), (lengths[item], dim), np.float32), centers[item]
        for token in range(len(tokens)):
            square = np.float32(0)
            for i in range(dim):
                square += (tokens[token, i] - center[i]) * (tokens[token, i] - center[i])
            found[item] = max(found[item], square)
    return found
