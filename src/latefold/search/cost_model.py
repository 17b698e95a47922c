"""What a search costs, and how to divide that between scan and rerank. It affects time, never recall."""

from dataclasses import dataclass

from ..training.trained_state import Shape
from .depth import FEWEST

GROWTH = 0.3  # the depth that a recall needs grows as this power of the number of tokens
_SCAN_SPEED = {"rabitq": 2400, "pq": 350, "float": 90}  # numbers scanned in the time that a token is scored
_PASSAGE = 24  # tokens' worth of time to find a passage and wait for its first bytes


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

    def choose(self, k: int, recall: float, *, may_skip: bool) -> tuple[int, bool]:
        """The cheapest number of repetitions to scan, and whether that beats scoring every allowed row.

        The expected depth was measured with latefold's own encoder, so only that one may skip repetitions.
        """
        repetitions, _, block = self.shape
        if recall == 1:
            return repetitions, False
        depth = (3 * max(k, FEWEST) + 30) * (self.tokens / 540_000) ** GROWTH * (0.05 / (1 - recall)) ** 0.55
        depth = max(depth, 2 * k + 14)

        def cost(scanned: int) -> float:
            return self.work(depth * (1 + (64 / (scanned * block)) ** 2.2), scanned)

        cheapest = min(range(repetitions, 0 if may_skip else repetitions - 1, -1), key=cost)
        return cheapest, cost(cheapest) < self.tokens
