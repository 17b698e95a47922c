"""Products of token rows with a packed matrix, in floats and in bytes, from one tiled loop.

A packed matrix is a run of panels of PANEL columns. A panel is word-major: for each 4-byte word of a
row (one float, or four bytes) it holds that word of every column, so that one broadcast of a row's word
meets them all. A row's result never depends on the rows beside it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import add

import numpy as np
from numba import carray
from numba.core import types

from . import blocks
from .arrays import empty, zeros
from .isa import ISA
from .jit import inner, jit, pointer
from .vector import F32, I8, I16, I32, Value, Variable, emitted, loop

PANEL = ISA.panel
LANES = ISA.width // 4
_REGISTERS = range(0, 4 * PANEL, ISA.width)  # where each register of a panel's word starts
_OFFSET, _SUMS_IN_16_BITS = ISA.offset, ISA.sums_in_16_bits
INDEX_BITS = 14  # of a distance's 32, which give way to a column's number
AHEAD = 3072  # bytes between the row being multiplied and the one being fetched


@contextmanager
def _tiles(
    rows: Value, count: Value, stride: Value, panel: Value, starts: list[Value], following: Value | None
) -> Iterator[list[tuple[Value, list[Value]]]]:
    """Loop over tiles, giving each row's number and sums. The last tile repeats its last row to fill up.

    `starts` are the sums' first values, whose type picks floats or bytes. Memory is prefetched through
    the rows and on into `following`.
    """
    floats = starts[0].element == F32
    element, words = (F32, 1) if floats else (I8, 4)
    with loop(count, ISA.rows) as first:
        numbers = [(first + row).min(count - 1) for row in range(ISA.rows)]
        sums = [[Variable(start) for start in starts] for _ in numbers]
        with loop(stride, 4 * words) as at:
            if following is not None:
                ahead = first * stride + at * ISA.rows + AHEAD
                size = count * stride
                target = (ahead < size).choose(rows, following - size) + ahead
                for line in range(0, 4 * words * ISA.rows, 64):
                    (target + line).prefetch()
            columns = [
                [
                    (panel + (at + 4 * word) * PANEL + register).load(I32, LANES).view(element)
                    for word in range(words)
                ]
                for register in _REGISTERS
            ]
            for number, row_sums in zip(numbers, sums, strict=True):
                row = rows + number * stride + at
                token = [(row + 4 * word).load(I32).splat(LANES).view(element) for word in range(words)]
                for total, column in zip(row_sums, columns, strict=True):
                    if floats:
                        total.value = total.value.multiply_add(token[0], column[0])
                    else:
                        total.value = ISA.dot(total.value, token, column)
        yield [(number, [total.value for total in row]) for number, row in zip(numbers, sums, strict=True)]


def _filled(anchor: Value, number: float) -> list[Value]:
    return [anchor.constant(number, F32, LANES) for _ in _REGISTERS]


def _total(vectors: list[Value]) -> Value:
    return sum(vectors[1:], vectors[0]).reduce(add)


@emitted()
def _store_products(rows: Value, count: Value, dim: Value, panel: Value, out: Value, pitch: Value) -> None:
    with _tiles(rows, count, dim * 4, panel, _filled(rows, 0), None) as tile:
        for number, sums in tile:
            for register, total in zip(_REGISTERS, sums, strict=True):
                (out + number * pitch + register).store(total)


def _footer(panel: Value, width: Value) -> tuple[list[Value], list[Value]]:
    """A byte panel's starting sums and steps."""
    places = [panel + width * PANEL + register for register in _REGISTERS]
    return [at.load(I32, LANES) for at in places], [(at + 4 * PANEL).load(F32, LANES) for at in places]


@emitted()
def _store_byte_products(
    rows: Value, scales: Value, count: Value, width: Value, panel: Value, out: Value, pitch: Value
) -> None:
    starts, steps = _footer(panel, width)
    with _tiles(rows, count, width, panel, starts, None) as tile:
        for number, sums in tile:
            for register, total, step in zip(_REGISTERS, sums, steps, strict=True):
                (out + number * pitch + register).store(
                    total.to_float() * step * (scales + number * 4).load(F32)
                )


@emitted()
def keep_nearest(
    rows: Value,
    scales: Value,
    squares: Value,
    count: Value,
    width: Value,
    panel: Value,
    column_squares: Value,
    first: Value,
    keys: Value,
) -> None:
    """Lower each row's LANES keys to its squared distances from a panel's columns, numbered from `first`."""
    starts, steps = _footer(panel, width)
    lanes = first.constant(list(range(LANES)), I32, LANES) + first.narrow(I32)
    with _tiles(rows, count, width, panel, starts, None) as tile:
        for number, sums in tile:
            scale, square = (scales + number * 4).load(F32) * -2, (squares + number * 4).load(F32)
            least = (keys + number * ISA.width).load(I32, LANES)
            for register, total, step in zip(_REGISTERS, sums, steps, strict=True):
                both = (column_squares + register).load(F32, LANES) + square
                distance = both.multiply_add(total.to_float(), step * scale).view(I32)
                least = least.min(distance & -(1 << INDEX_BITS) | lanes + register // 4)
            (keys + number * ISA.width).store(least)


@emitted(types.float32)
def _best_floats(rows: Value, count: Value, dim: Value, panel: Value, following: Value) -> Value:
    best = [Variable(lowest) for lowest in _filled(rows, -np.inf)]
    with _tiles(rows, count, dim * 4, panel, _filled(rows, 0), following) as tile:
        for _, sums in tile:
            for most, total in zip(best, sums, strict=True):
                most.value = most.value.max(total)
    return _total([most.value for most in best])


@emitted(types.float32)
def _best_bytes(
    rows: Value, scales: Value, count: Value, width: Value, panel: Value, following: Value
) -> Value:
    starts, steps = _footer(panel, width)
    best = [Variable(lowest) for lowest in _filled(rows, -np.inf)]
    with _tiles(rows, count, width, panel, starts, following) as tile:
        for number, sums in tile:
            scale = ((scales + number * 2).load(I16).widen(I32) << 16).view(F32)
            for most, total in zip(best, sums, strict=True):
                most.value = most.value.max(total.to_float() * scale)
    return _total([most.value * step for most, step in zip(best, steps, strict=True)])


@jit
def pack_floats(columns: np.ndarray) -> np.ndarray:
    """(n, dim) floats as (panels, dim * PANEL), padded with zero columns."""
    count, dim = columns.shape
    panels = -(-count // PANEL)
    packed = empty((panels, dim * PANEL), np.float32)
    for column in range(panels * PANEL):
        for i in range(dim):
            packed[column // PANEL, i * PANEL + column % PANEL] = columns[column, i] if column < count else 0
    return packed


@jit
def pack_bytes(query: np.ndarray, width: int) -> np.ndarray:
    """Query tokens as panels of signed bytes, `width` (a multiple of 16) to a token.

    A panel ends with each token's starting sum, which cancels the documents' offset of 128, and its step.
    Sums cannot overflow: 255 * 127 * width fits an int32. Where 16 bytes are first summed in two int16s,
    the step keeps each one's positive and negative query bytes within 128, and 255 * 128 fits.
    """
    count, dim = query.shape
    panels = -(-count // PANEL)
    packed = zeros(panels * (width // 4 + 2) * PANEL, np.float32)
    codes, words = packed.view(np.int8), packed.view(np.int32)
    values = zeros(width, np.float32)
    for token in range(count):
        blocks.scale(values, query.ctypes.data + 4 * dim * token, dim, 1.0)
        step = max(blocks.peak(values, dim), np.float32(1e-30)) / np.float32(127)
        if _SUMS_IN_16_BITS:
            for pair in range(width // 8):
                above = below = np.float32(0)
                for i in range(8):
                    value = values[pair // 2 * 16 + pair % 2 * 2 + i // 2 * 4 + i % 2]
                    above += max(value, np.float32(0))
                    below -= min(value, np.float32(0))
                step = max(step, max(above, below) / np.float32(124))  # rounding adds up to 8 halves
        first = token // PANEL * (width // 4 + 2) * PANEL + token % PANEL
        inverse, total = np.float32(1) / step, np.int64(0)
        for i in range(dim):
            code = np.int32(np.rint(values[i] * inverse))
            codes[(first + (i >> 2) * PANEL) * 4 + (i & 3)] = code
            total += code
        words[first + width // 4 * PANEL] = -_OFFSET * total
        packed[first + (width // 4 + 1) * PANEL] = step
    return packed.reshape(panels, (width // 4 + 2) * PANEL)


@inner
def products(rows: int, count: int, packed: np.ndarray, out: np.ndarray) -> None:
    """out[r, c] = row r . column c, for `count` float rows at the address `rows`."""
    for panel in range(len(packed)):
        source = packed.ctypes.data + panel * packed.strides[0]
        target = out.ctypes.data + panel * 4 * PANEL
        _store_products(rows, count, packed.shape[1] // PANEL, source, target, out.strides[0])


@inner
def quantize(values: np.ndarray, out: np.ndarray) -> np.float32:
    """Fill `out` with bytes, and return their scale."""
    scale = max(blocks.peak(values, len(values)), np.float32(1e-30)) / np.float32(127)
    inverse = np.float32(1) / scale
    for i in range(len(values)):
        out[i] = np.int32(values[i] * inverse + np.float32(128.5))
    return scale


@inner
def rough_products(rows: int, count: int, dim: int, packed: np.ndarray, out: np.ndarray) -> None:
    """`products` through bytes, several times faster."""
    width = (packed.shape[1] // PANEL - 2) * 4
    source, codes = carray(pointer(rows), (count, dim), np.float32), empty((count, width), np.uint8)
    scales = empty(count, np.float32)
    for row in range(count):
        scales[row] = quantize(source[row], codes[row])
    for panel in range(len(packed)):
        start = packed.ctypes.data + panel * packed.strides[0]
        _store_byte_products(
            codes, scales, count, width, start, out.ctypes.data + panel * 4 * PANEL, out.strides[0]
        )


@inner
def maxsim_floats(packed: np.ndarray, rows: int, count: int, following: int) -> float:
    total = 0.0
    for panel in range(len(packed)):
        source = packed.ctypes.data + panel * packed.strides[0]
        total += _best_floats(rows, count, packed.shape[1] // PANEL, source, following)
    return total


@inner
def maxsim_bytes(packed: np.ndarray, rows: int, scales: int, count: int, following: int) -> float:
    """MaxSim against rows of unsigned bytes, each times its bfloat16 at the address `scales`."""
    total = 0.0
    for panel in range(len(packed)):
        source = packed.ctypes.data + panel * packed.strides[0]
        total += _best_bytes(rows, scales, count, (packed.shape[1] // PANEL - 2) * 4, source, following)
    return total
