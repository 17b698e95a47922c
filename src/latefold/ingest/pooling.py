"""Token pooling: merge a passage's or a page's most alike vectors.

The method is that of Clavié, Chaffin and Adams (arXiv:2409.14683).
"""

import numpy as np

from ..core.documents import Passage
from ..core.extras import require

FACTORS = (1, 2, 3)

_WINDOW = 2048  # the most tokens of a text that are clustered together, since the cost is quadratic
_MAGIC = b"lfpool1\0"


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
    return passage._replace(vectors=np.concatenate(merged), attachment=Groups(np.concatenate(leaders)).pack())


class Groups:
    """Which of a text's tokens each stored vector stands for.

    A group's leader is the token that was nearest to the merged vector. Vectors are in their leaders' order.
    """

    def __init__(self, leaders: np.ndarray) -> None:
        self.leaders = leaders  # for each token, the position of its group's leader
        self._in_order: list[int] = np.unique(leaders).tolist()

    def pack(self) -> bytes:
        return _MAGIC + self.leaders.astype("<u2").tobytes()  # a model gives at most 65,536 tokens

    @classmethod
    def of(cls, passage: Passage | None) -> "Groups | None":
        """None unless the passage is pooled text."""
        if passage is None or not passage.attachment.startswith(_MAGIC):
            return None
        data = passage.attachment[len(_MAGIC) :]
        return cls(np.frombuffer(data, "<u2", len(data) // 2))

    def members(self, vector: int) -> list[int]:
        """The tokens behind a stored vector, with their leader first."""
        if vector >= len(self._in_order):  # a client of the server can post any attachment
            return []
        leader = self._in_order[vector]
        return sorted(np.flatnonzero(self.leaders == leader).tolist(), key=lambda token: token != leader)
