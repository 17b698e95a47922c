"""MUVERA's source of estimates: fold the query, and scan every passage's encoding with it."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numba import carray

from ..codecs.encoding_codec import KINDS
from ..kernels import scan
from ..kernels.arrays import empty
from ..kernels.fold import Plan, fold
from ..kernels.jit import inner, pointer
from ..kernels.ranking import EXCLUDED
from ..training.trained_state import TrainedState
from .depth import crowding
from .segment_table import CODES, COUNT, FACTORS, LISTED, MASK, PARTITION, POSITION
from .shortlist import estimator


class EncodingScan(NamedTuple):
    """MUVERA's estimates: the query's encoding times each passage's."""

    plan: Plan
    shifts: np.ndarray  # each partition's own `plan.shifts`
    kind: int  # of the codes
    books: np.ndarray  # each partition's centres for PQ


_SCANS: WeakKeyDictionary[TrainedState, EncodingScan] = WeakKeyDictionary()


def encoding_scan(trained: TrainedState, scanned_repetitions: int) -> EncodingScan:
    """Only latefold's own encoder may skip repetitions, so one that was given ignores their number."""
    if trained not in _SCANS:
        partitions = trained.partitions
        _SCANS[trained] = EncodingScan(
            partitions[0].encoder.config.plan(searching=trained.user_encoder is None),
            np.stack([each.encoder.plan.shifts for each in partitions]),
            KINDS[partitions[0].codec.kind],
            np.stack([each.codec.book for each in partitions]),
        )
    whole = _SCANS[trained]
    return (
        whole
        if trained.user_encoder
        else whole._replace(plan=whole.plan._replace(scanned_repetitions=scanned_repetitions))
    )


@estimator(EncodingScan)
def _estimate(
    source: EncodingScan, table: np.ndarray, address: int, length: int, out: np.ndarray
) -> np.ndarray:
    size, cautions = source.plan.size, empty(len(source.shifts), np.float64)
    encoding = empty(-(-size // 8) * 8, np.float32)
    addresses, lengths = empty(1, np.int64), empty(1, np.int64)
    addresses[0], lengths[0], first = address, length, 0
    while first < len(table) and table[first, PARTITION] != LISTED:
        partition, stop = table[first, PARTITION], first + 1
        while stop < len(table) and table[stop, PARTITION] == partition:
            stop += 1
        plan = Plan(*(source.plan[:2] + (source.shifts[partition],) + source.plan[3:]))  # noqa: RUF005
        fold(plan, addresses, lengths, np.bool_(True), encoding[:size].reshape(1, size))
        for i in range(size, len(encoding)):
            encoding[i] = 0
        _scan(encoding, source.kind, source.books[partition], table[first:stop], out)
        cautions[partition], first = crowding(plan, encoding, length), stop
    return cautions


@inner
def _scan(
    encoding: np.ndarray, kind: int, book: np.ndarray, table: np.ndarray, estimates: np.ndarray
) -> None:
    used = scan.touched(encoding)
    signs = scan.sign_tables(encoding, used[: len(used) if kind == scan.RABITQ else 0])
    products = scan.product_tables(encoding, used[: len(used) if kind == scan.PQ else 0], book)
    for entry in table:
        first, count = entry[POSITION], entry[COUNT]
        out = estimates[first : first + count + scan.OVERRUN]
        for row in range(len(out)):
            out[row] = 0
        out = out[:count]
        if kind == scan.RABITQ:
            scan.scan_signs(signs, entry[CODES], count, np.int64(out.ctypes.data))
        elif kind == scan.PQ:
            scan.scan_products(products, used, entry[CODES], out)
        else:
            scan.scan_floats(encoding, used, entry[CODES], out)
        factors = carray(pointer(entry[FACTORS]), count, np.float32)
        for row in range(count):
            value = out[row] * factors[row]
            out[row] = value if abs(value) < 1e38 else 0  # no overflow may pass for an excluded row
        allowed = carray(pointer(entry[MASK]), count if entry[MASK] else 0, np.uint8)
        for row in range(len(allowed)):
            out[row] = out[row] if allowed[row] else EXCLUDED
