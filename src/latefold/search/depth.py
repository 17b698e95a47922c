"""The depth policy: how far down the shortlists to rerank for the recall that was asked.

The CPU, a torch device and the databases all follow it. Passages are grouped into strata, within which
their estimates err alike, and each stratum has a shortlist of its own. A search

1. scores each shortlist to `first_depths`;
2. asks `goal` for the score that puts a passage in the top k, and for how many such it may miss;
3. asks `expected_misses`, or for token lists `tail_misses`, how many each one still holds further down;
4. and scores on to `next_depths`, until the misses add up to no more than it may.
"""

from typing import NamedTuple

import numpy as np

from ..kernels import blocks
from ..kernels.arrays import empty
from ..kernels.fold import Plan
from ..kernels.jit import inner, jit
from ..kernels.ranking import best

LOOKAHEAD = 4  # the policy reads estimates to this many times the depth reached, and extrapolates from there
FEWEST = 8  # distinct documents: a top of fewer is too little to judge estimates by
_MOST_JUDGED = 512  # documents among which to look for those
_SAMPLE = 12  # distinct passages that a regression needs before it is believed
_ALIKE = 10  # of 64 bits: the most by which the sketches of two near-copies differ
_COMPARED = 64  # a passage is compared with this many of the latest distinct ones
_TAIL = 20  # scores to which a tail is fitted


class Policy(NamedTuple):
    """`python -m benchmarks.calibrate` fits the last four. The first two suit the cost of a round."""

    start: float = 1.0  # times the usual first depth
    growth: float = 1 / 6  # the least share by which a depth grows
    linear: float = 1.7  # an error of z deviations has log odds of z * (linear + square * z) against it
    square: float = 0.17
    doubt: float = 10.0  # the error's variance, from n distinct passages, is widened by n / (n - doubt)
    late: float = 0.2  # misses for each of the top k that lies in the second half of what was scored


@jit
def first_depths(policy: Policy, sizes: np.ndarray, k: int) -> np.ndarray:
    """For strata of these sizes."""
    depths, total, k = empty(len(sizes), np.int64), 0, max(k, FEWEST)
    for size in sizes:
        total += size
    for stratum, size in enumerate(sizes):
        share = int(policy.start * (k + k // 2 + 14) * size / total + 0.5)
        depths[stratum] = min(size, max(_SAMPLE + 2, share))
    return depths


@jit
def next_depths(
    policy: Policy, depths: np.ndarray, sizes: np.ndarray, misses: np.ndarray, budget: float
) -> bool:
    """Raise, in place, the depths at which another passage would gain most. False if none need to be."""
    total = steepest = 0.0
    for stratum in range(len(depths)):
        total += misses[stratum]
        steepest = max(steepest, misses[stratum] / depths[stratum])
    if total <= budget:
        return False
    factor = min(2.0, max(1 + policy.growth, (total / budget) ** policy.growth))
    for stratum, depth in enumerate(depths):
        if not misses[stratum] / depth < steepest / 4:
            depths[stratum] = min(sizes[stratum], max(depth + 6, int(depth * factor)))
    return True


@jit
def crowding(plan: Plan, encoding: np.ndarray, tokens: int) -> float:
    """The factor by which to multiply a query's misses. Only its encoding's first repetition is read.

    Tokens that crowd into a few buckets all err alike, which gives longer tails than the policy expects.
    """
    touched, usual = 0, min(tokens, 10)
    for bucket in range(0 if len(plan.sketch) else len(plan.slots)):
        touched += encoding[bucket * plan.block] != 0
    return min(2.5, usual / touched) if 0 < touched < usual else 1.0


@jit
def distinct(sketches: np.ndarray) -> np.ndarray:
    """Whether each passage is the first of its near-copies."""
    firsts = empty(len(sketches), np.bool_)
    mark_distinct(sketches, firsts, np.int64(0).item())  # Numba would compile it again for a literal
    return firsts


@inner
def mark_distinct(sketches: np.ndarray, firsts: np.ndarray, start: int) -> None:
    """`distinct`, for a list whose first `start` passages are marked in `firsts` already."""
    earlier, count = empty(len(sketches), np.int64), 0
    for i, sketch in enumerate(sketches):
        if i >= start:
            alike = False
            for other in earlier[max(0, count - _COMPARED) : count]:
                alike |= blocks.ones(sketch ^ other) <= _ALIKE
            firsts[i] = not alike
        earlier[count] = sketch
        count += firsts[i]


@jit
def goal(scores: np.ndarray, sketches: np.ndarray, k: int, recall: float) -> tuple[float, float]:
    """From each document's best passage so far: the score to beat, and how many that do may be missed.

    The score is the k-th best, or a lower one if the top k hold fewer than FEWEST distinct documents. It is
    minus infinity until there are enough documents.
    """
    reach, most = max(k, FEWEST), max(k, _MOST_JUDGED)
    while reach <= 2 * most:
        top = best(scores, reach)
        ranked, count = empty(len(top), np.int64), 0
        for rank, document in enumerate(top):
            ranked[rank] = sketches[document]
        for rank, first in enumerate(distinct(ranked)):
            count += first
            if rank + 1 == most or (rank + 1 >= k and count >= FEWEST):
                return np.float64(scores[top[rank]]), (1 - recall) * (rank + 1)
        if len(top) < reach:
            break
        reach *= 2
    return -np.inf, 0.0


@jit
def expected_misses(
    policy: Policy, estimates: np.ndarray, scores: np.ndarray, firsts: np.ndarray, size: int, threshold: float
) -> float:
    """How many of a stratum's `size` passages are not yet scored, and would beat `threshold`.

    `estimates` descend, and begin with those of the passages that have `scores`, of which `firsts` marks
    the `distinct` ones.

    It is the sum of two forecasts. One regresses scores on estimates. The other counts how many of the best
    turned up late, and so keeps the search going wherever the regression flatters poor estimates.
    """
    depth, count, late = len(scores), 0, 0
    if depth >= size:
        return 0.0
    for i in range(depth):
        count += firsts[i]
        late += 2 * i >= depth and scores[i] >= threshold
    if count < _SAMPLE or threshold == -np.inf:
        return float(size)
    # Copies of one passage make the error look small, and leaving them out hides how their estimates vary.
    # So where there are copies, the regression is done both ways and the worse result stands.
    widening, misses = count / (count - policy.doubt), 0.0
    for way in range(1 + (count < depth)):
        expected = _regress(policy, estimates, scores, firsts[: depth * way], widening, size, threshold)
        misses = misses if expected < misses else expected
    misses += policy.late * late
    return misses if misses < size else float(size)  # also for NaN, from scores that are damaged


@inner
def tail_misses(scores: np.ndarray, firsts: np.ndarray, size: int, threshold: float) -> float:
    """`expected_misses` for token lists, up to a constant factor.

    Their estimates err most where they are lowest, so a regression on the top says little of the rest. This
    fits an exponential tail to the best scores in the latter half, and counts how many of those are expected
    to beat the threshold. If estimates are worthless, that stays near k / 2, and the search goes on.
    """
    depth, start = len(scores), max(0, min(len(scores) // 2, len(scores) - _TAIL))
    if depth >= size:
        return 0.0
    later, count, late = empty(depth - start, np.float32), 0, 0
    for i in range(start, depth):
        later[count] = scores[i]
        count, late = count + firsts[i], late + (firsts[i] and scores[i] >= threshold)
    if count < _SAMPLE or threshold == -np.inf:
        return float(size)
    top = best(later[:count], max(_TAIL, late + _TAIL // 2) + 1)
    base, excess, tail = np.float64(later[top[-1]]), 1e-200, len(top) - 1
    for at in top:
        excess += later[at] - base
    misses = max(tail * np.exp(min((base - threshold) * tail / excess, 0.0)), late / 2)
    misses *= min(depth - start, size - depth) / count  # copies count too
    return misses if misses < size else float(size)


@inner
def _regress(
    policy: Policy,
    estimates: np.ndarray,
    scores: np.ndarray,
    chosen: np.ndarray,
    widening: float,
    size: int,
    threshold: float,
) -> float:
    """Fit a line to the `chosen` passages, or to all if that is empty, and add up the others' chances."""
    depth = len(scores)
    count = x = y = xx = xy = yy = 0.0
    for i in range(depth):
        weight = np.float64(len(chosen) == 0 or chosen[i])
        dx, dy = np.float64(estimates[i]) - estimates[0], np.float64(scores[i]) - scores[0]
        count, x, y = count + weight, x + weight * dx, y + weight * dy
        xx, xy, yy = xx + weight * dx * dx, xy + weight * dx * dy, yy + weight * dy * dy
    x, y = x / count, y / count
    xx, xy, yy = xx / count - x * x, xy / count - x * y, yy / count - y * y
    slope = max(xy / max(xx, 1e-200), 0.0)
    error = np.sqrt(max(yy - slope * xy, 1e-200) * widening)
    intercept = scores[0] + y - slope * (estimates[0] + x)

    near, far, step = 1e-30, 0.0, max(1, depth // 16)
    for i in range(depth, min(len(estimates), LOOKAHEAD * depth), step):
        gap = (threshold - intercept - slope * estimates[i]) / error
        chance = step / (1 + np.exp(gap * (policy.linear + policy.square * abs(gap))))
        near, far = (near + chance, far) if i < 2 * depth else (near, far + chance)
    misses, decay, reach = near + far, min(far / near, 2.0), LOOKAHEAD * depth
    while reach < size:  # each further doubling of the depth holds `decay` times the last one's misses
        far *= decay
        misses += far * min(1.0, size / reach - 1)
        reach *= 2
    return misses
