"""Write and read blocks: the inverted lists of one group of token centroids, as one run of bytes.

    centroids   uint8 x lists x width: numbers plus 128
    scales      float32 x lists
    spreads     float32 x lists: the root mean square of the tokens' distances from the centroid
    starts      int32 x (lists + 1): how many entries come before each list
    lists       each is 3 float32s (low, step, unit), a uint32 for each entry, and its signs, column-major

The first three are the block's *header*. An entry stands for the token `along * centroid + size * signs`.
Its uint32 holds its passage's row in the upper 24 bits, `(along - low) / step` in the next 4, and
`size / unit` in the last 4. A sign is a bit, which is set for -1.
"""

from typing import NamedTuple

import numpy as np
from numba import carray
from numba.core import types

from . import blocks, scan
from .arrays import empty, zeros
from .clustering import expand
from .isa import ISA
from .jit import inner, jit, pointer
from .tiles import quantize
from .vector import I8, I32, I64, Value, Variable, emitted, loop

MAX_ROWS = 1 << 24
WIDTH_UNIT = 64  # bytes in the widest register
_OFFSET = ISA.offset
_REPEAT = 0.85  # the cosine from which a passage's second token in one list adds too little to keep


def block_size(dim: int, lists: np.ndarray, entries: np.ndarray) -> np.ndarray:
    return lists * (padded(dim) + 24) + 4 + entries * (4 + -(-dim // 32) * 4)


def padded(dim: int) -> int:
    return -(-dim // WIDTH_UNIT) * WIDTH_UNIT


@inner
def columns_for(dim: int) -> int:
    """The bytes of an entry's signs."""
    return -(-dim // 32) * 4


@inner
def header_size(count: int, width: int) -> int:
    return count * (width + 8)


@jit
def write_header(centroids: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    count, width = centroids.shape
    out = empty(header_size(count, width), np.uint8)
    floats = out[count * width :].view(np.float32)
    for at in range(count):
        floats[at], floats[count + at] = quantize(centroids[at], out[at * width :]), spreads[at]
    return out


@inner
def _members(
    codes: np.ndarray, rows: np.ndarray, labels: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tokens in the order of their lists, less repeats, and where each list starts and stops."""
    starts, stops, order = zeros(count + 1, np.int64), empty(count, np.int64), empty(len(labels), np.int64)
    for label in labels:
        starts[label + 1] += 1
    for at in range(count):
        starts[at + 1] += starts[at]
        stops[at] = starts[at]
    one, other = empty(codes.shape[1], np.float32), empty(codes.shape[1], np.float32)
    for token, label in enumerate(labels):
        if stops[label] > starts[label] and rows[order[stops[label] - 1]] == rows[token]:
            expand(codes[order[stops[label] - 1]], np.float32(1), one)
            expand(codes[token], np.float32(1), other)
            lengths = np.sqrt(blocks.square(one, len(one)) * blocks.square(other, len(one)))
            if blocks.dot(one, other, len(one)) >= _REPEAT * lengths:
                continue
        order[stops[label]] = token
        stops[label] += 1
    return order, starts, stops


@jit
def write_block(
    header: np.ndarray, codes: np.ndarray, scales: np.ndarray, rows: np.ndarray, labels: np.ndarray, dim: int
) -> tuple[np.ndarray, int]:
    """What follows a header, and how many entries it has. Tokens come in the order of their rows."""
    width, columns = codes.shape[1], columns_for(dim)
    count = len(header) // header_size(1, width)
    order, firsts, stops = _members(codes, rows, labels, count)
    out = empty(16 * count + 4 + len(codes) * (4 + columns), np.uint8)
    starts, centroid_scales = out[: 4 * count + 4].view(np.int32), header[count * width :].view(np.float32)
    alongs, sizes = empty(len(codes), np.float32), empty(len(codes), np.float32)
    centroid, token, part = empty(width, np.float32), empty(width, np.float32), empty(width, np.float32)
    bits, at, starts[0] = empty(columns, np.uint8), 4 * count + 4, 0
    for label in range(count):
        members = order[firsts[label] : stops[label]]
        entries, signs = len(members), out[at + 12 + 4 * len(members) :]
        expand(header[label * width :], centroid_scales[label], centroid)
        inverse = np.float32(1) / (blocks.square(centroid, width) + np.float32(1e-35))
        low, high, largest = np.float32(np.inf), np.float32(-np.inf), np.float32(1e-35)
        for entry, member in enumerate(members):
            expand(codes[member], scales[member], token)
            along = blocks.dot(token, centroid, width) * inverse
            blocks.scale(part, centroid, width, along)
            scan.signs(token, part, columns, bits)
            size, overlap = np.sqrt(blocks.square(token, width) / np.float32(dim)), np.float32(0)
            for i in range(width):
                overlap += -centroid[i] if token[i] < 0 else centroid[i]
            along -= size * overlap * inverse  # the signs have a part along the centroid too
            for column in range(columns):
                signs[column * entries + entry] = bits[column]
            alongs[entry], sizes[entry] = along, size
            low, high, largest = min(low, along), max(high, along), max(largest, size)
        floats, words = (
            out[at : at + 12].view(np.float32),
            out[at + 12 : at + 12 + 4 * entries].view(np.uint32),
        )
        floats[0], floats[1], floats[2] = low, (high - low + 1e-35) / 15, largest / 15
        for entry, member in enumerate(members):
            along, size = (alongs[entry] - low) / floats[1], sizes[entry] / floats[2]
            words[entry] = rows[member] << 8 | (int(along + 0.5) & 15) << 4 | int(size + 0.5) & 15
        starts[label + 1] = starts[label] + entries
        at += 12 + entries * (4 + columns)
    return out[:at], starts[count]


@emitted(types.int64)
def _byte_dot(row: Value, query: Value, width: Value) -> Value:
    total = Variable(row.constant(0, I32, ISA.width // 4))
    with loop(width, ISA.width) as at:
        (row + at + 2048).prefetch()
        total.value = ISA.dot(
            total.value, [(row + at).load(I8, ISA.width)], [(query + at).load(I8, ISA.width)]
        )
    return total.value.reduce(Value.__add__).widen(I64)


class Narrowed(NamedTuple):
    """A query token as bytes within 63, so that two products fit 16 bits."""

    codes: np.ndarray
    step: np.float32
    excess: int  # what the centroids' offset of 128 adds to a product
    boost: np.float32  # times a centroid's spread, which with its product makes its promise


@inner
def narrow(token: np.ndarray, boost: float) -> Narrowed:
    codes, total = empty(len(token), np.int8), 0
    step = max(blocks.peak(token, len(token)), np.float32(1e-30)) / np.float32(63)
    for i in range(len(token)):
        codes[i] = np.int32(np.rint(token[i] / step))
        total += codes[i]
    return Narrowed(codes, step, _OFFSET * total, np.float32(boost))


@inner
def score_header(header: int, token: Narrowed, products: np.ndarray, promises: np.ndarray) -> None:
    """A token's product with each centroid, and each one's promise."""
    query, step, excess, boost = token
    count, width = len(products), len(query)
    floats = carray(pointer(header + count * width), (2, count), np.float32)
    for at in range(count):
        products[at] = _byte_dot(header + at * width, query, width) - excess
    for at in range(count):
        products[at] *= step * floats[0, at]
        promises[at] = products[at] + boost * floats[1, at]


@inner
def find(block: int, count: int, entries: int, dim: int, width: int, label: int) -> tuple[int, int]:
    """A list's address and length, which lie within the block even if that is damaged."""
    starts = carray(pointer(block + header_size(count, width)), count + 1, np.int32)
    start = min(max(starts[label], 0), entries)
    before = header_size(count, width) + 4 * count + 4 + 12 * label + start * (4 + columns_for(dim))
    return block + before, min(max(starts[label + 1], start), entries) - start


@inner
def score_list(
    address: int, count: int, lookups: tuple[np.ndarray, ...], product: np.float32, out: np.ndarray
) -> np.ndarray:
    """Estimate a token's product with each entry, from its product with the centroid and its sign tables.

    Returns the entries' uint32s. `out` needs `scan.OVERRUN` spare places.
    """
    floats, words = carray(pointer(address), 3, np.float32), carray(pointer(address + 12), count, np.uint32)
    for entry in range(count + scan.OVERRUN):
        out[entry] = 0
    scan.scan_signs(lookups, address + 12 + 4 * count, count, np.int64(out.ctypes.data))
    low, step, unit = product * floats[0], product * floats[1], floats[2]
    for entry in range(count):
        along, size = np.float32(np.int32(words[entry] >> 4 & 15)), np.float32(np.int32(words[entry] & 15))
        out[entry] = low + step * along + unit * size * out[entry]
    return words
