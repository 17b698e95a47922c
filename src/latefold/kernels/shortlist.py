"""A search's first stage: an estimate of every passage's score, from which the shortlists are drawn.

A source of estimates is a named tuple with a compiled `estimate` method, as `EncodingScan` is. The rerank
is compiled for each kind of source and knows nothing else about it, so no Python runs between the two.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import carray
from numba.core import types
from numba.extending import overload_method

from . import scan
from .depth import crowding
from .fold import Plan, fold
from .jit import inner, pointer
from .ranking import EXCLUDED
from .table import CODES, COUNT, FACTORS, MASK, PART, POSITION
from .tiles import aligned


def estimator(source: type) -> Callable[[Callable[..., Any]], None]:
    """Make a function the `estimate(table, address, length, out)` method of a named tuple, in kernels.

    It gets a query's address and token count. It fills `out` by position, with EXCLUDED where the table's
    masks say so, and may write `scan.OVERRUN` places past the last. It returns, for each partition, the
    factor by which to multiply the misses that the depth policy expects there.
    """

    def register(function: Callable[..., Any]) -> None:
        compiled = inner(function)

        @overload_method(types.BaseNamedTuple, "estimate")
        def choose(self, table, address, length, out):  # type: ignore[no-untyped-def]
            if self.instance_class is source:
                return lambda self, table, address, length, out: compiled(self, table, address, length, out)

    return register


class EncodingScan(NamedTuple):
    """MUVERA's estimates: the query's encoding times each passage's."""

    plan: Plan
    shifts: np.ndarray  # each partition's own `plan.shifts`
    kind: int  # of the codes
    books: np.ndarray  # each partition's centres for PQ


@estimator(EncodingScan)
def _estimate(
    source: EncodingScan, table: np.ndarray, address: int, length: int, out: np.ndarray
) -> np.ndarray:
    size, cautions = source.plan.size, np.empty(len(source.shifts))
    encoding = aligned(-(-size // 8) * 8)
    addresses, lengths = np.empty(1, np.int64), np.empty(1, np.int64)
    addresses[0], lengths[0], first = address, length, 0
    while first < len(table):
        part, stop = table[first, PART], first + 1
        while stop < len(table) and table[stop, PART] == part:
            stop += 1
        plan = Plan(*(source.plan[:2] + (source.shifts[part],) + source.plan[3:]))  # noqa: RUF005
        fold(plan, addresses, lengths, np.bool_(True), encoding[:size].reshape(1, size))
        for i in range(size, len(encoding)):
            encoding[i] = 0
        _scan(encoding, source.kind, source.books[part], table[first:stop], out)
        cautions[part], first = crowding(plan, encoding, length), stop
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
