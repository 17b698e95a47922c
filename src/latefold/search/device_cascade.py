"""A whole search on a torch device, for a chunk of queries at once."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..core.caching import cached_property
from ..gpu.device import Device
from ..gpu.device_records import Records
from ..gpu.fold import Folding
from ..gpu.ragged import Ragged
from ..gpu.scan import Scanner
from ..kernels.fold import Plan
from . import depth as policy
from .cascade import Request

_A_ROW = 96  # bytes for each query and passage, should a search have to score and sort them all
_POLICY = policy.Policy(start=2.0, growth=1.0)  # a round trip to the device costs more than many scores


@dataclass
class DeviceSegment:
    """A segment on a device."""

    records: Records
    codes: Tensor
    factors: Tensor
    passages: Tensor


@dataclass
class DevicePartition:
    """How one partition's passages are estimated, and the segments that hold any of them."""

    plan: Plan
    folding: Folding
    scanner: Scanner
    segments: list[DeviceSegment]

    def estimate(self, queries: Ragged) -> tuple[Tensor, np.ndarray]:
        """(queries, rows of the segments), and each query's `crowding`."""
        encodings = self.folding.fold(queries, query=True)
        estimates = self.scanner.scan(encodings, [segment.codes for segment in self.segments])
        estimates *= torch.cat([segment.factors for segment in self.segments])
        firsts = encodings[:, : len(self.plan.slots) * self.plan.block].contiguous().cpu().numpy()
        cautions = [
            policy.crowding(self.plan, *query) for query in zip(firsts, queries.lengths.tolist(), strict=True)
        ]
        return estimates.nan_to_num_(0, 0, 0), np.array(cautions)


@dataclass
class DeviceStratum:
    partition: int
    positions: Tensor  # among all the partitions' estimates, end to end


@dataclass
class DeviceCascade:
    """Positions and rows are those of `kernels.table`."""

    device: Device
    partitions: dict[int, DevicePartition]
    segments: list[DeviceSegment]
    rows: Tensor  # of each position
    sketches: np.ndarray  # of each row

    @property
    def a_token(self) -> int:
        """Bytes of temporaries for each query token."""
        return max(partition.folding.a_token for partition in self.partitions.values())

    @property
    def a_query(self) -> int:
        """Bytes of temporaries for each query."""
        scan = max(each.folding.a_set + each.scanner.a_query for each in self.partitions.values())
        return scan + _A_ROW * len(self.rows)

    @cached_property
    def _passages(self) -> Tensor | None:
        """Each row's number within its document, unless every document has one row."""
        passages = torch.cat([segment.passages for segment in self.segments])
        return passages if passages.any() else None

    def search(
        self, queries: Ragged, strata: list[DeviceStratum], request: Request
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `kernels.cascade.search`: each query's best rows and scores, and -1 past the last.

        Each round starts afresh, and takes every unfinished query to the depths that any of them needs.
        """
        k, sizes = request.k, np.array([len(stratum.positions) for stratum in strata])
        out_rows, out_scores = np.full((len(queries), k), -1), np.zeros((len(queries), k), np.float32)
        if request.exhaustive:
            depths, estimates = sizes, queries.tokens.new_zeros(len(queries), len(self.rows))
        else:
            depths = sizes.clip(max=request.candidates or policy.first_depths(_POLICY, sizes, k))
            found = {number: each.estimate(queries) for number, each in self.partitions.items()}
            estimates = torch.cat([own for own, _ in found.values()], 1)
            cautions = np.stack([found[stratum.partition][1] for stratum in strata], axis=1)
        pending = np.arange(len(queries))
        while len(pending):
            which, last = self.device.upload(pending), (depths == sizes).all()
            ordered, rows = self._shortlist(estimates[which], strata, depths)
            scores = self._score(queries, which, rows)
            kept = slice(k if last else None)
            best_rows, best_scores = (best[:, kept].cpu().numpy() for best in self._best(rows, scores))
            held = min(k, best_rows.shape[1])
            out_rows[pending, :held] = np.where(best_scores > -np.inf, best_rows, -1)[:, :held]
            out_scores[pending, :held] = best_scores[:, :held]
            if last:
                break
            lists = [each.cpu().numpy() for each in ordered], rows.cpu().numpy(), scores.cpu().numpy()
            wanted, deeper = np.tile(depths, (len(pending), 1)), np.zeros(len(pending), bool)
            for i, met in enumerate(best_scores > -np.inf):
                if not (request.candidates and met.sum() >= k):
                    sketches = self.sketches[best_rows[i, met]]
                    threshold, budget = policy.goal(best_scores[i, met], sketches, k, request.recall)
                    misses = cautions[pending[i]] * self._misses(i, *lists, depths, sizes, threshold)
                    deeper[i] = policy.next_depths(_POLICY, wanted[i], sizes, misses, budget)
            pending, depths = pending[deeper], wanted.max(axis=0)
        return out_rows, out_scores

    def _shortlist(
        self, estimates: Tensor, strata: list[DeviceStratum], depths: np.ndarray
    ) -> tuple[list[Tensor], Tensor]:
        """Each stratum's highest estimates, and the rows to score, of all strata end to end."""
        ordered, positions = [], []
        for stratum, depth in zip(strata, depths.tolist(), strict=True):
            own, size = estimates[:, stratum.positions], len(stratum.positions)
            if depth < size:
                own, places = own.topk(min(policy.LOOKAHEAD * depth, size))
                positions.append(stratum.positions[places[:, :depth]])
            else:  # in any order
                own = own[:, :0]
                positions.append(stratum.positions.expand(len(own), -1))
            ordered.append(own)
        return ordered, self.rows[torch.cat(positions, 1)].contiguous()

    def _misses(
        self,
        query: int,
        ordered: list[np.ndarray],
        rows: np.ndarray,
        scores: np.ndarray,
        depths: np.ndarray,
        sizes: np.ndarray,
        threshold: float,
    ) -> np.ndarray:
        """What the depth policy expects each of one query's shortlists to hold further down."""
        misses, start = np.empty(len(sizes)), 0
        for stratum, (depth, size) in enumerate(zip(depths.tolist(), sizes.tolist(), strict=True)):
            own = query, slice(start, start + depth)
            known = (
                np.ascontiguousarray(ordered[stratum][query]),
                scores[own],
                policy.distinct(self.sketches[rows[own]]),
            )
            misses[stratum] = policy.expected_misses(_POLICY, *known, size, threshold)
            start += depth
        return misses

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
