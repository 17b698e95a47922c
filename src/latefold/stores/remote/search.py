"""Search one generation: the database shortlists, and latefold's kernels rerank what is fetched."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np

from ...core.batches import batched
from ...core.caching import cached_property
from ...core.documents import Hit
from ...core.tokens import TokenSets
from ...kernels.jit import parallel_for
from ...search.depth import FEWEST, crowding
from ...training.strata import sketches
from . import rerank
from .generation import Generation, Selection
from .rerank import FETCH_ROWS, Fetched, Pruned, Rerank, Scored, Scores, TooShort
from .rows import first_key, passage_of, read_records
from .shortlist import MOST_SCORED, Aim, Nearest
from .state import State
from .strata import Stratum, divide
from .terms import prefilter

_MOST_CONTENTS = 256  # rows whose label and text a query fetches before it knows its hits
_FEW = 160  # rows that are as quick to score as to shortlist


def _best_documents(scores: Scores, count: int) -> Scores:
    """The best passage of each of the `count` best documents, best first."""
    best: dict[str, str] = {}
    for key in sorted(sorted(scores), key=scores.__getitem__, reverse=True):
        best.setdefault(first_key(key), key)
        if len(best) == count:
            break
    return {key: scores[key] for key in best.values()}


class Searcher:
    """Searches the selected documents."""

    def __init__(self, generation: Generation, state: State, selection: Selection) -> None:
        self.generation, self.selection, self._untypical = generation, selection, state.strata
        test = prefilter(selection.where, selection.ids)
        self.where = None if isinstance(test, bool) else test
        self.rows = 0  # roughly
        if test:
            self.rows = (not self.where and state.reviewed) or generation.cached_count(self.where)

    @cached_property
    def strata(self) -> tuple[list[Stratum], set[str]]:
        return divide(self.generation, self.where, self.rows, self._untypical)

    def run(self, queries: Sequence["Query"], aim: Aim, threads: int | None) -> list[list[Hit]]:
        results: list[list[Hit]] = [[] for _ in queries]

        def work(some: slice) -> None:
            for item in range(some.start, some.stop):
                with suppress(TooShort):
                    results[item] = self._hits(queries[item].shortlisted(aim), aim.k, queries[item].contents)

        if self.rows and (aim.candidates or (aim.recall < 1 and self.rows > _FEW and self.strata[0])):
            parallel_for(work, len(queries), threads)
        if rest := [item for item, hits in enumerate(results) if len(hits) < aim.k]:
            for item, scores in zip(rest, self._score_all([queries[at] for at in rest], aim), strict=True):
                results[item] = self._hits(scores, aim.k, {})
        return results

    def _score_all(self, queries: list["Query"], aim: Aim) -> list[Scores]:
        """Score every matching row, in one pass for all queries. Spare hits cover concurrent deletes."""
        results: list[Scores] = [{} for _ in queries]
        codec, kept = self.generation.trained.tokens, 2 * aim.k + FEWEST
        for keys in batched(self._matching_keys(aim), FETCH_ROWS):
            found = self.generation.fetch(keys, "record")
            records = read_records([record for (record,) in found.values()])
            for item, query in enumerate(queries):
                results[item].update(zip(found, codec.score(query.tokens, *records).tolist(), strict=True))
                if len(results[item]) > 4 * kept:
                    results[item] = _best_documents(results[item], kept)
        return results

    def _matching_keys(self, aim: Aim) -> Iterable[str]:
        labels = self.generation.select(self.selection)
        keys: Iterator[str] = (key for label in labels for key in label.keys())  # noqa: SIM118
        if aim.recall == 1:
            return keys
        if len(some := list(islice(keys, MOST_SCORED + 1))) > MOST_SCORED:
            raise ValueError(
                f"the shortlist of {self.generation.driver.location} cannot give this search, and more than "
                f"{MOST_SCORED:,} passages match: ask for a smaller k, recall or candidates, narrow the "
                "filter, or pass recall=1.0 to fetch and score them all"
            )
        return some

    def allowed(self, keys: list[str]) -> list[str]:
        if self.selection == Selection():
            return keys
        firsts = self.selection.matching(self.generation.fetch(map(first_key, keys), "label").items())
        return [key for key in keys if first_key(key) in firsts]

    def _hits(self, scores: Scores, k: int, contents: dict[str, list[bytes]]) -> list[Hit]:
        """The k best documents that still exist and still match the filter."""
        hits: list[Hit] = []
        for run in batched(_best_documents(scores, len(scores)), k):
            wanted = {*run, *map(first_key, run)}
            rows = {key: contents[key] for key in wanted & contents.keys()}
            rows |= self.generation.fetch(wanted - rows.keys(), "label", "text")
            labels = self.selection.matching(row for row in rows.items() if not passage_of(row[0]))
            for key in run:
                row, label = rows.get(key), labels.get(first_key(key))
                if row and label and label.owns(key, row[0]):
                    hits.append(label.hit(key, row[1], scores[key]))
            if len(hits) >= k:
                break
        return hits[:k]


class Query:
    """One query of a searcher. A second search, for more hits, goes on from what the first has fetched."""

    def __init__(self, searcher: Searcher, tokens: TokenSets) -> None:
        self.searcher, self._generation, self._sets = searcher, searcher.generation, tokens
        self.tokens = tokens.arrays[0]
        self.contents: dict[str, list[bytes]] = {}  # the label and text of some rows that were scored
        self._rerank: Rerank | None = None

    def shortlisted(self, aim: Aim) -> Scores:
        self._rerank = self._rerank or self._begin(aim)
        self._rerank.run(aim)
        return self._rerank.scored.scores

    def _begin(self, aim: Aim) -> Rerank:
        searcher, generation = self.searcher, self._generation
        encoder = generation.trained.partitions[0].encoder
        vector = encoder.fold(self._sets, query=True, threads=1)[0]
        caution = crowding(encoder.plan, vector, len(self.tokens))
        length = np.sqrt(np.square(vector, dtype=float).sum())  # `norm` would set BLAS's threads spinning
        vector = (vector / (length or 1)).astype(np.float32)
        strata, rare = (
            ([Stratum(searcher.where, searcher.rows)], set()) if aim.candidates else searcher.strata
        )
        is_pruned = bool(generation.coarse) and not aim.candidates
        lists = [Nearest(generation, stratum, vector, is_pruned=is_pruned) for stratum in strata]
        if not is_pruned:
            stage = rerank.AFTER_GRAPH if generation.driver.graph else rerank.AFTER_SCAN
            scored = Scored(lambda keys: self._exact(searcher.allowed(keys)))
            return Rerank(stage, lists, scored, caution, rare)
        pruned = [Pruned(each, Scored(partial(self._coarse, each, rare)), caution) for each in lists]
        scored = Scored(partial(self._exact, are_likely_hits=True))
        return Rerank(rerank.AFTER_PRUNING, pruned, scored, 1.0, set(searcher.allowed(list(rare))))

    def _exact(self, keys: list[str], *, are_likely_hits: bool = False) -> Fetched:
        trained = self._generation.trained
        if are_likely_hits and len(self.contents) + len(keys) <= _MOST_CONTENTS:  # which saves a request
            found = self._generation.fetch(keys, "record", "label", "text")
            self.contents |= {key: fields[1:] for key, fields in found.items()}
        else:
            found = self._generation.fetch(keys, "record")
        records = read_records([fields[0] for fields in found.values()])
        offsets = trained.tokens.means(*records) - trained.partitions[0].center
        return list(found), trained.tokens.score(self.tokens, *records), sketches(offsets)

    def _coarse(self, source: Nearest, rare: set[str], keys: list[str]) -> Fetched:
        assert self._generation.coarse
        keys = self.searcher.allowed([key for key in keys if key not in rare])
        found = {key: source.coarse[key] for key in keys if key in source.coarse}
        others = self._generation.fetch((key for key in keys if key not in found), "coarse")
        found |= {key: record for key, (record,) in others.items()}
        return list(found), *self._generation.coarse.score(self.tokens, list(found.values()))
