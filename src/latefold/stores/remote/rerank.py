"""Fetch and score rows down one query's shortlists, as far as the depth policy says."""

from collections.abc import Callable, Iterable, Sequence, Set
from typing import NamedTuple

import numpy as np

from ...core.batches import batched
from ...search import depth as policy
from .rows import DOCUMENT
from .shortlist import Aim, Shortlist

Scores = dict[str, float]  # by key
Fetched = tuple[list[str], np.ndarray, np.ndarray]  # keys, scores and sketches
FETCH_ROWS = 512
_SLACK = 3  # times the misses that a recall allows, for a query whose shortlist can grow no longer


class Stage(NamedTuple):
    policy: policy.Policy
    share: float  # of the misses that a recall allows


# A round trip costs as much as dozens of records. A graph index may cause some misses of its own.
AFTER_GRAPH = Stage(policy.Policy(start=2.75, growth=0.5), 0.7)
AFTER_SCAN = Stage(policy.Policy(start=2.75, growth=0.5), 1.0)
# These two each forecast more misses than they cause, so their shares may add up to more than the whole.
_PRUNING = Stage(policy.Policy(start=5.0, growth=1 / 3), 0.95)
AFTER_PRUNING = Stage(policy.Policy(start=0.75, growth=0.5), 1.0)


class TooShort(Exception):
    """The shortlists cannot give the recall."""


class Scored:
    """What one query has fetched. A row that is gone, or that the filter refuses, gets no score."""

    def __init__(self, fetch: Callable[[list[str]], Fetched]) -> None:
        """`fetch` scores those of some keys that count."""
        self._fetch = fetch
        self._seen: set[str] = set()
        self._sketches: dict[str, int] = {}
        self.scores: Scores = {}

    def add(self, keys: Iterable[str]) -> None:
        for run in batched([key for key in keys if key not in self._seen], FETCH_ROWS):
            found, scores, sketches = self._fetch(run)
            self.scores.update(zip(found, scores.tolist(), strict=True))
            self._sketches.update(zip(found, sketches.tolist(), strict=True))
            self._seen.update(run)

    def arrays(self, keys: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """These rows' scores and sketches."""
        scores, sketches = ([each[key] for key in keys] for each in (self.scores, self._sketches))
        return np.array(scores, np.float32), np.array(sketches, np.int64)


class Rerank:
    """It can be run again with a higher aim, and goes on from where it was."""

    def __init__(
        self, stage: Stage, lists: Sequence[Shortlist], scored: Scored, caution: float, rare: Set[str]
    ) -> None:
        """`caution` multiplies the expected misses. The `rare` rows are always scored."""
        self._policy, self._caution = stage.policy, caution / stage.share
        self._lists, self.scored, self._rare = lists, scored, rare
        self._sizes = np.array([each.rows for each in lists])
        self.depths = np.zeros_like(self._sizes)

    def run(self, aim: Aim) -> None:
        aim = aim._replace(k=min(aim.k, int(self._sizes.sum())))
        first = aim.candidates and max(aim.candidates, aim.k)
        self.depths = self.depths.clip(first or policy.first_depths(self._policy, self._sizes, aim.k))
        while True:
            can_go_on = self._score(aim)
            scores = self.scored.scores
            best = {key[:DOCUMENT]: key for key in sorted(scores, key=scores.__getitem__)}.values()
            if aim.candidates and len(best) >= aim.k and can_go_on:
                return
            threshold, budget = policy.goal(*self.scored.arrays(list(best)), aim.k, aim.recall)
            pairs = zip(self._lists, self.depths.tolist(), strict=True)
            misses = self._caution * np.array([self._misses(*pair, threshold) for pair in pairs])
            if not can_go_on:
                if aim.candidates or misses.sum() > _SLACK * budget:
                    raise TooShort
                return
            if not policy.next_depths(self._policy, self.depths, self._sizes, misses, budget):
                return

    def _score(self, aim: Aim) -> bool:
        """Score the lists to their depths, and return whether each was that long."""
        keys, are_long = list(self._rare), True
        for shortlist, depth in zip(self._lists, self.depths.tolist(), strict=True):
            are_long &= shortlist.lengthen(depth, aim)
            keys += shortlist.keys if shortlist.whole else shortlist.keys[:depth]
        self.scored.add(keys)
        return are_long

    def _misses(self, shortlist: Shortlist, depth: int, threshold: float) -> float:
        if shortlist.whole:
            return 0.0
        keys, rows = shortlist.keys[:depth], shortlist.rows
        if not keys:
            return float(rows)
        live = [at for at, key in enumerate(keys) if key in self.scored.scores and key not in self._rare]
        reach = min(policy.LOOKAHEAD * len(keys), rows)
        estimates = _extended(shortlist.estimates, reach)
        estimates = np.concatenate([estimates[live], estimates[len(keys) : reach]])
        scores, sketches = self.scored.arrays([keys[at] for at in live])
        return policy.expected_misses(
            self._policy, estimates, scores, policy.distinct(sketches), rows, threshold
        )


def _extended(estimates: np.ndarray, length: int) -> np.ndarray:
    """Extrapolate estimates to `length` ranks. They fall by about as much with each doubling of the rank."""
    fall = (estimates[len(estimates) // 4] - estimates[-1]) / 2
    doublings = np.log2(np.arange(len(estimates), length) / len(estimates))
    return np.concatenate([estimates, estimates[-1] - fall * doublings], dtype=np.float32)


class Pruned:
    """A shortlist in the order of its rows' coarse scores, so that few whole records need be fetched.

    It holds its own stratum's top k, since coarse scores lean differently in each.
    """

    def __init__(self, source: Shortlist, coarse: Scored, caution: float) -> None:
        self._source, self._rerank = source, Rerank(_PRUNING, [source], coarse, caution, frozenset())
        self._aim: Aim | None = None
        self.rows, self.whole = source.rows, False
        self.keys: list[str] = []
        self.estimates = np.empty(0, np.float32)

    def lengthen(self, depth: int, aim: Aim) -> bool:
        """It is kept twice as long as `depth`, so that the depth policy sees how its estimates fall."""
        if aim != self._aim:
            self._run(aim)
        while len(self.keys) < 2 * depth and not self._source.whole:
            if not self._source.lengthen(2 * int(self._rerank.depths[0]), aim):
                return len(self.keys) >= depth
            self._rerank.depths *= 2
            self._run(aim)
        # `rows` may be far too few, and the policy goes no deeper.
        self.whole = self._source.whole and 2 * depth >= min(len(self.keys), self.rows)
        return True

    def _run(self, aim: Aim) -> None:
        self._rerank.run(aim)
        self._aim, scores = aim, self._rerank.scored.scores
        self.keys = sorted(scores, key=scores.__getitem__, reverse=True)
        self.estimates = np.array([scores[key] for key in self.keys], np.float32)
