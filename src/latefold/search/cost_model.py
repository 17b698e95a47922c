"""What a search costs, and how to divide that between shortlist and rerank.

A scan's choices affect only time. The first probes of token lists affect recall too.
"""

from dataclasses import dataclass

import numpy as np

from ..training.trained_state import Shape
from .depth import FEWEST

GROWTH = 0.3  # the depth that a recall needs grows as this power of the number of tokens
_SCAN_SPEED = {"rabitq": 2400, "pq": 350, "float": 90}  # numbers scanned in the time that a token is scored
_PASSAGE = 24  # tokens' worth of time to find a passage and wait for its first bytes
_PROBE = 3300  # tokens' worth of time, at width 128, for each query token to read one more list
_THINNING = 0.55  # probes grow as this power of how much a filter thins the lists
_USUAL_REPETITIONS = 6  # that a scan of some tens of thousands of passages reads
_PROBES = 24.0  # that a million tokens need, for a recall of 0.95


@dataclass(frozen=True)
class CostModel:
    """Costs for a query of 32 tokens, in document tokens scored."""

    shape: Shape
    encoding: str
    dim: int
    rows: int  # that the scan reads, whether the filter allows them or not
    allowed: int
    tokens: int  # of the allowed rows

    def work(self, candidates: float, scanned_repetitions: int | None = None) -> float:
        """The cost of a search that reranks so many candidates.

        A query token that shares its bucket with no other takes part in `scanned_repetitions` of the
        encoding's repetitions, or in all of them by default.
        """
        repetitions, buckets, block = self.shape
        touched = min(32 * (scanned_repetitions or repetitions), min(20, buckets) * repetitions)
        scanning = self.rows * touched * block / _SCAN_SPEED[self.encoding] * 128 / max(self.dim, 32)
        folding = 1.5 * repetitions * (buckets // 2 + block)
        return folding + scanning + candidates * (self.tokens / self.allowed + _PASSAGE)

    def choose(self, k: int, recall: float, *, may_skip: bool) -> tuple[int, float]:
        """The cheapest number of repetitions to scan, and the cost of a search with it.

        The expected depth was measured with latefold's own encoder, so only that one may skip repetitions.
        """
        repetitions, _, block = self.shape
        if recall == 1 or not self.rows:
            return repetitions, np.inf if recall == 1 else 0
        depth = (3 * max(k, FEWEST) + 30) * (self.tokens / 540_000) ** GROWTH * (0.05 / (1 - recall)) ** 0.55
        depth = max(depth, 2 * k + 14)

        def cost(scanned: int) -> float:
            return self.work(depth * (1 + (64 / (scanned * block)) ** 2.2), scanned)

        cheapest = min(range(repetitions, 0 if may_skip else repetitions - 1, -1), key=cost)
        return cheapest, cost(cheapest)


@dataclass(frozen=True)
class ListCosts:
    """The same for token lists. A search raises its probes if it has to rerank far."""

    dim: int
    rows: int
    allowed: int
    tokens: int  # of the allowed rows

    @property
    def _a_probe(self) -> float:
        return _PROBE * (1 + 128 / max(self.dim, 32)) / 2

    def _probes(self, k: int, recall: float) -> float:
        """With no filter."""
        size = (self.tokens * self.rows / self.allowed / 1e6) ** 0.12
        strictness = 0.05 / max(1 - recall, 1e-9)
        return _PROBES * size * (max(k, FEWEST) / 10) ** 0.3 * strictness ** (0.9 if strictness > 1 else 0.6)

    def work(self, k: int, recall: float) -> float:
        return self._a_probe * self._probes(k, recall) * (self.rows / self.allowed) ** _THINNING

    def probes(
        self, k: int, recall: float, lists: np.ndarray, rows: np.ndarray, allowed: np.ndarray
    ) -> np.ndarray:
        """For strata of these sizes: the probes to begin with, and those that cost as much as scoring all.

        A small stratum gets no fewer, since one of long tokens may hold all of the top k.
        """
        first = self._probes(k, recall) * (rows / allowed) ** _THINNING
        limit = allowed * (self.tokens / self.allowed + _PASSAGE) / self._a_probe
        return np.array([first, np.minimum(limit, 2 * lists)])


def lists_win(shape: Shape, dim: int, rows: int) -> bool:
    """Whether scanning so many encodings costs more than probing token lists. The reranks cost alike."""
    scanning = CostModel(shape, "rabitq", dim, rows, 1, 1).work(0, _USUAL_REPETITIONS)
    return scanning > ListCosts(dim, 1, 1, 1_000_000).work(10, 0.95)
