"""What pooling text costs and saves, on one thread: `python -m benchmarks.pooling [SOURCE...]`.

Each index is in a folder, has default settings, and holds what `Retriever(pool=...)` stores, less the text.
Times are the thread's CPU time, and the indexes take turns, so other programs disturb them alike.
"""

import argparse
import time
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import ir_measures
import numpy as np
from threadpoolctl import threadpool_limits

from latefold import Document, Index, Passage
from latefold.ingest.pooling import FACTORS, pool_passage

from .collection import Collection
from .datasets import load
from .measure import table

SOURCES = ("scifact", "selqa", "cranfield", "arguana:2500")
K, ROUNDS = 10, 3


def fill(index: Index, data: Collection, factor: int) -> float:
    """Returns the seconds that pooling took."""
    pool_passage(Passage(data.documents[0]), factor)  # which imports SciPy
    start = time.thread_time()
    passages = [pool_passage(Passage(vectors), factor) for vectors in data.documents]
    seconds = time.thread_time() - start
    index.put(Document(id_, [passage]) for id_, passage in zip(data.ids, passages, strict=True))
    index.optimize()
    return seconds


def ndcg(index: Index, data: Collection, self_hits: bool) -> np.ndarray:
    """For each judged query. With `self_hits`, the hit whose id is the query's is dropped."""
    run = {}
    for id_, query in zip(data.query_ids, data.queries, strict=True):
        found = [hit.id for hit in index.search(query, K + self_hits) if not (self_hits and hit.id == id_)]
        run[id_] = {each: -float(rank) for rank, each in enumerate(found)}
    measured = ir_measures.iter_calc([ir_measures.nDCG @ K], data.qrels, run)
    return np.array([value for _, value in sorted((each.query_id, each.value) for each in measured)])


def milliseconds(indexes: list[Index], queries: list[np.ndarray]) -> np.ndarray:
    """For each index, the mean time of a search in its best round."""
    seconds = np.zeros((ROUNDS, len(indexes)))
    for round_, turn in np.ndindex(seconds.shape):
        start = time.thread_time()
        for query in queries:
            indexes[turn].search(query, K)
        seconds[round_, turn] = time.thread_time() - start
    return 1e3 * seconds.min(axis=0) / len(queries)


def rows(data: Collection) -> list[list[object]]:
    with ExitStack() as stack:
        folders = [stack.enter_context(TemporaryDirectory()) for _ in FACTORS]
        indexes = [stack.enter_context(Index(folder, threads=1)) for folder in folders]
        pooling = [fill(index, data, factor) for index, factor in zip(indexes, FACTORS, strict=True)]
        # ArguAna's queries are among its documents. Elsewhere, equal ids are a coincidence.
        scores = [ndcg(index, data, data.name.startswith("arguana")) for index in indexes]
        times = milliseconds(indexes, data.queries)
        sizes = [index.info()["bytes"] for index in indexes]

    def change(score: np.ndarray) -> str:
        """With a 95% confidence interval, paired by query."""
        gains = score - scores[0]
        return f"{gains.mean():+.3f} ± {1.96 * gains.std(ddof=1) / len(gains) ** 0.5:.3f}"

    return [
        [
            f"{data.name} ({len(score)} queries)" if factor == 1 else "",
            factor,
            f"{score.mean():.3f}",
            change(score) if factor > 1 else "",
            f"{size / 1e6:.1f}",
            f"{size / len(data.tokens):.0f}",
            f"{ms:.2f}",
            f"{1e6 * seconds / len(data.tokens):.1f}" if factor > 1 else "",
        ]
        for factor, score, size, ms, seconds in zip(FACTORS, scores, sizes, times, pooling, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", metavar="SOURCE", default=SOURCES)
    collections = list(map(load, parser.parse_args().sources))
    if unjudged := [data.name for data in collections if not data.qrels]:
        parser.error(f"{unjudged[0]} has no judgments: give a collection with qrels/test.tsv")
    with threadpool_limits(1):
        lines = [row for data in collections for row in rows(data)]
    header = ["Collection", "Pool", "nDCG@10", "Change", "MB on disk", "Bytes a token of text"]
    print(table("Pooling", [*header, "Search, ms", "Pooling, µs a token"], lines))


if __name__ == "__main__":
    main()
