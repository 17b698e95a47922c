"""Measure an index: its recall against exact MaxSim, its relevance, its latency and its size."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from time import perf_counter
from typing import Any, Literal

import numpy as np

from ..core.arguments import check_count
from ..index import Index
from ..retriever import Retriever
from . import reference, trec
from .judgments import Judgments, Qrels
from .workload import Queries, Ranking, Workload, index_of, make_workload, ranking

_WARM_UP = 5


@dataclass(frozen=True)
class Report:
    """What `evaluate` measured. Print it, or read its fields."""

    documents: int
    queries: int
    query_kind: str
    k: int
    recall: float
    reference: Literal["stored", "float"]  # MaxSim on the stored tokens, or on the originals
    token_bits: int
    latency_ms: dict[str, float]
    bytes: int
    bytes_per_token: float
    judged_queries: int
    missing_documents: int  # judged relevant, but not in the index
    measures: dict[str, float]
    exact_measures: dict[str, float]  # of the reference's ranking
    run: dict[str, Ranking] = field(repr=False)
    qrels: Qrels = field(repr=False)

    def as_dict(self) -> dict[str, Any]:
        """The figures, ready for JSON."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}

    def write_run(self, path: str | os.PathLike[str]) -> None:
        """Save the hits as a TREC run file. An id with white space in it is percent-encoded."""
        trec.write_run(path, self.run, self.qrels)

    def write_qrels(self, path: str | os.PathLike[str]) -> None:
        """Save the judgments in TREC's form, with ids spelled as `write_run` spells them."""
        if not self.qrels:
            raise ValueError("there are no judgments to save: evaluate with some")
        trec.write_qrels(path, self.run, self.qrels)

    def __str__(self) -> str:
        against = "float MaxSim on the original vectors"
        if self.reference == "stored":
            against = f"exact MaxSim on the stored {self.token_bits}-bit tokens"
        rows = {"documents": f"{self.documents:,}", self.query_kind: f"{self.queries:,}"}
        rows[f"exact top {self.k}"] = f"{self.recall:.4f} found, against {against}"
        if self.measures:
            rows["judged queries"] = f"{self.judged_queries:,}"
        for name, value in self.measures.items():
            rows[name] = f"{value:.4f} (exact: {self.exact_measures[name]:.4f})"
        if self.missing_documents:
            rows["not indexed"] = f"{self.missing_documents:,} of the relevant documents, counted as missed"
        rows["latency"] = ", ".join(f"{name} {ms:.2f} ms" for name, ms in self.latency_ms.items())
        rows["size"] = f"{self.bytes:,} bytes, {self.bytes_per_token:,.1f} a token"
        return "\n".join(f"{label:<15} {value}" for label, value in rows.items())


def evaluate(
    target: Index | Retriever,
    queries: Queries | None = None,
    *,
    qrels: Qrels | None = None,
    originals: Mapping[str, Any] | None = None,
    k: int = 10,
    recall: float = 0.95,
    candidates: int | None = None,
    drop_self: bool = False,
    probes: int = 200,
    seed: int = 0,
) -> Report:
    """Search with `k`, `recall` and `candidates` as `Index.search` takes them, and report the results.

    `queries` are token vectors or, for a Retriever, text, in a dict by id or a list. Without them, `probes`
    are made from stored documents. `qrels` is {query id: {document id: grade}}. The reference is MaxSim on
    the stored tokens, unless `originals` maps every id to the vectors that were added. `drop_self` drops
    the hit whose id is the query's.
    """
    index, k = index_of(target), check_count("k", k)
    if qrels is not None and queries is None:
        raise ValueError("judgments need the queries that they judge: give those too")
    if originals is not None:
        reference.check_originals(index, originals)
    workload = make_workload(target, queries, probes, drop_self, np.random.default_rng(seed))
    judged = None if qrels is None else Judgments(qrels, workload.ids, index)

    found, times = _timed(index, workload, k, recall=recall, candidates=candidates)
    if originals is None:
        scored, exact = found, workload.search(index, k, recall=1.0)
    else:
        scored, exact = reference.float_maxsim(index, originals, workload, found, k)
    run, info = dict(zip(workload.ids, found, strict=True)), index.info()
    return Report(
        documents=info["documents"],
        queries=len(run),
        query_kind=workload.kind,
        k=k,
        recall=reference.mean_recall(scored, exact),
        reference="stored" if originals is None else "float",
        token_bits=info["token_bits"],
        latency_ms={f"p{share}": float(np.percentile(times, share)) for share in (50, 95, 99)},
        bytes=info["bytes"],
        bytes_per_token=info["bytes"] / info["tokens"],
        judged_queries=len(judged.qrels) if judged else 0,
        missing_documents=len(judged.missing) if judged else 0,
        measures=judged.measures(run, k) if judged else {},
        exact_measures=judged.measures(dict(zip(workload.ids, exact, strict=True)), k) if judged else {},
        run=run,
        qrels=judged.qrels if judged else {},
    )


def _timed(index: Index, workload: Workload, k: int, **options: Any) -> tuple[list[Ranking], list[float]]:
    """Each query's hits and its time in milliseconds, after a few searches that load the kernels."""
    fetch_size, found, times = workload.fetch_size(k), [], []
    for query in workload.vectors[-_WARM_UP:]:
        index.search(query, fetch_size, **options)
    for query, excluded in zip(workload.vectors, workload.excluded, strict=True):
        start = perf_counter()
        hits = index.search(query, fetch_size, **options)
        times.append(1000 * (perf_counter() - start))
        found.append(ranking(hits, k, excluded))
    return found, times
