"""Each stage of a search against what the machine can do, on one thread: `python -m benchmarks.rooflines`."""

import argparse
import tempfile

import numpy as np
from threadpoolctl import threadpool_limits

from latefold import Index
from latefold.core.tokens import token_sets
from latefold.kernels.fold import fold
from latefold.kernels.records import score_records
from latefold.stores.local.search import view_of
from latefold.stores.protocol import Search

from .datasets import Collection, load
from .measure import seconds, table

DEPTH = 60


def row(data: Collection, index: Index) -> list[str]:
    search, queries = Search(10, 0.95, None, None, DEPTH), token_sets(data.queries, "query")
    view = view_of(index.store.snapshot, search)
    plan, count = view.plan(search).scan.plan, len(queries)
    records = np.concatenate([segment.addresses for segment in view.segments])
    lengths = np.concatenate([segment.lengths for segment in view.segments]).astype(np.int64)
    drawn = np.random.default_rng(0).integers(len(records), size=(count, DEPTH))
    encoding, columns = np.empty((1, plan.size), np.float32), []

    def folding(counting: bool = False) -> None:
        for item in range(count):
            fold(plan, queries.addresses[item : item + 1], queries.lengths[item : item + 1], True, encoding)
            if counting:
                columns.append(np.count_nonzero(encoding) / 8)

    def rerank(rows: np.ndarray) -> tuple[float, float]:
        """Seconds a query, and tokens a second."""
        calls = list(zip(queries.addresses, queries.lengths, records[rows], lengths[rows], strict=True))
        taken = seconds(lambda: [score_records(view.trained.tokens.layout, *call) for call in calls])
        return taken / count, lengths[rows].sum() / taken

    folding(counting=True)
    folded, (reranked, rate) = seconds(folding) / count, rerank(drawn)
    peak = rerank(np.full_like(drawn, lengths.argmax()))[1]  # one record, which stays in cache
    whole = seconds(lambda: index.search_many(data.queries, candidates=DEPTH)) / count
    single = seconds(lambda: [index.search(query, candidates=DEPTH) for query in data.queries]) / count
    rest, block = whole - folded - reranked, np.ones(1 << 26, np.int32)
    bandwidth = block.nbytes / seconds(block.max)
    scanned = np.mean(columns) * view.total / rest
    return [
        *(f"{each * 1e6:.0f}" for each in (folded, rest, reranked, single - whole)),
        f"{scanned / 1e9:.0f} of {bandwidth / 1e9:.0f} GB/s",
        f"{rate * 32 * data.dim / 1e9:.0f} of {peak * 32 * data.dim / 1e9:.0f} GMAC/s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", metavar="SOURCE", default=["scifact", "selqa"])
    rows = []
    for data in map(load, parser.parse_args().sources):
        with threadpool_limits(1), tempfile.TemporaryDirectory() as folder, Index(folder, threads=1) as index:
            index.add(data.ids, data.documents)
            rows.append([data.name, *row(data, index)])
    header = "Collection", "Fold", "Scan and select", "Rerank", "Call", "Scan's rate", "Rerank's rate"
    print(table(f"Microseconds a query, at {DEPTH} candidates", header, rows))


if __name__ == "__main__":
    main()
