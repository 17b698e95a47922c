"""Token pooling: merge a passage's or a page's most alike vectors.

The method is that of Clavié, Chaffin and Adams (arXiv:2409.14683).
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..core.documents import Passage
from ..core.extras import require

FACTORS = (1, 2, 3)

_WINDOW = 2048  # the most tokens of a text that are clustered together, since the cost is quadratic
_SKETCH = 64  # coordinates. All 128 would name the closest token only slightly more often
_MAGIC = b"lfpool1\0"
_HEAD = struct.Struct("<8sI")


def pool(vectors: np.ndarray, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """At most 1 / `factor` as many vectors, by Ward's clustering, and which each old one went into.

    A merged vector has its members' mean direction, and their mean length.
    """
    if factor == 1 or len(vectors) < 2:
        return vectors, np.arange(len(vectors))
    hierarchy = require("scipy.cluster.hierarchy", extra="text")
    products = vectors @ vectors.T  # far quicker than SciPy's own distances
    squares, above = products.diagonal(), ~np.tri(len(vectors), dtype=bool)
    distances = np.sqrt((squares[:, None] + squares - 2 * products)[above].clip(0))
    count = max(len(vectors) // factor, 1)
    assignments = hierarchy.fcluster(hierarchy.linkage(distances, "ward"), count, "maxclust") - 1
    sizes = np.bincount(assignments)
    sums = np.add.reduceat(vectors[np.argsort(assignments)], sizes.cumsum() - sizes)
    scales = np.bincount(assignments, np.sqrt(squares)) / sizes / np.linalg.norm(sums, axis=1).clip(1e-12)
    return (sums * scales[:, None]).astype(np.float32), assignments


def pool_passage(passage: Passage, factor: int) -> Passage:
    """A text's passage with its vectors pooled, and their `Groups` as its attachment."""
    if factor == 1:
        return passage
    merged, leaders, start = [], [], 0
    for vectors in np.array_split(passage.vectors, -(-len(passage.vectors) // _WINDOW)):
        pooled, assignments = pool(vectors, factor)
        nearest_first = np.argsort(-np.einsum("ij,ij->i", vectors, pooled[assignments]), kind="stable")
        nearest = nearest_first[np.unique(assignments[nearest_first], return_index=True)[1]]
        merged.append(pooled[np.argsort(nearest)])
        leaders.append(start + nearest[assignments])
        start += len(vectors)
    groups = Groups.make(passage.vectors, np.concatenate(leaders))
    return passage._replace(vectors=np.concatenate(merged), attachment=groups.pack())


class Groups(NamedTuple):
    """Which of a text's tokens each stored vector stands for, and roughly how those differ.

    A group's leader is the token that was nearest to the merged vector. Vectors are in their leaders' order.
    Stored as its passage's attachment: the head, the leaders in 16-bit numbers, and the sketches.
    """

    leaders: np.ndarray  # for each token, the position of its group's leader
    sketches: (
        np.ndarray
    )  # for each token but the leaders, a bit for each coordinate: is it above the leader's?

    @classmethod
    def make(cls, vectors: np.ndarray, leaders: np.ndarray) -> "Groups":
        others, first = _others(leaders), vectors[:, :_SKETCH]
        bits = np.zeros((len(others), _SKETCH), bool)
        bits[:, : first.shape[1]] = first[others] > first[leaders[others]]
        return cls(leaders, np.packbits(bits))

    def pack(self) -> bytes:
        leaders = self.leaders.astype("<u2")  # a model gives at most 65,536 tokens
        return _HEAD.pack(_MAGIC, len(leaders)) + leaders.tobytes() + self.sketches.tobytes()

    @classmethod
    def of(cls, passage: Passage | None) -> "Groups | None":
        """None unless the passage is pooled text. A broken attachment from a client has no groups."""
        if passage is None or not (data := passage.attachment).startswith(_MAGIC):
            return None
        try:
            leaders = np.frombuffer(data, "<u2", _HEAD.unpack_from(data)[1], _HEAD.size)
            size = len(_others(leaders)) * _SKETCH // 8
            return cls(leaders, np.frombuffer(data, np.uint8, size, _HEAD.size + leaders.nbytes))
        except (ValueError, struct.error):
            return cls(np.empty(0, int), np.empty(0, np.uint8))

    def members(self, query: np.ndarray, vectors: Iterable[int]) -> Iterator[list[int]]:
        """For each query token and the stored vector that it matched, that vector's tokens, closest first."""
        first, in_order = query[:, :_SKETCH], np.unique(self.leaders)
        signs = np.unpackbits(self.sketches).reshape(-1, _SKETCH)[:, : first.shape[1]] * np.float32(2) - 1
        gains = np.zeros((len(query), len(self.leaders)), np.float32)  # over the leader, up to a scale
        gains[:, _others(self.leaders)] = first @ signs.T
        for gain, vector in zip(gains, vectors, strict=True):
            tokens = (
                np.flatnonzero(self.leaders == in_order[vector]).tolist() if vector < len(in_order) else []
            )
            yield sorted(tokens, key=gain.item, reverse=True)


def _others(leaders: np.ndarray) -> np.ndarray:
    """The positions of the tokens that lead no group."""
    return np.flatnonzero(leaders != np.arange(len(leaders)))
