"""Search one generation: the database shortlists, and latefold's kernels rerank what is fetched."""

from collections.abc import Iterable

import numpy as np

from ...batches import runs
from ...effort import GROWTH
from ...kernels.depth import FEWEST, LOOKAHEAD, aim, expected_misses
from ...kernels.jit import spread
from ...records import Hit
from ...tokens import TokenSets
from ..protocol import Search
from .generation import Generation, Selection
from .rows import Label, first_key, passage_of, read_content, read_records
from .terms import prefilter

_RERANK_SHARE = 0.7  # of the misses that a recall allows; the rest are left to a graph
_PACE = 0.5  # the depth grows by this power of the excess of misses
_STEPS = 1.5, 2  # but within these factors: a round trip costs as much as dozens of records
_MARGIN = 4  # times the depth to ask for: a graph is accurate only at the top of its list
_MARGIN_ROWS = 18_000  # past the size at which that was measured, the margin grows
_SCAN_MARGIN = 2.5  # the same for an index that visits every row: enough for a round or two more
_WIDEN = 3  # between the lengths of two lists that are compared
_JUDGED = 5  # times k: the top on which they must agree
_FETCH_ROWS = 256

Scores = dict[str, float]  # by key


def _best(scores: Scores, count: int) -> Scores:
    """The best documents' best passages, in order."""
    best: dict[str, str] = {}
    for key in sorted(sorted(scores), key=scores.__getitem__, reverse=True):
        best.setdefault(first_key(key), key)
        if len(best) == count:
            break
    return {key: scores[key] for key in best.values()}


def _extended(estimates: np.ndarray, length: int) -> np.ndarray:
    """Continued past the shortlist's end. Estimates fall by about as much with each doubling of the rank."""
    fall = (estimates[len(estimates) // 4] - estimates[-1]) / 2
    doublings = np.log2(np.arange(len(estimates), length) / len(estimates))
    return np.concatenate([estimates, estimates[-1] - fall * doublings], dtype=np.float32)


class Searcher:
    def __init__(self, generation: Generation, rows: int, search: Search) -> None:
        """`rows` is roughly how many the generation has."""
        self.generation, self.search = generation, search
        self.selection = Selection(search.where, search.subset)
        self.filtered = search.where is not None or search.subset is not None
        test = prefilter(search.where, search.subset)
        self.where = None if isinstance(test, bool) else test
        self.rows = generation.rough_rows(self.where) if self.where else rows * bool(test)

    def run(self, queries: TokenSets, threads: int | None) -> list[list[Hit]]:
        results: list[list[Hit] | None] = [None] * len(queries)

        def work(some: slice) -> None:
            for item in range(some.start, some.stop):
                if (scores := self._shortlisted(queries[item : item + 1])) is not None:
                    hits = self._hits(scores)
                    results[item] = hits if len(hits) == self.search.k else None

        spread(work, len(queries), threads)
        rest = [item for item, hits in enumerate(results) if hits is None]
        for item, scores in zip(rest, self._exhaustive(queries.take(rest)), strict=True):
            results[item] = self._hits(scores)
        return [hits or [] for hits in results]

    def _score(self, queries: Iterable[np.ndarray], keys: list[str]) -> list[Scores]:
        found = self.generation.fetch(keys, "record")
        records, codec = read_records([record for (record,) in found.values()]), self.generation.fit.tokens
        return [dict(zip(found, codec.score(query, *records).tolist(), strict=True)) for query in queries]

    def _exhaustive(self, queries: TokenSets) -> list[Scores]:
        """One pass for all the queries. It keeps spares, for documents that are deleted meanwhile."""
        results: list[Scores] = [{} for _ in queries.arrays]
        labels, kept = self.generation.select(self.selection) if results else (), 2 * self.search.k + FEWEST
        for keys in runs((key for label in labels for key in label.keys()), _FETCH_ROWS):  # noqa: SIM118
            for item, scores in enumerate(self._score(queries.arrays, keys)):
                results[item] |= scores
                if len(results[item]) > 4 * kept:
                    results[item] = _best(results[item], kept)
        return results

    def _allowed(self, keys: list[str]) -> list[str]:
        if not self.filtered:
            return keys
        found = self.generation.fetch(map(first_key, keys), "label")
        firsts = {key for key, (label,) in found.items() if self.selection.allows(Label.read(label))}
        return [key for key in keys if first_key(key) in firsts]

    def _nearest(self, vector: np.ndarray, limit: int, *, check: bool) -> tuple[int, list[str], np.ndarray]:
        """The length asked for in the end, and the shortlist.

        A graph loses ever more of the best rows as it grows, and says nothing of it. So with `check`, the
        list is lengthened until its top is one that a much shorter search found too.
        """
        driver, most = self.generation.driver, min(self.generation.driver.max_limit, self.rows)

        def ask(limit: int) -> tuple[list[str], np.ndarray]:
            return driver.nearest(self.generation.name, vector, limit, self.where)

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
        """Scores down the database's shortlist, as deep as is needed, or None if all must be scored."""
        generation, search, driver = self.generation, self.search, self.generation.driver
        if search.recall == 1 and not search.candidates:
            return None
        encoder = generation.fit.parts[0].encoder
        vector = encoder.fold(query, query=True, threads=1)[0]
        recall = aim(encoder.plan, vector, int(query.lengths[0]), search.recall)
        k, missed = max(search.k, FEWEST), (1 - recall) * (_RERANK_SHARE if driver.graph else 1)
        if search.candidates:
            depth = max(search.candidates, search.k)
        else:
            depth = max(2 * k + 14, int((3 * k + 50) * (0.05 / (1 - search.recall)) ** 0.55))
        length = np.sqrt(np.square(vector, dtype=float).sum())  # `norm` would set BLAS's threads spinning
        vector = (vector / (length or 1)).astype(np.float32)
        scores: Scores = {}
        seen: set[str] = set()
        keys: list[str] = []
        limit = 0
        margin = _MARGIN * max(1, self.rows / _MARGIN_ROWS) ** GROWTH if driver.graph else _SCAN_MARGIN
        while 2 * depth < self.rows and depth <= driver.max_limit:
            if limit < min(depth * 5 // 4, driver.max_limit):
                check = driver.graph and not limit and not search.candidates
                limit, keys, estimates = self._nearest(vector, int(margin * depth), check=check)
            if len(keys) < depth:
                return None
            for run in runs((key for key in keys[:depth] if key not in seen), _FETCH_ROWS):
                scores |= self._score(query.arrays, self._allowed(run))[0]
                seen.update(run)
            best = list(_best(scores, k).values())
            if search.candidates and len(best) >= search.k:
                return scores
            if len(best) < k:
                depth *= 2
                continue
            live = [at for at in range(depth) if keys[at] in scores]
            reach = min(LOOKAHEAD * depth, self.rows)
            ahead = _extended(estimates, reach)[[*live, *range(depth, reach)]]
            exact = np.array([scores[keys[at]] for at in live], np.float32)
            if (excess := expected_misses(ahead, exact, self.rows, best[-1]) / (missed * k)) <= 1:
                return scores
            depth = int(depth * min(max(_STEPS[0], excess**_PACE), _STEPS[1]))
        return None

    def _hits(self, scores: Scores) -> list[Hit]:
        """The best k that are still there, and still allowed."""
        hits: list[Hit] = []
        for run in runs(_best(scores, len(scores)), self.search.k):
            rows = self.generation.fetch([*run, *map(first_key, run)], "label", "text")
            for key in run:
                row, first = rows.get(key), rows.get(first_key(key))
                label = Label.read(first[0]) if first else None
                if row and label and label.owns(key, row[0]) and self.selection.allows(label):
                    text = read_content(row[1])[0]
                    hits.append(Hit(label.id, scores[key], label.metadata, text, passage_of(key)))
            if len(hits) >= self.search.k:
                break
        return hits[: self.search.k]
