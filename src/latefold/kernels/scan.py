"""Quantise encodings, and scan them for estimates of their products with a query's.

Codes are column-major: a column is 8 numbers of every passage, at one byte each (or one number, as a
float). A query's encoding is zero outside the buckets that it touches, so most columns are never read.
"""

from functools import reduce
from operator import add

import numpy as np
from numba import carray

from . import blocks
from .arrays import empty, zeros
from .isa import ISA
from .jit import inner, jit, pointer
from .vector import F32, I8, I32, Value, emitted, loop

FLOAT, RABITQ, PQ = range(3)
OVERRUN = 64  # how far a scan reads past the last code, and writes past the last estimate
_GROUP = 8  # columns whose table entries are summed in one byte
_STRIP = 32_768  # passages whose estimates stay in cache while every column passes
_AHEAD = 1024  # bytes between the code being read and the one being fetched, in each column


@emitted()
def signs(encoding: Value, mean: Value, columns: Value, out: Value) -> None:
    """Subtract `mean` in place, and store each 8 signs as a byte."""
    with loop(columns) as column:
        centred = (encoding + column * 32).load(F32, 8) - (mean + column * 32).load(F32, 8)
        (encoding + column * 32).store(centred)
        weights = centred.constant([1 << bit for bit in range(8)], I32, 8)
        (out + column).store((centred < 0).choose(weights, 0).reduce(add).narrow(I8))


@jit
def binarize(encodings: np.ndarray, mean: np.ndarray, codes: np.ndarray, factors: np.ndarray) -> None:
    """RaBitQ: a bit is set where a centred number is negative, and a factor makes the estimate unbiased.

    `codes` is (passages, columns). Rows are whole columns wide, and are overwritten.
    """
    for item in range(len(encodings)):
        row = encodings[item]
        signs(row, mean, codes.shape[1], codes[item])
        absolute = np.float32(1e-30)
        for i in range(len(row)):
            absolute += abs(row[i])
        factors[item] = blocks.square(row, len(row)) / absolute


@emitted()
def _tabulate(values: Value, factor: Value, out: Value) -> None:
    """For each half of a column, the rounded sum of its 4 values under each of the 16 sign patterns."""
    for half in range(2):
        total = factor.constant(128.5, F32, 16)  # keeps the sum positive, where truncation rounds down
        for bit in range(4):
            signs = factor.constant([1.0 - 2 * (pattern >> bit & 1) for pattern in range(16)], F32, 16)
            total += signs * ((values + 16 * half + 4 * bit).load(F32) * factor)
        (out + 16 * half).store((total.to_integer() - 128).narrow(I8))


@emitted()
def _accumulate(
    codes: Value, pitch: Value, count: Value, columns: Value, tables: Value, weight: Value, out: Value
) -> None:
    """Add one group of columns to `out`, prefetching on into the group that follows it in `columns`."""
    lanes = max(ISA.width, 32)
    starts = [codes + (columns + 4 * i).load(I32).widen(codes.element) * pitch for i in range(2 * _GROUP)]
    halves = [(tables + 16 * i).load(I8, 16) for i in range(2 * _GROUP)]
    with loop(count, lanes) as at:
        found, ahead = [], at + count.min(count.constant(_AHEAD, count.element))
        for i in range(_GROUP):
            ((ahead < count).choose(starts[i], starts[_GROUP + i] - count) + ahead).prefetch()
            code = (starts[i] + at).load(I8, lanes)
            found.append(ISA.lookup(halves[2 * i], code & 15) + ISA.lookup(halves[2 * i + 1], code >> 4))
        for i, part in enumerate(reduce(add, found).split(ISA.width // 4)):
            target = out + at * 4 + i * ISA.width
            sums = target.load(F32, part.lanes)
            target.store(sums.multiply_add(part.widen(I32).to_float(), weight.splat(part.lanes)))


@inner
def touched(encoding: np.ndarray) -> np.ndarray:
    """The columns in which a query's encoding, of whole columns, is not zero."""
    pairs, found = encoding.view(np.int64), 0
    columns = empty(len(encoding) // 8 + 1, np.int32)
    for column in range(len(encoding) // 8):
        at = np.uint64(4 * column)
        columns[found] = column
        one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
        found += (pairs[at] | pairs[at + one] | pairs[at + two] | pairs[at + three]) != 0
    return columns[:found]


@inner
def sign_tables(encoding: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Columns padded to whole groups and one more, their lookup tables, and each group's weight.

    A group's entries are scaled so that their largest magnitudes sum to 119. Rounding its 16 tables adds
    at most 8, so no sum can overflow a byte.
    """
    groups = -(-len(used) // _GROUP)
    columns = zeros((groups + 1) * _GROUP, np.int32)
    tables, weights = zeros((groups * _GROUP, 32), np.int8), empty(groups, np.float32)
    for group in range(groups):
        first, stop = group * _GROUP, min(len(used), (group + 1) * _GROUP)
        absolute = np.float32(1e-30)
        for at in range(first, stop):
            columns[at] = used[at]
            for i in range(8):
                absolute += abs(encoding[8 * used[at] + i])
        weights[group] = absolute / 119
        for at in range(first, stop):
            _tabulate(encoding.ctypes.data + 32 * used[at], 119 / absolute, tables.ctypes.data + 32 * at)
    return columns, tables, weights


@inner
def scan_signs(lookups: tuple[np.ndarray, ...], codes: int, count: int, out: int) -> None:
    columns, tables, weights = lookups
    for first in range(0, count, _STRIP):
        for group in range(len(weights)):
            _accumulate(
                codes + first,
                count,
                min(_STRIP, count - first),
                columns.ctypes.data + 4 * _GROUP * group,
                tables.ctypes.data + 32 * _GROUP * group,
                weights[group],
                out + 4 * first,
            )


@inner
def scan_floats(encoding: np.ndarray, used: np.ndarray, codes: int, out: np.ndarray) -> None:
    numbers = carray(pointer(codes), (len(encoding), len(out)), np.float32)
    for column in used:
        for i in range(8 * column, 8 * column + 8):
            value = encoding[i]
            for row in range(len(out)):
                out[row] += value * numbers[i, row]


@inner
def product_tables(encoding: np.ndarray, used: np.ndarray, book: np.ndarray) -> np.ndarray:
    """Each used column's products with its 256 centres; `book` is (columns, 8, 256)."""
    tables = zeros((len(used), 256), np.float32)
    for at in range(len(used)):
        for i in range(8):
            value, centres = encoding[8 * used[at] + i], book[used[at], i]
            for centre in range(256):
                tables[at, centre] += value * centres[centre]
    return tables


@inner
def scan_products(tables: np.ndarray, used: np.ndarray, codes: int, out: np.ndarray) -> None:
    for at in range(len(used)):
        column = carray(pointer(codes + used[at] * len(out)), len(out), np.uint8)
        for row in range(len(out)):
            out[row] += tables[at, column[row]]
