"""A search of one part of an index, for a chunk of queries at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..kernels.cascade import Request
from ..kernels.depth import FEWEST, LOOKAHEAD, aim, next_depth
from ..kernels.fold import Plan
from .fold import Folding
from .records import Records
from .scan import Scanner
from .tokens import Ragged

_A_ROW = 96  # bytes for each query and passage, should a search have to score and sort them all
_NOTHING = np.empty(0, np.float32)


@dataclass
class Resident:
    """A segment on a device."""

    records: Records
    codes: Tensor
    factors: Tensor
    passages: Tensor


@dataclass
class Cascade:
    plan: Plan
    folding: Folding
    scanner: Scanner
    segments: list[Resident]
    allowed: Tensor  # a mask over the segments' rows, end to end

    @property
    def a_query(self) -> int:
        """Bytes of temporaries."""
        return self.folding.a_set + self.scanner.a_query + _A_ROW * len(self.allowed)

    @cached_property
    def _factors(self) -> Tensor:
        return torch.cat([segment.factors for segment in self.segments])

    @cached_property
    def _passages(self) -> Tensor | None:
        """Each row's number within its document, unless every document has one row."""
        passages = torch.cat([segment.passages for segment in self.segments])
        return passages if passages.any() else None

    def search(self, queries: Ragged, request: Request, floors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `kernels.cascade.search`: each query's best rows and scores, and -1 past the last.

        A round trip costs more than many scores, so the depth starts higher than on the CPU and doubles,
        and each round starts afresh. The same rule says when a query has gone deep enough.
        """
        k, allowed, recall = request.k, request.allowed, request.recall
        judged = k if request.candidates else max(k, FEWEST)
        out_rows, out_scores = np.full((len(queries), k), -1), np.zeros((len(queries), k), np.float32)
        depth = request.candidates or 2 * next_depth(_NOTHING, _NOTHING, 0, 0.0, judged, recall)
        depth = allowed if request.exhaustive else min(depth, allowed)
        if depth < allowed:
            encodings = self.folding.fold(queries, query=True)
            estimates, aims = self._estimate(encodings), self._aims(encodings, queries.lengths, recall)
        pending = np.arange(len(queries))
        while len(pending):
            which = self.folding.device.upload(pending)
            if whole := depth >= allowed:
                rows = self.allowed.nonzero().T.expand(len(which), -1).contiguous()
            else:
                ordered, rows = estimates[which].topk(min(LOOKAHEAD * depth, allowed))
                rows = rows[:, :depth].contiguous()
            scores = self._score(queries, which, rows)
            best_rows, best_scores = (best[:, :judged].cpu().numpy() for best in self._best(rows, scores))
            out_rows[pending] = np.where(best_scores > -np.inf, best_rows, -1)[:, :k]
            out_scores[pending] = best_scores[:, :k]
            if whole:
                break
            deeper = best_scores[:, -1] == -np.inf
            if not request.candidates:
                thresholds = np.maximum(best_scores[:, -1], floors[pending]).tolist()
                listed, scored = ordered.cpu().numpy(), scores.cpu().numpy()
                for i in np.flatnonzero(~deeper):
                    deeper[i] = (
                        next_depth(listed[i], scored[i], allowed, thresholds[i], judged, aims[i]) > depth
                    )
            pending, depth = pending[deeper], 2 * depth
        return out_rows, out_scores

    def _aims(self, encodings: Tensor, lengths: np.ndarray, recall: float) -> list[float]:
        firsts = encodings[:, : len(self.plan.slots) * self.plan.block].contiguous().cpu().numpy()
        return [aim(self.plan, *query, recall) for query in zip(firsts, lengths.tolist(), strict=True)]

    def _estimate(self, encodings: Tensor) -> Tensor:
        estimates = self.scanner.scan(encodings, [segment.codes for segment in self.segments]) * self._factors
        # No overflow may pass for an excluded row.
        return estimates.nan_to_num_(0, 0, 0).where(self.allowed, -torch.inf)

    def _score(self, queries: Ragged, which: Tensor, rows: Tensor) -> Tensor:
        scores, first = queries.tokens.new_empty(rows.shape), 0
        for segment in self.segments:
            segment.records.score(queries, which, rows, first, scores)
            first += len(segment.factors)
        return scores

    def _best(self, rows: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Best first. A passage that its document has a better one than comes last, at minus infinity."""
        scores, order = scores.sort(descending=True, stable=True)
        rows = rows.gather(1, order)
        if self._passages is not None:
            documents, order = (rows - self._passages[rows]).sort(stable=True)
            beaten = torch.zeros_like(rows, dtype=torch.bool).scatter_(1, order[:, 1:], documents.diff() == 0)
            scores, order = scores.masked_fill(beaten, -torch.inf).sort(descending=True, stable=True)
            rows = rows.gather(1, order)
        return rows, scores
