"""k-means on tokens that are held as bytes, which is several times faster than on floats."""

from typing import NamedTuple

import numpy as np

from ..core.tokens import TokenSets
from ..kernels import clustering, tiles
from ..kernels.jit import parallel_for
from ..kernels.lists import padded


class ByteTokens(NamedTuple):
    """A token is its row of `codes`, less 128, times its scale."""

    codes: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, sets: TokenSets, frame: np.ndarray | None = None) -> "ByteTokens":
        """All the sets' tokens, moved by a frame as `clustering.to_bytes` describes."""
        frame = np.zeros((3, sets.dim), np.float32) if frame is None else frame
        return cls(*clustering.to_bytes(sets.addresses, sets.lengths, frame, padded(sets.dim)))

    def take(self, which: np.ndarray | slice) -> "ByteTokens":
        return ByteTokens(self.codes[which], self.scales[which])

    def floats(self) -> np.ndarray:
        return (self.codes - np.float32(128)) * self.scales[:, None]

    def squares(self) -> np.ndarray:
        """Each token's squared length."""
        centered = (self.codes ^ 128).view(np.int8)
        return np.einsum("ij,ij->i", centered, centered, dtype=np.float32) * self.scales**2


class Centroids:
    def __init__(self, points: np.ndarray) -> None:
        self.points = np.ascontiguousarray(points, np.float32)
        self._packed = tiles.pack_bytes(self.points, padded(points.shape[1]))
        self._squares = np.full(len(self._packed) * tiles.PANEL, np.inf, np.float32)
        self._squares[: len(points)] = np.einsum("ij,ij->i", self.points, self.points)

    def nearest(self, tokens: ByteTokens, threads: int | None = 1) -> np.ndarray:
        labels = np.empty(len(tokens.scales), np.int32)

        def work(some: slice) -> None:
            labels[some] = clustering.nearest(*tokens.take(some), self._packed, self._squares)

        parallel_for(work, len(labels), threads, grain=4096)
        return labels


class Clusters(NamedTuple):
    centroids: np.ndarray
    spreads: np.ndarray  # the root mean square of each one's tokens' distances from it
    labels: np.ndarray


def kmeans(tokens: ByteTokens, count: int, rounds: int, threads: int | None = 1) -> Clusters:
    """Up to `count` clusters, none of them empty."""
    total = len(tokens.scales)
    points = tokens.take(np.random.default_rng(0).choice(total, min(count, total), replace=False)).floats()
    for _ in range(rounds):
        labels = Centroids(points).nearest(tokens, threads)
        sizes = np.bincount(labels)
        labels, sizes = (np.cumsum(sizes > 0, dtype=np.int32) - 1)[labels], sizes[sizes > 0]
        points = clustering.sums(*tokens, labels, len(sizes)) / sizes[:, None].astype(np.float32)
    variances = np.bincount(labels, tokens.squares()) / sizes - np.einsum("ij,ij->i", points, points)
    return Clusters(points, np.sqrt(variances.clip(0), dtype=np.float32), labels)
