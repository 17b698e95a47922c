"""Recall against what was asked, on hard collections: `python -m benchmarks.recall [SOURCE...]`.

A source such as `wikipedia:100000` makes them from that many real passages. The indexes are in memory,
or with `--store` in a database: `postgresql` for a private server, or a URL, where they stay as test_...
"""

import argparse
import secrets
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np

from latefold import Document, Hit, Index, Passage, maxsim

from .datasets import load
from .hard import CASES, Sets
from .measure import table
from .postgres import temporary_server

SETTINGS = list(product((1, 10, 100), (0.9, 0.95, 0.99)))


def scratch_table(url: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}table=test_{secrets.token_hex(4)}"


def indexed(documents: list[Sets], location: str | None = None, **options: object) -> Index:
    index = Index(location, **options)
    index.put(Document(str(id), list(map(Passage, passages))) for id, passages in enumerate(documents))
    return index


def exact_scores(documents: list[Sets], queries: Sets) -> np.ndarray:
    """(queries, documents): float MaxSim with each one's best passage."""
    passages = [tokens for document in documents for tokens in document]
    firsts = np.cumsum([0, *map(len, documents[:-1])])
    return np.array([np.maximum.reduceat(maxsim(query, passages), firsts) for query in queries])


def found(results: list[list[Hit]], exact: np.ndarray, k: int) -> float:
    """The mean share of the exact top k in the first k hits. A document that ties with the k-th counts."""
    kths = np.partition(exact, -k, axis=1)[:, -k]
    rows = zip((hits[:k] for hits in results), exact, kths - 1e-6 * abs(kths), strict=True)
    return float(np.mean([sum(scores[int(hit.id)] >= kth for hit in hits) / k for hits, scores, kth in rows]))


def shortfalls(
    index: Index, documents: list[Sets], queries: Sets, settings: list[tuple[int, float]] = SETTINGS
) -> dict[tuple[int, float], float]:
    """For each k and recall: the recall found, less what was asked or, if lower, what the tokens allow."""
    exact = exact_scores(documents, queries)
    ks = {k for k, _ in settings if k < len(documents)}
    best = index.search_many(queries, max(ks), recall=1.0)
    allowed = {k: found(best, exact, k) for k in ks}
    return {
        (k, recall): found(index.search_many(queries, k, recall=recall), exact, k) - min(recall, allowed[k])
        for k, recall in settings
        if k in allowed
    }


def rows(source: str, names: list[str], asked: slice, url: str | None) -> Iterator[list[object]]:
    data = load(source)
    for name in names:
        documents, queries = CASES[name](data.documents, data.queries[asked], np.random.default_rng(1))
        with indexed(documents, url and scratch_table(url)) as index:
            margins = shortfalls(index, documents, queries)
        yield [name, *(f"{margins[each]:+.3f}" if each in margins else "" for each in SETTINGS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", metavar="SOURCE", default=["cranfield", "arguana"])
    parser.add_argument("--case", action="append", choices=CASES, help="all by default")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--skip", type=int, default=0, help="queries to pass over, such as those tuned on")
    parser.add_argument("--store")
    options = parser.parse_args()
    asked = slice(options.skip, options.skip + options.queries)
    header = ["Case", *(f"k={k}, {recall}" for k, recall in SETTINGS)]
    with ExitStack() as stack:
        url = stack.enter_context(temporary_server()).url if options.store == "postgresql" else options.store
        for source in options.sources:
            title = f"{Path(source).stem}: recall found, less what was asked or what 8-bit tokens allow"
            print(table(title, header, rows(source, options.case or list(CASES), asked, url)), flush=True)


if __name__ == "__main__":
    main()
