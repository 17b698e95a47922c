"""Write, read and score records: a passage's stored tokens, as one run of little-endian bytes.

At 32 bits a record is the float rows. Otherwise a token is `centre + scale * code`, and a record holds

    centre      bfloat16 x dim
    scales      bfloat16 x tokens
    centroids   uint16 x tokens, and then
    steps       uint8 x tokens, both only below 8 bits
    codes       tokens x width x bits: int16s; or bytes plus 128; or packed level numbers

Below 8 bits a code is `centroid + levels[step, number]`, saturated to a byte. Each 32 numbers take
`bits` 32-bit words: numbers 4 * g to 4 * g + 3 lie in the bytes of word g % bits, at bit g // bits * bits.
"""

from typing import NamedTuple

import numpy as np
from numba import carray

from . import blocks
from .arrays import empty, zeros
from .isa import ISA
from .jit import inner, jit, keep, pointer
from .tiles import AHEAD, maxsim_bytes, maxsim_floats, pack_bytes, pack_floats
from .vector import I8, I16, I32, I64, Value, emitted, loop

STEPS_PER_UNIT = 8  # a step is a residual's root mean square, in eighths of a code unit


class RecordLayout(NamedTuple):
    bits: int
    dim: int
    width: int  # dim, padded for the kernels
    header_bytes: int  # of a record
    token_bytes: int
    centroids: np.ndarray  # (n, width) int8; row 0 is zero
    levels: np.ndarray  # (256, 16) int8, ascending in each row's first 2**bits


@inner
def _sections(layout: RecordLayout, record: int, count: int) -> tuple[int, int, int]:
    """The addresses of the scales, centroid numbers and codes."""
    scales = record + 2 * layout.dim
    return scales, scales + 2 * count, scales + (5 if layout.bits < 8 else 2) * count


@inner
def _from_bfloat(half: int) -> np.float32:
    return np.uint32(np.uint32(half) << 16).view(np.float32)


@inner
def _to_bfloat(value: float, rounding: int) -> np.uint16:
    """Round to nearest with 0x8000, and away from zero with 0xFFFF."""
    return np.uint16((np.float32(value).view(np.uint32) + rounding) >> 16)


@jit
def residuals(address: int, center: np.ndarray, out: np.ndarray, peak: float) -> np.ndarray:
    """Tokens less `center`, divided by the scales that it returns so that they fit within 127.

    `center` is first rounded as it will be stored, or zeroed if an outlier has dragged it from most tokens.
    Rows get a root mean square of at most 127 / peak, which puts all but spiky ones on one sphere.
    """
    count, dim = out.shape
    tokens, scales = carray(pointer(address), (count, dim), np.float32), empty(count, np.uint16)
    for i in range(dim):
        center[i] = _from_bfloat(_to_bfloat(center[i], 0x8000))
    length, small = blocks.square(center, dim), 0
    for token in range(count):
        small += 4 * blocks.square(address + 4 * dim * token, dim) < length
    for i in range(dim if 2 * small > count else 0):
        center[i] = 0
    for token in range(count):
        for i in range(dim):
            out[token, i] = tokens[token, i] - center[i]
        row = out.ctypes.data + 4 * dim * token
        reach = max(blocks.peak(row, dim), peak * np.sqrt(blocks.square(row, dim) / dim), 1e-30)
        scales[token] = _to_bfloat(reach / 127, 0xFFFF)
        blocks.scale(row, row, dim, 1 / _from_bfloat(scales[token]))
    return scales


@jit
def write(
    layout: RecordLayout,
    record: int,
    center: np.ndarray,
    scaled: np.ndarray,
    scales: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Fill a zeroed record from `residuals`' results and, below 8 bits, each token's nearest centroid."""
    count, dim = scaled.shape
    bits, width = layout.bits, layout.width
    _, at_centroids, at_codes = _sections(layout, record, count)
    halves = carray(pointer(record), dim + count, np.uint16)
    for i in range(dim):
        halves[i] = _to_bfloat(center[i], 0x8000)
    codes = carray(pointer(at_codes), (count, width * bits // 8), np.uint8)
    wide = carray(pointer(at_codes), (count, width), np.int16)
    numbers, rest = zeros(width, np.uint8), empty(dim, np.float32)
    for token in range(count):
        halves[dim + token] = scales[token]
        if bits == 16:
            for i in range(dim):
                wide[token, i] = np.int16(np.rint(scaled[token, i] * np.float32(256)))
            continue
        if bits == 8:
            for i in range(dim):
                codes[token, i] = np.int32(np.rint(scaled[token, i])) + 128
            continue
        centroid = layout.centroids[nearest[token]]
        for i in range(dim):
            rest[i], numbers[i] = scaled[token, i] - centroid[i], 0
        step = min(255, int(np.sqrt(blocks.square(rest, dim) / dim) * STEPS_PER_UNIT + 0.5))
        levels = layout.levels[step]
        for level in range(1, 1 << bits):
            edge = np.float32((levels[level - 1] + levels[level]) / 2)
            for i in range(dim):
                numbers[i] += rest[i] > edge
        kept = 1e-30
        for i in range(dim):
            kept += min(127, max(-128, centroid[i] + levels[numbers[i]])) ** 2
        for field in range(width // 4):
            group = field & 7
            first = (field >> 3) * 4 * bits + (group & (bits - 1)) * 4
            for byte in range(4):
                codes[token, first + byte] |= numbers[4 * field + byte] << (group & -bits)
        gain = np.sqrt(blocks.square(scaled.ctypes.data + 4 * dim * token, dim) / kept)  # keeps its length
        halves[dim + token] = _to_bfloat(_from_bfloat(scales[token]) * gain, 0x8000)
        carray(pointer(at_centroids), count, np.uint16)[token] = nearest[token]
        carray(pointer(at_centroids + 2 * count), count, np.uint8)[token] = step


@emitted()
def _unpack(
    numbers: Value,
    codes: Value,
    count: Value,
    bits: Value,
    width: Value,
    centroids: Value,
    last: Value,
    levels: Value,
    out: Value,
) -> None:
    """Codes of under 8 bits as bytes plus 128. Loads run up to 12 bytes past the record."""
    groups, narrow = bits.constant(list(range(8)), I32, 8), bits.narrow(I32)
    shifts = groups & (narrow * -1)
    mask = ((narrow.constant(1, I32) << narrow) - 1) * 0x01010101
    with loop(count) as token:
        centroid = centroids + (numbers + token * 2).load(I16).widen(I64, signed=False).min(last) * width
        table = (levels + (numbers + count * 2 + token).load(I8).widen(I64, signed=False) * 16).load(I8, 16)
        source = codes + (token * width * bits >> 3)
        (source + 1024).prefetch()
        with loop(width, 32) as at:
            words = (source + (at * bits >> 3)).load(I32, 4)
            one, two, four = (words.pick(group % n for group in range(8)) for n in (1, 2, 4))
            fields = (bits < 2).choose(one, (bits < 4).choose(two, four)) >> shifts & mask
            level = ISA.lookup(table, fields.view(I8))
            code = level.call("llvm.sadd.sat.v32i8", level.raw.type, (centroid + at).load(I8, 32))
            (out + token * width + at).store(code ^ -128)


@inner
def _bytes(layout: RecordLayout, record: int, count: int, scratch: int) -> int:
    """The address of a record's codes as bytes: in place at 8 bits, and in `scratch` below."""
    _, numbers, codes = _sections(layout, record, count)
    if layout.bits == 8:
        return codes
    last = len(layout.centroids) - 1
    _unpack(numbers, codes, count, layout.bits, layout.width, layout.centroids, last, layout.levels, scratch)
    return scratch


@jit
def read(layout: RecordLayout, record: int, count: int) -> np.ndarray:
    """A record's tokens as (count, dim) floats."""
    dim, width = layout.dim, layout.width
    tokens = empty((count, dim), np.float32)
    if layout.bits == 32:
        blocks.scale(tokens, record, count * dim, 1.0)
        return tokens
    halves = carray(pointer(record), dim + count, np.uint16)
    scratch = empty(count * width if layout.bits < 8 else 0, np.uint8)
    wide = carray(pointer(_sections(layout, record, count)[2]), (count, width), np.int16)
    at = 0 if layout.bits == 16 else _bytes(layout, record, count, np.int64(scratch.ctypes.data))
    codes = carray(pointer(at), (count, width), np.uint8)
    center = empty(dim, np.float32)
    for i in range(dim):
        center[i] = _from_bfloat(halves[i])
    for token in range(count):
        scale, row = _from_bfloat(halves[dim + token]), tokens[token]
        if layout.bits == 16:
            blocks.prefetch(wide.ctypes.data + 2 * width * token + AHEAD, 2 * width)
            scale /= np.float32(256)
            for i in range(dim):
                row[i] = center[i] + scale * np.float32(wide[token, i])
        else:
            for i in range(dim):
                row[i] = center[i] + scale * np.float32(np.int32(codes[token, i]) - 128)
    keep(scratch)
    return tokens


@jit
def are_sound(layout: RecordLayout, records: np.ndarray, counts: np.ndarray, largest: int) -> bool:
    """Whether no bfloat16 of these records is past `largest`, and they name only known centroids."""
    peak = last = 0
    for item in range(len(records)):
        for half in carray(pointer(records[item]), layout.dim + counts[item], np.uint16):
            peak = max(peak, half & 0x7FFF)
        numbers = _sections(layout, records[item], counts[item])[1]
        for number in carray(pointer(numbers), counts[item] * (layout.bits < 8), np.uint16):
            last = max(last, number)
    return peak <= largest and last < len(layout.centroids)


@inner
def prepare(layout: RecordLayout, address: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A query as `score` takes it: packed, and the sum of its tokens."""
    query = carray(pointer(address), (count, layout.dim), np.float32)
    total = zeros(layout.dim, np.float32)
    for token in range(count):
        blocks.add(total, address + 4 * layout.dim * token, layout.dim)
    return pack_floats(query) if layout.bits > 8 else pack_bytes(query, layout.width), total


@inner
def score(
    layout: RecordLayout,
    query: tuple[np.ndarray, np.ndarray],
    records: np.ndarray,
    counts: np.ndarray,
    out: np.ndarray,
) -> None:
    """MaxSim with each record. A centre adds the same to all of a record's tokens, so it is scored once."""
    packed, total = query
    longest = 0
    for count in counts:
        longest = max(longest, count)
    scratch = empty(longest * layout.width // 4 if layout.bits < 8 else 0, np.float32)
    for item in range(len(out)):
        record, count, following = records[item], counts[item], records[min(item + 1, len(records) - 1)]
        # The tiles fetch on into the next record, but neither to the start nor past a header.
        blocks.prefetch(record + AHEAD * (item > 0), 2 * (layout.dim + count) + AHEAD * (item == 0))
        blocks.prefetch(records[min(item + 2, len(records) - 1)], 128)
        if layout.bits == 32:
            out[item] = maxsim_floats(packed, record, count, following)
        elif layout.bits == 16:
            tokens = read(layout, record, count)
            out[item] = maxsim_floats(packed, np.int64(tokens.ctypes.data), count, following)
            keep(tokens)
        else:
            center, shared = carray(pointer(record), layout.dim, np.uint16), np.float32(0)
            for i in range(layout.dim):
                shared += total[i] * _from_bfloat(center[i])
            codes = _bytes(layout, record, count, np.int64(scratch.ctypes.data))
            out[item] = shared + maxsim_bytes(packed, codes, record + 2 * layout.dim, count, following)
    keep(scratch)


@jit
def score_records(
    layout: RecordLayout, address: int, count: int, records: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """MaxSim of the query at `address` with each record."""
    out = empty(len(records), np.float32)
    score(layout, prepare(layout, address, count), records, counts, out)
    return out
