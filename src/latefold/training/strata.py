"""What the depth policy knows of a passage before it is scored: its stratum, and a sketch.

An encoding says which of a passage's tokens resemble the query's. MaxSim also depends on things that the
encoding hides, so estimates are comparable only among passages that agree in those. They are:

- reach, the distance of the furthest token from the centre, which scales both the score and its error;
- lift, how far the passage lies along the centre's own direction, which queries are folded without;
- length, since more tokens match any query a little better.

Each is cut into classes around what is typical, wide enough that an ordinary collection is one stratum.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..core.tokens import TokenSets
from ..kernels.sets import reaches
from .centers import Moments

PARTITION_SHIFT = 16  # a stratum's number is its partition's, shifted by this, plus its classes
_REACH_CLASS = np.log(2) / 2
_LIFT_CLASS = 0.2  # in squared reaches. An estimate's error is worth about 0.04
_USUAL_LIFT = -0.035  # the middle of its class: lifts have a longer tail below 0, where they do less harm
_LENGTH_CLASS = np.log(45)
_USUAL_LENGTH = 0.84  # times the median: the typical class runs from an eighth of that to 5.6 times it
_LENGTH_POWER = 0.1
_FURTHEST = np.array([31, 7, 2])  # classes on each side of the typical one
CLASSES = int(np.prod(2 * _FURTHEST + 1))
TYPICAL_STRATUM = CLASSES // 2


class Profile(NamedTuple):
    """Each passage's stratum and sketch."""

    strata: np.ndarray  # int32
    sketches: np.ndarray  # int64: see `sketches`

    def take(self, rows: np.ndarray) -> "Profile":
        return Profile(self.strata[rows], self.sketches[rows])


def _reaches(sets: TokenSets, centers: np.ndarray) -> np.ndarray:
    return np.sqrt(reaches(sets.addresses, sets.lengths, centers.astype(np.float32))) + 1e-20


def typical(sets: TokenSets, center: np.ndarray) -> np.ndarray:
    """The median reach and length."""
    return np.median([_reaches(sets, np.tile(center, (len(sets), 1))), sets.lengths], axis=1)


def profile(
    sets: TokenSets, moments: Moments, partitions: np.ndarray, centers: np.ndarray, typicals: np.ndarray
) -> Profile:
    """The profile of passages in these partitions. `centers` and `typicals` have a row a partition."""
    center, (usual_reach, usual_length) = centers[partitions], typicals[partitions].T
    reach, offsets = _reaches(sets, center), moments.means - center
    measures = [
        np.log(reach / usual_reach) / _REACH_CLASS,
        (np.einsum("ij,ij->i", offsets, center) / reach**2 - _USUAL_LIFT) / _LIFT_CLASS,
        np.log(sets.lengths / (_USUAL_LENGTH * usual_length)) / _LENGTH_CLASS,
    ]
    furthest = _FURTHEST[:, None]
    classes = (np.rint(measures).clip(-furthest, furthest) + furthest).astype(np.intp)
    strata = np.ravel_multi_index(tuple(classes), tuple(2 * _FURTHEST + 1)) + (partitions << PARTITION_SHIFT)
    return Profile(strata.astype(np.int32), sketches(offsets))


def length_weights(sets: TokenSets, typical: np.ndarray) -> np.ndarray:
    """Factors for centred estimates. Without them, a stratum's longer passages come too late in its list."""
    return (sets.lengths / typical[1]) ** _LENGTH_POWER


def sketches(offsets: np.ndarray) -> np.ndarray:
    """A 64-bit SimHash of each passage's mean token less its centre. Near-copies differ in few bits."""
    signs = np.einsum("ij,kj->ik", offsets.astype(np.float32), _planes(offsets.shape[1])) > 0
    return np.ascontiguousarray(np.packbits(signs, axis=1)).view(np.int64)[:, 0]


@cache
def _planes(dim: int) -> np.ndarray:
    # Sketches are stored, and only this generator gives the same numbers in every NumPy.
    return np.random.RandomState(0).standard_normal((64, dim)).astype(np.float32)
