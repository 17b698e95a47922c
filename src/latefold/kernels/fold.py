"""Fold token sets into fixed-size encodings: partition, pool, fill, project."""

from typing import NamedTuple

import numpy as np
from numba import carray

from . import blocks
from .arrays import empty, zeros
from .jit import inner, jit, keep, pointer
from .tiles import PANEL, products, rough_products

NO_FILL, FIRST_TOKEN, LOWEST_BUCKET, BEST_TOKEN = range(4)
_CHUNK = 48  # tokens whose products with the planes are held at once


class Plan(NamedTuple):
    """An encoder as the kernels read it. An empty array switches its step off."""

    planes: np.ndarray  # packed; repetition r's planes are columns r * directions and on
    projection: np.ndarray  # packed, likewise by `block`
    shifts: np.ndarray  # (3, dim): the documents' centre; the queries'; f, which makes a query t - (t . f) f
    slots: np.ndarray  # (buckets,): where each bucket goes in its repetition's output
    sketch: np.ndarray  # the final projection: for each coordinate, 2 * target + (1 if negated)
    repetitions: int
    directions: int
    block: int
    size: int
    polytope: bool  # a bucket is the best direction and its sign, not every plane's sign
    unit: bool  # a document's bucket has length one, not the mean's
    fill: int
    normalize: bool
    # If set, this plan is for searching: see `_shares`. Its matrices are then packed as bytes.
    scanned_repetitions: int = 0


@inner
def _shifted(plan: Plan, address: int, count: int, query: bool) -> np.ndarray:
    dim = plan.shifts.shape[1]
    source = carray(pointer(address), (count, dim), np.float32)
    tokens = empty((count, dim), np.float32)
    center, flatten = plan.shifts[1 if query else 0], plan.shifts[2]
    for token in range(count):
        along = np.float32(0)
        if query:
            for i in range(dim):
                along += source[token, i] * flatten[i]
        for i in range(dim):
            tokens[token, i] = source[token, i] - center[i] - along * flatten[i]
    return tokens


@inner
def _multiply(plan: Plan, tokens: np.ndarray, packed: np.ndarray, out: np.ndarray) -> None:
    if plan.scanned_repetitions:
        rough_products(np.int64(tokens.ctypes.data), len(tokens), tokens.shape[1], packed, out)
    else:
        products(np.int64(tokens.ctypes.data), len(tokens), packed, out)


@inner
def _partition(plan: Plan, tokens: np.ndarray, track: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each token's bucket in each repetition and, if tracked, each direction's highest and lowest token."""
    columns, directions = len(plan.planes) * PANEL, plan.directions
    buckets = empty((len(tokens), plan.repetitions), np.int32)
    scores = empty((_CHUNK + 1) * columns + 16, np.float32)[: _CHUNK * columns].reshape(_CHUNK, columns)
    extremes = zeros((2, columns if track else 0), np.float32)
    holders = zeros((2, columns if track else 0), np.int32)
    for first in range(0, len(tokens), _CHUNK):
        count = min(_CHUNK, len(tokens) - first)
        _multiply(plan, tokens[first : first + count], plan.planes, scores)
        for row in range(count):
            token = first + row
            for repetition in range(plan.repetitions):
                start = repetition * directions
                if plan.polytope:
                    bucket = blocks.strongest(scores.ctypes.data + 4 * (row * columns + start), directions)
                else:
                    bucket = 0
                    for bit in range(directions):
                        bucket |= (scores[row, start + bit] > 0) << bit
                buckets[token, repetition] = bucket
            for side in range(2 if track else 0):
                sign = np.float32(1 - 2 * side)
                for column in range(columns):
                    score, held = sign * scores[row, column], extremes[side, column]
                    better = (score > held) | (token == 0)
                    extremes[side, column] = score if better else held
                    holders[side, column] = np.int32(token) if better else holders[side, column]
    return buckets, holders


@inner
def _nearest(bucket: int, occupied: np.ndarray, firsts: np.ndarray, fill: int) -> int:
    """The first token of the occupied bucket that is nearest in Hamming distance."""
    best, token = 1 << 62, 0
    for other in occupied:
        distance = blocks.ones(bucket ^ other)
        key = distance << 32 | (firsts[other] if fill == FIRST_TOKEN else other)
        if key < best:
            best, token = key, firsts[other]
    return token


@inner
def _shares(plan: Plan, buckets: np.ndarray, counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """How many repetitions each query token takes part in. Its row of `values` is weighted to match.

    Each bucket that a query touches costs the same to scan, but the noise that it adds grows with the
    number of tokens in it. So a token on its own gets `scanned_repetitions`, and one in a crowd gets more.
    """
    company = zeros(len(buckets), np.float32)
    for repetition in range(plan.repetitions):
        for token in range(len(buckets)):
            counts[buckets[token, repetition]] += 1
        for token in range(len(buckets)):
            company[token] += counts[buckets[token, repetition]]
        for token in range(len(buckets)):
            counts[buckets[token, repetition]] = 0
    alone = plan.scanned_repetitions * max(1.0, 32 / max(1, len(buckets)))  # a short query can afford more
    for token in range(len(buckets)):
        company[token] = min(plan.repetitions, np.rint(alone * (company[token] / plan.repetitions) ** 0.7))
        row = values.ctypes.data + token * values.strides[0]
        blocks.scale(row, row, values.shape[1], plan.repetitions / company[token])
    return company


@inner
def _pool(plan: Plan, tokens: np.ndarray, query: bool, wide: np.ndarray) -> None:
    """Write every repetition's buckets into `wide`."""
    block, slots, fill = plan.block, plan.slots, NO_FILL if query else plan.fill
    buckets, holders = _partition(plan, tokens, fill == BEST_TOKEN)
    values, shift = tokens, 0
    if len(plan.projection):
        columns = len(plan.projection) * PANEL
        values, shift = empty((len(tokens), columns), np.float32), 4 * block
        _multiply(plan, tokens, plan.projection, values)
    for i in range(len(wide)):
        wide[i] = 0
    counts, firsts = zeros(len(slots), np.int32), empty(len(slots), np.int32)
    occupied = empty(len(slots), np.int32)
    shares = _shares(plan, buckets[: len(tokens) if plan.scanned_repetitions else 0], counts, values)
    for repetition in range(plan.repetitions):
        out = np.int64(wide.ctypes.data) + repetition * len(slots) * block * 4
        source, pitch = np.int64(values.ctypes.data) + repetition * shift, values.strides[0]
        used = 0
        for token in range(len(tokens)):
            if plan.scanned_repetitions and repetition >= shares[token]:
                continue
            bucket = buckets[token, repetition]
            blocks.add(out + slots[bucket] * block * 4, source + token * pitch, block)
            if counts[bucket] == 0:
                firsts[bucket], occupied[used] = token, bucket
                used += 1
            counts[bucket] += 1
        for bucket in range(0 if query else len(slots)):
            target = origin = out + slots[bucket] * block * 4
            weight = np.float32(1)
            if counts[bucket]:
                if not plan.unit:
                    weight /= np.float32(counts[bucket])
            elif fill == NO_FILL:
                continue
            elif fill == BEST_TOKEN:
                origin = source + holders[bucket & 1, repetition * plan.directions + (bucket >> 1)] * pitch
                weight = np.float32(0.5)
            else:
                origin = source + _nearest(bucket, occupied[:used], firsts, fill) * pitch
            if plan.unit:
                weight /= np.sqrt(blocks.square(origin, block)) + np.float32(1e-30)
            blocks.scale(target, origin, block, weight)
        for i in range(used):
            counts[occupied[i]] = 0
    keep(values)


@jit
def fold(plan: Plan, addresses: np.ndarray, lengths: np.ndarray, query: bool, encodings: np.ndarray) -> None:
    sketch = plan.sketch
    wide = empty(len(sketch), np.float32)
    for item in range(len(addresses)):
        out = encodings[item]
        _pool(
            plan, _shifted(plan, addresses[item], lengths[item], query), query, wide if len(sketch) else out
        )
        if len(sketch):
            for i in range(len(out)):
                out[i] = 0
            for i in range(len(sketch)):
                out[sketch[i] >> 1] += wide[i] * np.float32(1 - 2 * (sketch[i] & 1))
        if plan.normalize:
            square = 1e-60
            for value in out:
                square += np.float64(value) * value
            blocks.scale(out, out, len(out), 1 / np.sqrt(square))
