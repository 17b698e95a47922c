"""A whole search of one part of an index, with no Python between its stages."""

from typing import NamedTuple

import numpy as np
from numba import carray

from . import records, scan
from .depth import FEWEST, LOOKAHEAD, aim, next_depth
from .fold import Plan, fold
from .jit import inner, jit, pointer
from .ranking import EXCLUDED, best, extend
from .tiles import aligned

# The columns of a segment table. All but the first two are addresses; a MASK of 0 allows every row.
FIRST, COUNT, CODES, FACTORS, RECORDS, LENGTHS, PASSAGES, MASK = range(8)


class Request(NamedTuple):
    k: int
    allowed: int  # how many rows the masks allow
    recall: float
    candidates: int  # a fixed depth, or 0 to find one from `recall`
    exhaustive: bool  # score every allowed row, with no scan


@inner
def _estimate(encoding: np.ndarray, kind: int, book: np.ndarray, table: np.ndarray, total: int) -> np.ndarray:
    used = scan.touched(encoding)
    signs = scan.sign_tables(encoding, used[: len(used) if kind == scan.RABITQ else 0])
    products = scan.product_tables(encoding, used[: len(used) if kind == scan.PQ else 0], book)
    estimates = aligned(total + scan.OVERRUN)
    for segment in table:
        first, count = segment[FIRST], segment[COUNT]
        out = estimates[first : first + count + scan.OVERRUN]
        for row in range(len(out)):
            out[row] = 0
        out = out[:count]
        if kind == scan.RABITQ:
            scan.scan_signs(signs, segment[CODES], count, np.int64(out.ctypes.data))
        elif kind == scan.PQ:
            scan.scan_products(products, used, segment[CODES], out)
        else:
            scan.scan_floats(encoding, used, segment[CODES], out)
        factors = carray(pointer(segment[FACTORS]), count, np.float32)
        for row in range(count):
            value = out[row] * factors[row]
            out[row] = value if abs(value) < 1e38 else 0  # no overflow may pass for an excluded row
        allowed = carray(pointer(segment[MASK]), count if segment[MASK] else 0, np.uint8)
        for row in range(len(allowed)):
            out[row] = out[row] if allowed[row] else EXCLUDED
    return estimates[:total]


@inner
def _allowed(table: np.ndarray, rows: np.ndarray) -> int:
    listed = 0
    for segment in table:
        mask = carray(pointer(segment[MASK]), segment[COUNT], np.uint8)
        for row in range(segment[COUNT]):
            rows[listed] = segment[FIRST] + row
            listed += segment[MASK] == 0 or mask[row] != 0
    return listed


@inner
def _locate(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each row's record, token count, and document, which is the row of its first passage."""
    found = np.empty((3, len(rows)), np.int64)
    for i in range(len(rows)):
        low, high = 0, len(table)
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if table[middle, FIRST] <= rows[i] else (low, middle)
        row, count = rows[i] - table[low, FIRST], table[low, COUNT]
        found[0, i] = carray(pointer(table[low, RECORDS]), count, np.int64)[row]
        found[1, i] = carray(pointer(table[low, LENGTHS]), count, np.int32)[row]
        found[2, i] = rows[i] - carray(pointer(table[low, PASSAGES]), count, np.int32)[row]
    return found


@jit
def search(
    plan: Plan,
    kind: int,
    book: np.ndarray,
    layout: records.Layout,
    table: np.ndarray,
    request: Request,
    addresses: np.ndarray,
    lengths: np.ndarray,
    floors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each query's best rows and scores, one for a document and -1 past the last, and how many it scored.

    A query's floor is a score that k documents elsewhere are known to reach.
    """
    k, total = request.k, table[-1, FIRST] + table[-1, COUNT]
    judged = k if request.candidates else max(k, FEWEST)
    out_rows, out_scores = np.full((len(addresses), k), -1), np.zeros((len(addresses), k), np.float32)
    depths = np.zeros(len(addresses), np.int64)
    encoding = aligned(plan.size + 8)
    folded = encoding[: plan.size].reshape(1, plan.size)
    none = np.int64(0).item()  # Numba would compile a callee a second time for a literal
    rows, ordered, scores = (
        np.empty(total + 1, np.int32),
        np.empty(total, np.float32),
        np.empty(total, np.float32),
    )
    # The documents met so far, as a sparse set: `slots` is never cleared, and `documents` vouches for it.
    slots, documents = np.empty(total, np.uint32), np.empty(total, np.int32)
    best_rows, best_scores = np.empty(total, np.int32), np.empty(total, np.float32)

    for item in range(len(addresses)):
        query = records.prepare(layout, addresses[item], lengths[item])
        estimates, listed, ceiling, recall = scores[:0], none, -EXCLUDED, request.recall
        if not request.exhaustive:
            fold(plan, addresses[item : item + 1], lengths[item : item + 1], np.bool_(True), folded)
            for i in range(plan.size, len(encoding)):
                encoding[i] = 0
            estimates = _estimate(encoding[: -(-plan.size // 8) * 8], kind, book, table, total)
            recall = aim(plan, encoding, lengths[item], recall)
            target = request.candidates or next_depth(ordered[:0], scores[:0], none, 0.0, judged, recall)
        else:
            listed, ceiling = _allowed(table, rows), EXCLUDED
            target = listed
        depth = met = none
        while True:
            wanted = target if request.candidates else LOOKAHEAD * target
            while listed < wanted and ceiling > EXCLUDED:
                before = listed
                listed, ceiling = extend(estimates, rows, listed, ceiling, wanted + wanted // 2 + 64)
                for i in range(before, listed):
                    ordered[i] = estimates[rows[i]]
            target = min(target, listed)
            found = _locate(table, rows[depth:target])
            records.score(layout, query, found[0], found[1], scores[depth:target])
            for i in range(depth, target):
                document = found[2, i - depth]
                if slots[document] >= met or documents[slots[document]] != document:
                    slots[document], documents[met] = met, document
                    met += 1
                elif scores[i] <= best_scores[slots[document]]:
                    continue
                best_rows[slots[document]], best_scores[slots[document]] = rows[i], scores[i]
            depth, top = target, best(best_scores[:met], judged)
            if depth == listed and ceiling <= EXCLUDED:
                break
            if met < judged:
                target = 2 * depth
            elif not request.candidates:
                threshold = np.float64(max(best_scores[top[-1]], floors[item]))
                target = next_depth(
                    ordered[:listed], scores[:depth], request.allowed, threshold, judged, recall
                )
            if target == depth:
                break
        depths[item] = depth
        for rank in range(min(k, len(top))):
            out_rows[item, rank], out_scores[item, rank] = best_rows[top[rank]], best_scores[top[rank]]
    return out_rows, out_scores, depths
