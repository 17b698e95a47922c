"""Latency from 10,000 to a million synthetic documents, beside FAISS: `python -m benchmarks.scale`.

Documents are spliced from spans of real token vectors. Builds are cached; one thread throughout.
With `--store pgvector`, or another module of benchmarks/recipes, the index is in that database instead.
"""

import argparse
import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import latefold

from .collection import CACHE, cached
from .datasets import load
from .measure import seconds, table
from .spliced import Spliced

QUERIES = 40  # from each source
TARGET = 0.95


def private_memory() -> int:
    return int(re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def build_ours(sources: list[str], count: int, folder: Path) -> None:
    documents = Spliced([load(source) for source in sources], count)
    latefold.Index().add(["warm"], [documents[0]])
    peak, done, start = 0, threading.Event(), time.process_time()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            peak = max(peak, private_memory())

    threading.Thread(target=watch).start()
    with latefold.Index(folder / "index", threads=1) as index:
        index.add(map(str, range(count)), iter(documents))
        done.set()
        cost = {"seconds": time.process_time() - start, "memory": peak, "bytes": index.info()["bytes"]}
    (folder / "cost.json").write_text(json.dumps(cost))


def in_own_process(work: Callable, *arguments: object) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(work, *arguments).result()


def exact_top(index: latefold.Index, documents: Spliced, queries: list[np.ndarray]) -> list[list[int]]:
    """The best 10 by float MaxSim, of the best 40 when every document's 8-bit tokens are scored."""
    tops = []
    for query, hits in zip(queries, index.search_many(queries, 40, recall=1.0), strict=True):
        found = [int(hit.id) for hit in hits]
        tops.append([found[i] for i, _ in latefold.rerank(query, [documents[n] for n in found], 10)])
    return tops


def ours(
    index: latefold.Index, queries: list[np.ndarray], truth: np.ndarray, **options: int
) -> tuple[float, float]:
    """Recall, and milliseconds a query."""
    found = [[int(hit.id) for hit in hits] for hits in index.search_many(queries, **options)]
    recall = np.mean([np.isin(top, hits).mean() for top, hits in zip(truth, found, strict=True)])
    return recall, seconds(lambda: [index.search(query, **options) for query in queries]) / len(queries) * 1e3


def faiss_pipelines(
    documents: Spliced, queries: list[np.ndarray], truth: np.ndarray, folder: Path, factories: Sequence[str]
) -> Iterator[tuple[float, str]]:
    """Milliseconds a query at TARGET, for each index and probe count that reaches it.

    The encoding is fastembed's, made by latefold's faster copy of it. The rerank is NumKong's, taken to be
    exact, and neither encoding the query nor fetching and packing the candidates is timed.
    """
    import faiss
    import numkong

    from latefold.compat.fastembed import Muvera

    faiss.omp_set_num_threads(1)
    count, muvera = len(documents), Muvera(queries[0].shape[1], k_sim=4, dim_proj=32)

    def encoded(first: int, size: int) -> np.ndarray:
        rows = np.stack(
            [muvera.process_document(documents[n]) for n in range(first, min(first + size, count))]
        )
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)

    def build(factory: str, path: Path) -> None:
        index = faiss.index_factory(muvera.embedding_size, factory, faiss.METRIC_INNER_PRODUCT)
        index.train(encoded(0, 10_000))
        for first in range(0, count, 10_240):
            index.add(encoded(first, 10_240))
        faiss.write_index(index, str(path))

    packed = [numkong.maxsim_pack(documents[n].astype(np.float16)) for n in range(2000)]
    score = partial(numkong.maxsim_packed, numkong.maxsim_pack(queries[0].astype(np.float16)))
    a_candidate = seconds(lambda: list(map(score, packed))) / len(packed)
    folded = np.stack([muvera.process_query(query) for query in queries]).astype(np.float32)
    for factory in factories:
        index = faiss.read_index(str(cached(folder / f"{factory}.faiss", partial(build, factory))))
        for probes in (index.nlist // 8, index.nlist // 4, index.nlist // 2) if "IVF" in factory else (None,):
            options = {"params": faiss.SearchParametersIVF(nprobe=probes)} if probes else {}
            lists = index.search(folded, count // 4, **options)[1]
            ranks = [
                [*np.flatnonzero(row == n), count][0]
                for row, top in zip(lists, truth, strict=True)
                for n in top
            ]
            if (depth := int(np.quantile(ranks, TARGET, method="higher")) + 1) <= count:
                search = partial(index.search, k=depth, **options)
                scan = seconds(lambda search=search: [search(row[None]) for row in folded[::8]]) / len(
                    folded[::8]
                )
                probed = f", {probes} probes" if probes else ""
                yield (scan + depth * a_candidate) * 1e3, f"{factory}{probed}, {depth:,} candidates"


def in_database(
    store: str, folder: Path, documents: Spliced, queries: list[np.ndarray], truth: np.ndarray
) -> list[str]:
    serving = import_module(f".recipes.{store}", __package__).serve(folder / store)
    with serving as url, latefold.Index(url, threads=1) as index:
        if len(index) != len(documents):
            index.add(map(str, range(len(documents))), iter(documents))
        recall, milliseconds = ours(index, queries, truth)
        return [
            f"{len(index):,}",
            f"{index.info()['bytes'] / 1e6:,.0f}",
            f"{recall:.3f}",
            f"{milliseconds:.0f}",
        ]


def row(sources: list[str], count: int, factories: Sequence[str], store: str | None) -> list[str]:
    collections = [load(source) for source in sources]
    documents, queries = (
        Spliced(collections, count),
        [q for data in collections for q in data.queries[:QUERIES]],
    )
    folder = CACHE / "scale" / f"{'+'.join(data.folder.name for data in collections)}-{count}"
    built = cached(folder / "latefold", partial(in_own_process, build_ours, sources, count))
    cost = json.loads((built / "cost.json").read_text())
    with latefold.Index(built / "index", threads=1) as index:
        truth = np.load(
            cached(folder / "truth.npy", lambda to: np.save(to, exact_top(index, documents, queries)))
        )
        if store:
            return in_database(store, folder, documents, queries, truth)
        recall, milliseconds = ours(index, queries, truth)
    peer = (
        min(faiss_pipelines(documents, queries, truth, folder, factories), default=None)
        if factories
        else None
    )
    return [
        f"{count:,}",
        f"{cost['seconds']:.0f}",
        f"{cost['memory'] / 2**20:,.0f}",
        f"{cost['bytes'] / 1e6:,.0f}",
        f"{recall:.3f}",
        f"{milliseconds:.2f}",
        f"{peer[0]:.1f} ({peer[1]})" if peer else "",
        f"{peer[0] / milliseconds:.1f}x" if peer else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--sources", nargs="+", default=["scifact", "selqa"])
    parser.add_argument(
        "--faiss", nargs="*", default=["RaBitQfs", "IVF256,RaBitQfs"], help="index factory strings"
    )
    parser.add_argument("--store", help="a module in benchmarks/recipes")
    args = parser.parse_args()
    header = "Documents|Build CPU s|Private MiB|MB on disk|Recall@10|ms|Best FAISS pipeline at 0.95, ms|Ratio"
    header = "Documents|MB|Recall@10|ms" if args.store else header
    with threadpool_limits(1):
        rows = [row(args.sources, count, args.faiss, args.store) for count in args.counts]
    print(table("Synthetic documents of about 60 tokens, default settings", header.split("|"), rows))


if __name__ == "__main__":
    main()
