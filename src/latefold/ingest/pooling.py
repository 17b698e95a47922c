"""Token pooling: merge a page's most alike vectors (Clavié, Chaffin and Adams, arXiv:2409.14683)."""

import numpy as np

from ..core.extras import require

FACTORS = (1, 2, 3)


def pool(vectors: np.ndarray, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """At most 1 / `factor` as many unit vectors, by Ward's clustering, and which each old one went into."""
    if factor == 1 or len(vectors) < 2:
        return vectors, np.arange(len(vectors))
    hierarchy = require("scipy.cluster.hierarchy", extra="images")
    products = vectors @ vectors.T  # far quicker than SciPy's own distances
    squares, (first, second) = products.diagonal(), np.triu_indices(len(vectors), 1)
    distances = np.sqrt((squares[first] + squares[second] - 2 * products[first, second]).clip(0))
    count = max(len(vectors) // factor, 1)
    assignments = hierarchy.fcluster(hierarchy.linkage(distances, "ward"), count, "maxclust") - 1
    sums = np.zeros((assignments.max() + 1, vectors.shape[1]), np.float32)
    np.add.at(sums, assignments, vectors)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12), assignments
