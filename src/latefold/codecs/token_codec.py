"""Token sets as records of 1 to 32 bits a number. `kernels.records` gives the layout."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from ..core.caching import cached_property
from ..core.errors import damaged
from ..core.tokens import MAX_TOKENS, MAX_VALUE, TokenSets
from ..kernels import records
from ..kernels.jit import parallel_for
from ..kernels.sets import moments
from .kmeans import ByteTokens, Centroids

TOKEN_BITS = (32, 16, 8, 4, 2, 1)
MAX_CENTROIDS = 4096
_TOKENS_A_CENTROID = 32
_MAX_BITS = int(np.float32(10 * MAX_VALUE).view(np.uint32))  # of a record's floats, with room for rounding
_PEAK = 5.0  # below 8 bits, a byte's range is this many standard deviations
# The positive half of the least-squares (Lloyd-Max) quantiser of a standard normal variable.
_LEVELS = {1: [0.798], 2: [0.453, 1.510], 4: [0.128, 0.388, 0.657, 0.942, 1.256, 1.618, 2.069, 2.733]}


class TokenCodec:
    """Compresses a token set into a record of bytes. Immutable.

    Below 8 bits a token is a residual from a centroid. Centroids are only ever appended, so retraining
    never changes what a record decodes to.
    """

    def __init__(self, dim: int, bits: int, centroids: np.ndarray | None = None) -> None:
        unit = 1 if bits > 8 else 16 if bits == 8 else 32
        self.dim, self.bits, self.width = dim, bits, -(-dim // unit) * unit
        self.centroids = (
            np.zeros((1, self.width), np.int8) if centroids is None else np.array(centroids, np.int8)
        )
        if self.centroids.shape[1:] != (self.width,) or not 1 <= len(self.centroids) <= MAX_CENTROIDS:
            raise ValueError(f"centroids of shape {self.centroids.shape} do not fit width {dim}")
        half, levels = np.array(_LEVELS.get(bits, [])), np.zeros((256, 16), np.int8)
        levels[:, : 2 * len(half)] = np.rint(
            np.outer(np.arange(256) / records.STEPS_PER_UNIT, [*-half[::-1], *half])
        )
        header, extra = (0, 0) if bits == 32 else (2 * dim, 5 if bits < 8 else 2)
        sizes = header, extra + self.width * bits // 8
        self.layout = records.RecordLayout(bits, dim, self.width, *sizes, self.centroids, levels)

    @cached_property
    def _centroids(self) -> Centroids:
        return Centroids(self.centroids[:, : self.dim])

    def offsets(self, lengths: np.ndarray) -> np.ndarray:
        """Where records of these token counts start when laid end to end, and where the last ends."""
        sizes = self.layout.header_bytes + lengths.astype(np.int64) * self.layout.token_bytes
        return np.concatenate([[0], np.cumsum((sizes + 3) & -4)])

    def grown(self, sets: TokenSets, centers: np.ndarray) -> "TokenCodec":
        """A copy with more centroids, if these tokens are enough to double them; otherwise `self`."""
        wanted = min(MAX_CENTROIDS, int(sets.lengths.sum()) // _TOKENS_A_CENTROID)
        if not self.can_grow(int(sets.lengths.sum())):
            return self
        sample = np.concatenate([self._residuals(sets, item, centers)[1] for item in range(len(sets))])
        rng = np.random.default_rng(0)
        sample = sample[rng.permutation(len(sample))[: _TOKENS_A_CENTROID * wanted]]
        kept, tokens = len(self.centroids), _as_bytes(sample)
        centroids = np.concatenate([self.centroids[:, : self.dim], sample[: wanted - kept]])
        for _ in range(3):
            nearest = Centroids(centroids).nearest(tokens)
            sums = np.stack([np.bincount(nearest, column, wanted) for column in sample.T], axis=1)
            centroids[kept:] = (sums / np.maximum(np.bincount(nearest, minlength=wanted), 1)[:, None])[kept:]
        return TokenCodec(
            self.dim, self.bits, np.pad(np.rint(centroids), [(0, 0), (0, self.width - self.dim)])
        )

    def can_grow(self, tokens: int) -> bool:
        wanted = min(MAX_CENTROIDS, tokens // _TOKENS_A_CENTROID)
        return self.bits < 8 and wanted >= max(16, min(MAX_CENTROIDS, 2 * len(self.centroids))) > len(
            self.centroids
        )

    def _residuals(
        self, sets: TokenSets, item: int, centers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        center, scaled = centers[item].astype(np.float32), np.empty(sets.arrays[item].shape, np.float32)
        return (
            center,
            scaled,
            records.residuals(sets.addresses[item], center, scaled, _PEAK * (self.bits < 8)),
        )

    def encode(self, sets: TokenSets, centers: np.ndarray, threads: int | None = None) -> list[np.ndarray]:
        """Each set's record, quantised around its row of `centers`."""
        if self.bits == 32:
            return [tokens.reshape(-1).view(np.uint8) for tokens in sets.arrays]
        offsets = self.offsets(sets.lengths).tolist()
        out = np.zeros(offsets[-1], np.uint8)
        address = out.ctypes.data

        def work(some: slice) -> None:
            for item in range(some.start, some.stop):
                center, scaled, scales = self._residuals(sets, item, centers)
                nearest = self._centroids.nearest(_as_bytes(scaled)) if self.bits < 8 else _NONE
                records.write(self.layout, address + offsets[item], center, scaled, scales, nearest)

        parallel_for(work, len(sets), threads, grain=64)
        return [out[start:stop] for start, stop in pairwise(offsets)]

    def decode(self, stored: Sequence[bytes | np.ndarray], lengths: ArrayLike) -> TokenSets:
        _held, addresses, counts = self._gather(stored, lengths)
        places = zip(addresses.tolist(), counts.tolist(), strict=True)
        return TokenSets.trusted([records.read(self.layout, *place) for place in places], self.dim)

    def score(
        self, query: np.ndarray, stored: Sequence[bytes | np.ndarray], lengths: ArrayLike
    ) -> np.ndarray:
        """MaxSim of a checked query with each record."""
        _held, addresses, counts = self._gather(stored, lengths)
        return records.score_records(self.layout, query.ctypes.data, len(query), addresses, counts)

    def means(self, stored: Sequence[bytes | np.ndarray], lengths: ArrayLike) -> np.ndarray:
        """Each record's mean token, with which a record of 8 or 16 bits begins."""
        if self.bits in (8, 16):
            halves = np.frombuffer(b"".join(bytes(record[: 2 * self.dim]) for record in stored), np.uint16)
            return (halves.astype(np.uint32) << 16).view(np.float32).reshape(-1, self.dim)
        sets = self.decode(stored, lengths)
        return moments(sets.addresses, sets.lengths, self.dim)[0]

    def _gather(self, stored: Sequence[bytes | np.ndarray], lengths: ArrayLike) -> tuple[np.ndarray, ...]:
        """Records in one buffer with room to overrun, refusing any that is damaged."""
        counts = np.array(lengths, np.int64)
        offsets = self.offsets(counts)
        sizes = [len(record) for record in stored]
        if ((counts < 1) | (counts > MAX_TOKENS)).any() or np.diff(offsets).tolist() != sizes:
            raise damaged("a stored passage", "its size does not fit its token count")
        held = np.frombuffer(b"".join([*stored, bytes(16)]), np.uint8)  # type: ignore[list-item]
        if not self.are_sound(held, offsets[:-1], counts):
            raise damaged("a stored passage", "it holds a number out of range")
        return held, held.ctypes.data + offsets[:-1], counts

    def are_sound(self, held: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> bool:
        """Whether the adjacent records at these places hold floats in range, and name known centroids."""
        if not len(starts):
            return True
        if self.bits == 32:
            floats = held[starts[0] : starts[-1] + 4 * self.dim * int(counts[-1])].view(np.float32)
            return bool(floats.min() >= -10 * MAX_VALUE and floats.max() <= 10 * MAX_VALUE)
        return records.are_sound(self.layout, held.ctypes.data + starts, counts, _MAX_BITS >> 16)


_NONE = np.empty(0, np.int32)


def _as_bytes(points: np.ndarray) -> ByteTokens:
    return ByteTokens.of(TokenSets.trusted([points], points.shape[1]))
