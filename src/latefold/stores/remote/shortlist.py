"""One stratum's best rows for one query, as far as the database has been asked for them."""

from typing import NamedTuple, Protocol

import numpy as np

from ...search.cost_model import GROWTH
from ...search.depth import FEWEST
from .driver import ListsCoarse
from .generation import Generation
from .strata import Stratum

MOST_SCORED = 100_000  # rows of a stratum that a search may fetch, unless it was asked to score them all
_MARGIN = 4  # rows asked for per row reranked: a graph is accurate only at the top of its list
_MARGIN_ROWS = 18_000  # the margin grows in tables with more rows than this
_SCAN_MARGIN = 4  # the margin for an index that visits every row: enough to deepen twice
_SCAN_SHARE = 64  # such an index gives one row in this many for little more than it costs to give none
_WIDEN = 3  # the ratio between the lengths of two shortlists that are compared
_JUDGED = 5  # the two shortlists must agree on this many times k rows


class Aim(NamedTuple):
    k: int
    recall: float
    candidates: int | None = None  # a depth that the user chose


class Shortlist(Protocol):
    rows: int  # in the stratum, roughly
    keys: list[str]
    estimates: np.ndarray  # descending
    whole: bool  # if so, `keys` holds every row of the stratum, unordered

    def lengthen(self, depth: int, aim: Aim) -> bool:
        """Make it whole, or `depth` rows long at least. Return False if neither can be done."""


class Nearest:
    """The rows with the nearest encodings."""

    def __init__(
        self, generation: Generation, stratum: Stratum, vector: np.ndarray, *, is_pruned: bool
    ) -> None:
        self._generation, self._driver, self._vector = generation, generation.driver, vector
        self._where, self.rows = stratum
        self._is_pruned, self._limit = is_pruned, 0
        self.keys: list[str] = []
        self.estimates, self.whole = np.empty(0, np.float32), False
        self.coarse: dict[str, bytes] = {}  # the records that came with the first list

    def lengthen(self, depth: int, aim: Aim) -> bool:
        if self.whole:
            return True
        most = min(self._driver.max_limit, self.rows, max(MOST_SCORED // 2, aim.candidates or 0))
        is_small = self.rows <= MOST_SCORED
        is_listed = not is_small or (2 * depth < self.rows and depth <= most)
        if is_listed and self._limit < min(depth * 5 // 4 if self._driver.graph else depth, most):
            if self._driver.graph:
                self._search_graph(depth, most, aim)
            else:
                self._scan(depth, most)
        if is_small and not (is_listed and len(self.keys) >= depth):
            self.keys, self.whole = self._generation.keys(self._where), True
        return self.whole or len(self.keys) >= depth

    def _ask(self, limit: int) -> None:
        self.keys, self.estimates = self._driver.nearest(
            self._generation.name, self._vector, limit, self._where
        )
        self._limit = limit

    def _scan(self, depth: int, most: int) -> None:
        limit = min(max(_SCAN_MARGIN * depth, self.rows // _SCAN_SHARE), most)
        if self._is_pruned and not self._limit and isinstance(self._driver, ListsCoarse):
            self._limit = max(limit // 2, min(depth, most))  # since each row then costs more
            self.keys, self.estimates, records = self._driver.nearest_with_coarse(
                self._generation.name, self._vector, self._limit, self._where
            )
            self.coarse = dict(zip(self.keys, records, strict=True))
        else:
            self._ask(limit)

    def _search_graph(self, depth: int, most: int, aim: Aim) -> None:
        """A graph index silently misses more of the best rows as it grows. So its first list is lengthened
        until its top is one that a much shorter search found too.
        """
        limit = min(int(_MARGIN * depth * max(1, self.rows / _MARGIN_ROWS) ** GROWTH), most)
        is_checked = not self._limit and not aim.candidates and limit < most
        self._ask(limit // _WIDEN + 1 if is_checked else limit)
        while is_checked and self._limit < most:
            shorter = self.keys
            self._ask(limit)
            top = set(self.keys[: min(_JUDGED * max(aim.k, FEWEST), len(shorter))])
            if len(top.difference(shorter)) <= (1 - aim.recall) * len(top):
                break
            limit = min(_WIDEN * limit, most)
