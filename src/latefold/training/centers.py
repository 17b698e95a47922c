"""Find where a collection's tokens are centred: in one place, or in a few if it has drifted."""

import numpy as np

from ..core.tokens import TokenSets
from ..kernels.sets import moments

_SMALLEST = 12  # the fewest sampled passages that get a centre of their own
WORTHWHILE = 0.05  # a fall in `distortion` that is worth a centre, or retraining


class Moments:
    """Each passage's mean token, and its tokens' mean squared distance from that."""

    def __init__(self, sets: TokenSets) -> None:
        self.means, self.spreads = moments(sets.addresses, sets.lengths, sets.dim)
        self.lengths = sets.lengths

    def offsets(self, centers: np.ndarray) -> np.ndarray:
        """(passages, centres): squared distances of the means."""
        return np.stack([((self.means - center) ** 2).sum(axis=1) for center in centers], axis=1)

    def nearest(self, centers: np.ndarray) -> np.ndarray:
        return self.offsets(centers).argmin(axis=1)

    def distances(self, centers: np.ndarray, assignments: np.ndarray) -> np.ndarray:
        """Each passage's tokens' mean squared distance from its centre."""
        return self.spreads + ((self.means - centers[assignments]) ** 2).sum(axis=1)

    def distortion(self, centers: np.ndarray, assignments: np.ndarray) -> float:
        """The mean log of `distances`. The log makes a small group far from its centre count."""
        floor = 1e-4 * np.median(self.spreads + (self.means**2).sum(axis=1)) + 1e-80
        return float(np.log(self.distances(centers, assignments) + floor).mean())

    def mean(self, which: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.average(self.means[which], axis=0, weights=self.lengths[which])

    def centers(self, most: int) -> np.ndarray:
        """Add centres for as long as each at least halves its own passages' distances."""
        centers, assignments = self.mean()[None], np.zeros(len(self.means), np.intp)
        while len(centers) < most and len(assignments) >= _SMALLEST * (len(centers) + 1):
            before = self.distances(centers, assignments)
            more = np.vstack([centers, self.means[np.argsort(before - self.spreads)[-_SMALLEST // 2]]])
            for _ in range(4):
                moved = self.nearest(more)
                if np.bincount(moved, minlength=len(more)).min() < _SMALLEST:
                    return centers
                more = np.stack([self.mean(moved == partition) for partition in range(len(more))])
            own = moved == len(centers)
            halved = np.median(self.distances(more, moved)[own]) < np.median(before[own]) / 2
            if (
                not halved
                or self.distortion(more, moved) > self.distortion(centers, assignments) - WORTHWHILE
            ):
                break
            centers, assignments = more, moved
        return centers
