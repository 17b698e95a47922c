"""Fit rows and queries to Qdrant's int8 quantiser.

It spreads 128 levels from a segment's least number to its greatest, and rounds queries to them too. Left to
itself, it clips a query's peaks, lets one long row coarsen all the others, and has no level for zero, which
is most of a query. Clipping the rows to bounds that ordinary ones just reach gives every segment the same
levels, with zero among them. A query is then scaled to fit.
"""

import math
from typing import NamedTuple

import numpy as np

_BELOW, _ABOVE = 64, 63  # levels on each side of zero
_PEAK = 3  # the lower bound, in root mean squares of a row of length 1


class Levels(NamedTuple):
    step: float | None  # None for a collection whose rows are not clipped

    @classmethod
    def for_size(cls, size: int) -> "Levels":
        return cls(_PEAK / math.sqrt(size) / _BELOW)

    def clip(self, row: np.ndarray) -> np.ndarray:
        return row.clip(-_BELOW * self.step, _ABOVE * self.step) if self.step else row

    def query_scale(self, query: np.ndarray) -> float:
        peak = float(np.abs(query).max())
        return _ABOVE * self.step / peak if self.step and peak else 1.0
