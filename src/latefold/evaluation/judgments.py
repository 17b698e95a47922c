"""Relevance judgments, and the measures that ir-measures computes from them."""

from collections.abc import Mapping
from numbers import Integral

from ..core.extras import require
from ..index import Index
from .workload import Ranking

Qrels = Mapping[str, Mapping[str, int]]  # a grade for each query id and document id


class Judgments:
    """The judgments for some queries. A relevant document that the index lacks counts as missed."""

    def __init__(self, qrels: Qrels, queries: list[str], index: Index) -> None:
        self._library = require("ir_measures", extra="eval")
        if not isinstance(qrels, Mapping) or not all(isinstance(each, Mapping) for each in qrels.values()):
            raise ValueError("qrels must be a dict like {'query id': {'document id': 1}}")
        asked = set(queries)
        self.qrels = {
            str(query): {str(id): _grade(grade, query, id) for id, grade in grades.items()}
            for query, grades in qrels.items()
            if grades and str(query) in asked
        }
        if not self.qrels:
            raise ValueError(f"the judgments name none of the queries, whose ids are like {queries[0]!r}")
        held = index.ids()
        relevant = {id for grades in self.qrels.values() for id, grade in grades.items() if grade > 0}
        self.missing = relevant.difference(held)
        if not relevant:
            raise ValueError("the judgments call no document relevant: a relevant one has a grade above 0")
        if self.missing == relevant:
            raise ValueError(
                f"the index holds none of the relevant documents: their ids are like {min(relevant)!r}, "
                f"and its own like {held[0]!r}"
            )

    def measures(self, run: dict[str, Ranking], k: int) -> dict[str, float]:
        """nDCG, MRR and recall at k, and also at 10, where papers report them, if k is past that."""
        kinds = {"nDCG": self._library.nDCG, "MRR": self._library.RR, "Recall": self._library.R}
        wanted = {f"{name}@{at}": kind @ at for at in sorted({min(k, 10), k}) for name, kind in kinds.items()}
        values = self._library.calc_aggregate(list(wanted.values()), self.qrels, run)
        return {name: float(values[measure]) for name, measure in wanted.items()}


def _grade(grade: object, query: str, id: str) -> int:
    if not isinstance(grade, Integral):
        raise ValueError(f"query {query!r} grades {id!r} as {grade!r}, but a grade is a whole number")
    return int(grade)
