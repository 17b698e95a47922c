"""Search one generation: the database shortlists, and latefold's kernels rerank what is fetched."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ...core.batches import batched
from ...core.documents import Hit
from ...core.tokens import TokenSets
from ...kernels.jit import parallel_for
from ...search import depth as policy
from ...search.cost_model import GROWTH
from ...search.depth import FEWEST
from ...training.strata import sketches
from ..protocol import Search
from .generation import Generation, Selection
from .rows import first_key, passage_of, read_content, read_records
from .strata import Stratum, divide
from .terms import prefilter

_POLICY = policy.Policy(start=2.75, growth=0.5)  # a round trip costs as much as dozens of records
_RERANK_SHARE = 0.7  # of the misses that a recall allows; a graph index may cause the rest
_MARGIN = 4  # rows asked for per row reranked: a graph is accurate only at the top of its list
_MARGIN_ROWS = 18_000  # the margin grows in tables with more rows than this
_SCAN_MARGIN = 2.5  # the margin for an index that visits every row: enough to deepen once or twice
_WIDEN = 3  # the ratio between the lengths of two shortlists that are compared
_JUDGED = 5  # the two shortlists must agree on this many times k rows
_FETCH_ROWS = 256

Scores = dict[str, float]  # by key


def _best(scores: Scores, count: int) -> Scores:
    """The best passage of each of the `count` best documents, best first."""
    best: dict[str, str] = {}
    for key in sorted(sorted(scores), key=scores.__getitem__, reverse=True):
        best.setdefault(first_key(key), key)
        if len(best) == count:
            break
    return {key: scores[key] for key in best.values()}


def _extended(estimates: np.ndarray, length: int) -> np.ndarray:
    """Extrapolate estimates to `length` ranks. They fall by about as much with each doubling of the rank."""
    fall = (estimates[len(estimates) // 4] - estimates[-1]) / 2
    doublings = np.log2(np.arange(len(estimates), length) / len(estimates))
    return np.concatenate([estimates, estimates[-1] - fall * doublings], dtype=np.float32)


@dataclass
class _Shortlist:
    """One stratum's best rows for one query, as far as the database has been asked for them."""

    stratum: Stratum
    limit: int = 0
    keys: list[str] = field(default_factory=list)
    estimates: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    whole: bool = False  # if so, `keys` holds every row of the stratum, unordered


@dataclass
class _Scored:
    """What one query has fetched. A row that is gone, or that the filter refuses, is only `seen`."""

    seen: set[str] = field(default_factory=set)
    scores: Scores = field(default_factory=dict)
    sketches: dict[str, int] = field(default_factory=dict)

    def arrays(self, keys: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """These rows' scores and sketches."""
        scores, sketched = ([each[key] for key in keys] for each in (self.scores, self.sketches))
        return np.array(scores, np.float32), np.array(sketched, np.int64)


class Searcher:
    def __init__(self, generation: Generation, rows: int, strata: list[int], search: Search) -> None:
        """`rows` is roughly how many the generation has, and `strata` are its untypical ones."""
        self.generation, self.search = generation, search
        self.selection = Selection(search.where, search.subset)
        self.filtered = search.where is not None or search.subset is not None
        test = prefilter(search.where, search.subset)
        where = None if isinstance(test, bool) else test
        self.rows = generation.cached_count(where) if where else rows * bool(test)
        self.strata: list[Stratum] = []  # none, if every row is to be scored
        self.rare: set[str] = set()
        if self.rows and search.candidates:
            self.strata = [Stratum(where, self.rows)]
        elif self.rows and search.recall < 1:
            self.strata, self.rare = divide(generation, where, self.rows, strata)

    def run(self, queries: TokenSets, threads: int | None) -> list[list[Hit]]:
        results: list[list[Hit] | None] = [None] * len(queries)

        def work(some: slice) -> None:
            for item in range(some.start, some.stop):
                if (scores := self._shortlisted(queries[item : item + 1])) is not None:
                    hits = self._hits(scores)
                    results[item] = hits if len(hits) == self.search.k else None

        parallel_for(work, len(queries), threads)
        rest = [item for item, hits in enumerate(results) if hits is None]
        for item, scores in zip(rest, self._exhaustive(queries.take(rest)), strict=True):
            results[item] = self._hits(scores)
        return [hits or [] for hits in results]

    def _score(self, queries: Iterable[np.ndarray], keys: list[str]) -> list[Scores]:
        found = self.generation.fetch(keys, "record")
        records, codec = (
            read_records([record for (record,) in found.values()]),
            self.generation.trained.tokens,
        )
        return [dict(zip(found, codec.score(query, *records).tolist(), strict=True)) for query in queries]

    def _exhaustive(self, queries: TokenSets) -> list[Scores]:
        """Score every matching row, in one pass for all queries. Spare hits cover concurrent deletes."""
        results: list[Scores] = [{} for _ in queries.arrays]
        labels, kept = self.generation.select(self.selection) if results else (), 2 * self.search.k + FEWEST
        for keys in batched((key for label in labels for key in label.keys()), _FETCH_ROWS):  # noqa: SIM118
            for item, scores in enumerate(self._score(queries.arrays, keys)):
                results[item] |= scores
                if len(results[item]) > 4 * kept:
                    results[item] = _best(results[item], kept)
        return results

    def _allowed(self, keys: list[str]) -> list[str]:
        if not self.filtered:
            return keys
        firsts = self.selection.matching(self.generation.fetch(map(first_key, keys), "label").items())
        return [key for key in keys if first_key(key) in firsts]

    def _nearest(
        self, stratum: Stratum, vector: np.ndarray, limit: int, *, check: bool
    ) -> tuple[int, list[str], np.ndarray]:
        """Ask the database for a shortlist. Return the limit that was finally used, the keys and estimates.

        A graph index silently misses more of the best rows as it grows. So with `check`, the
        list is lengthened until its top is one that a much shorter search found too.
        """
        driver, most = self.generation.driver, min(self.generation.driver.max_limit, stratum.rows)

        def ask(limit: int) -> tuple[list[str], np.ndarray]:
            return driver.nearest(self.generation.name, vector, limit, stratum.where)

        limit = min(max(limit, driver.min_limit), most)
        keys, estimates = ask(limit)
        shorter = ask(limit // _WIDEN + 1)[0] if check and limit < most else keys
        while limit < most:
            top = set(keys[: min(_JUDGED * max(self.search.k, FEWEST), len(shorter))])
            if len(top.difference(shorter)) <= (1 - self.search.recall) * len(top):
                break
            shorter, limit = keys, min(_WIDEN * limit, most)
            keys, estimates = ask(limit)
        return limit, keys, estimates

    def _shortlisted(self, query: TokenSets) -> Scores | None:
        """Rerank shortlists until the recall is met. Return None if every row must be scored instead."""
        if not self.strata:
            return None
        search, encoder = self.search, self.generation.trained.partitions[0].encoder
        vector = encoder.fold(query, query=True, threads=1)[0]
        caution = policy.crowding(encoder.plan, vector, int(query.lengths[0]))
        caution /= _RERANK_SHARE if self.generation.driver.graph else 1
        length = np.sqrt(np.square(vector, dtype=float).sum())  # `norm` would set BLAS's threads spinning
        vector = (vector / (length or 1)).astype(np.float32)
        sizes = np.array([stratum.rows for stratum in self.strata])
        depths = policy.first_depths(_POLICY, sizes, min(search.k, self.rows))
        if search.candidates:
            depths[0] = min(max(search.candidates, search.k), self.rows)
        lists, scored = list(map(_Shortlist, self.strata)), _Scored()
        while True:
            keys = list(self.rare)
            for shortlist, depth in zip(lists, depths.tolist(), strict=True):
                if not (shortlist.whole or self._lengthen(shortlist, vector, depth)):
                    if 2 * shortlist.stratum.rows > self.rows:
                        return None
                    shortlist.keys, shortlist.whole = self.generation.keys(shortlist.stratum.where), True
                keys += shortlist.keys if shortlist.whole else shortlist.keys[:depth]
            self._rerank(query.arrays[0], keys, scored)
            best = _best(scored.scores, len(scored.scores))
            if search.candidates and len(best) >= search.k:
                return scored.scores
            threshold, budget = policy.goal(
                *scored.arrays(list(best)), min(search.k, self.rows), search.recall
            )
            pairs = zip(lists, depths.tolist(), strict=True)
            misses = caution * np.array([self._misses(*pair, scored, threshold) for pair in pairs])
            if not policy.next_depths(_POLICY, depths, sizes, misses, budget):
                return scored.scores

    def _lengthen(self, shortlist: _Shortlist, vector: np.ndarray, depth: int) -> bool:
        """Extend a shortlist to `depth`. Return False if that fails, or costs more than scoring all rows."""
        driver, stratum = self.generation.driver, shortlist.stratum
        if 2 * depth >= stratum.rows or depth > driver.max_limit:
            return False
        if shortlist.limit < min(depth * 5 // 4, driver.max_limit):
            margin = _MARGIN * max(1, stratum.rows / _MARGIN_ROWS) ** GROWTH if driver.graph else _SCAN_MARGIN
            check = driver.graph and not shortlist.limit and not self.search.candidates
            found = self._nearest(stratum, vector, int(margin * depth), check=check)
            shortlist.limit, shortlist.keys, shortlist.estimates = found
        return len(shortlist.keys) >= depth

    def _rerank(self, query: np.ndarray, keys: list[str], scored: _Scored) -> None:
        trained = self.generation.trained
        for run in batched([key for key in keys if key not in scored.seen], _FETCH_ROWS):
            found = self.generation.fetch(self._allowed(run), "record")
            records = read_records([record for (record,) in found.values()])
            scored.scores.update(zip(found, trained.tokens.score(query, *records).tolist(), strict=True))
            offsets = trained.tokens.means(*records) - trained.partitions[0].center
            scored.sketches.update(zip(found, sketches(offsets).tolist(), strict=True))
            scored.seen.update(run)

    def _misses(self, shortlist: _Shortlist, depth: int, scored: _Scored, threshold: float) -> float:
        if shortlist.whole:
            return 0.0
        keys, rows = shortlist.keys, shortlist.stratum.rows
        live = [at for at in range(depth) if keys[at] in scored.scores and keys[at] not in self.rare]
        reach = min(policy.LOOKAHEAD * depth, rows)
        estimates = _extended(shortlist.estimates, reach)[[*live, *range(depth, reach)]]
        scores, sketched = scored.arrays([keys[at] for at in live])
        return policy.expected_misses(_POLICY, estimates, scores, policy.distinct(sketched), rows, threshold)

    def _hits(self, scores: Scores) -> list[Hit]:
        """The k best documents that still exist and still match the filter."""
        hits: list[Hit] = []
        for run in batched(_best(scores, len(scores)), self.search.k):
            rows = self.generation.fetch([*run, *map(first_key, run)], "label", "text")
            labels = self.selection.matching(row for row in rows.items() if not passage_of(row[0]))
            for key in run:
                row, label = rows.get(key), labels.get(first_key(key))
                if row and label and label.owns(key, row[0]):
                    _, text, _, headings = read_content(row[1])
                    hits.append(Hit(label.id, scores[key], label.metadata, text, passage_of(key), headings))
            if len(hits) >= self.search.k:
                break
        return hits[: self.search.k]
