"""The stopping rule: how far down a shortlist to rerank for the recall that was asked.

It stops once the expected number of the top k that lie further down is within (1 - recall) * k. That
number is the sum of two forecasts. One regresses exact scores on estimates, and adds up each unseen
passage's chance of beating the k-th best. The other counts how many of the top k turned up late, and so
keeps the search going wherever the regression flatters a poor encoding. The constants were calibrated on
the collections of benchmarks/engine.py and scale.py, with encodings from good to useless.
"""

import numpy as np

from .fold import Plan
from .jit import jit

LOOKAHEAD = 4  # the rule reads estimates to this many times the depth reached, and extrapolates from there
FEWEST = 8  # a smaller k is too little to judge an encoding by, so the rule is given at least this
_LINEAR, _SQUARE = 1.1, 0.3  # the log odds against an error of so many deviations: a widened normal tail
_LATE = 0.3  # misses for each of the top k that lies in the second half of what was reranked


@jit
def aim(plan: Plan, encoding: np.ndarray, tokens: int, recall: float) -> float:
    """The recall to give the rule for one query, of whose encoding only the first repetition is read.

    Tokens that crowd into a few buckets all err alike, which gives longer tails than the rule expects.
    """
    touched, usual = 0, min(tokens, 10)
    for bucket in range(0 if len(plan.sketch) else len(plan.slots)):
        touched += encoding[bucket * plan.block] != 0
    return 1 - (1 - recall) * max(0.4, touched / usual) if 0 < touched < usual else recall


@jit
def next_depth(
    estimates: np.ndarray, scores: np.ndarray, total: int, threshold: float, k: int, recall: float
) -> int:
    """The depth to rerank to next, which is len(scores) when that is enough."""
    depth = len(scores)
    if depth == 0:
        return k + k // 2 + 14
    enough = expected_misses(estimates, scores, total, threshold) <= (1 - recall) * k
    return depth if enough else depth + max(6, depth // 6)


@jit
def expected_misses(estimates: np.ndarray, scores: np.ndarray, total: int, threshold: float) -> float:
    """`estimates` descend, and begin with those of `scores`. `threshold` is the k-th best score so far, and
    `total` is how many passages there are to choose from.
    """
    depth = len(scores)
    mean_estimate = mean_score = late = 0.0
    for i in range(depth):
        mean_estimate += estimates[i] / depth
        mean_score += scores[i] / depth
        late += 2 * i >= depth and scores[i] >= threshold
    xx = xy = yy = 1e-200
    for i in range(depth):
        x, y = estimates[i] - mean_estimate, scores[i] - mean_score
        xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
    slope = max(xy / xx, 0.0)
    error = np.sqrt(max(yy - slope * xy, 1e-200) / max(depth - 2, 1))

    near, far, step = 1e-30, 0.0, max(1, depth // 16)
    for i in range(depth, min(len(estimates), LOOKAHEAD * depth), step):
        gap = (threshold - mean_score - slope * (estimates[i] - mean_estimate)) / error
        chance = step / (1 + np.exp(gap * (_LINEAR + _SQUARE * abs(gap))))
        near, far = (near + chance, far) if i < 2 * depth else (near, far + chance)
    misses, decay, reach = near + far + _LATE * late, min(far / near, 2.0), LOOKAHEAD * depth
    while reach < total:  # each further doubling of the depth holds `decay` times the last one's misses
        far *= decay
        misses += far * min(1.0, total / reach - 1)
        reach *= 2
    return misses
