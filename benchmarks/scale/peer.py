"""The FAISS pipelines: fastembed's encoding, a FAISS shortlist, and a rerank by NumKong.

The encoding is made by latefold's faster copy of fastembed's. The peer has every doubt in its favour: it is
tuned on the very queries that are reported, its rerank is taken to be exact, and neither encoding a query nor
fetching and packing its candidates is timed.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from pathlib import Path
from time import perf_counter

import faiss
import numkong
import numpy as np

from latefold.compat.fastembed import Muvera

from ..measure import seconds
from ..shards import Shards
from .indexes import Queries
from .truth import K, Truth

TARGET = 0.945
BATCH = 10_240  # the first one also trains
DEEPEST = 30_000  # candidates, which by then cost more than any scan
TIMED = 40  # queries


def _muvera(tokens: np.ndarray, k_sim: int) -> Muvera:
    return Muvera(tokens.shape[1], k_sim=k_sim, dim_proj=32)


def build(documents: Shards, k_sim: int, factories: Sequence[str], folder: Path) -> None:
    """An index for each factory string, from one pass of folding."""
    muvera, stream = _muvera(next(iter(documents)), k_sim), iter(documents)
    indexes = {
        f: faiss.index_factory(muvera.embedding_size, f, faiss.METRIC_INNER_PRODUCT) for f in factories
    }
    while batch := list(islice(stream, BATCH)):
        encodings = muvera.encoder.documents(batch)
        faiss.normalize_L2(encodings)  # saves candidates
        for index in indexes.values():
            if not index.ntotal:
                index.train(encodings)
            index.add(encodings)
    folder.mkdir(exist_ok=True)
    for factory, index in indexes.items():
        faiss.write_index(index, str(folder / f"{factory}.faiss"))


@cache
def _opened(file: Path) -> faiss.Index:
    return faiss.read_index(str(file))


def _shortlister(file: Path, probes: int | None, depth: int) -> Callable:
    options = {"params": faiss.SearchParametersIVF(nprobe=probes)} if probes else {}
    return partial(_opened(file).search, k=depth, **options)


def _pipelines(file: Path, folded: np.ndarray, truth: Truth) -> Iterator[dict]:
    """For each number of probes that can reach TARGET, the fewest candidates that do."""
    index = _opened(file)
    depth = min(DEEPEST, index.ntotal)
    for probes in [index.nlist * eighths // 8 for eighths in (1, 2, 4, 6)] if "IVF" in file.stem else [None]:
        ranks = np.full((len(folded), K), depth)
        shortlists = _shortlister(file, probes, depth)(folded)[1]
        for row, shortlist, right in zip(ranks, shortlists, truth.right, strict=True):
            places = np.flatnonzero(np.isin(shortlist, right))[:K]
            row[: len(places)] = places
        if (needed := int(np.quantile(ranks, TARGET, method="inverted_cdf")) + 1) <= depth:
            recall = float(np.mean(ranks < needed))
            yield {"factory": file.stem, "probes": probes, "candidates": needed, "recall": recall}


def tune(folder: Path, k_sim: int, queries: Queries, truth: Truth, path: Path) -> None:
    folded = _muvera(queries[0], k_sim).encoder.queries(queries)
    found = [
        each | {"k_sim": k_sim}
        for file in sorted(folder.glob("*.faiss"))
        for each in _pipelines(file, folded, truth)
    ]
    path.write_text(json.dumps(found), encoding="utf-8")


def candidate_ms(documents: Shards, query: np.ndarray) -> float:
    """The time to rerank one candidate that is packed and in the CPU's cache."""
    packed = list(map(numkong.maxsim_pack, islice(documents, 2000)))
    score = partial(numkong.maxsim_packed, numkong.maxsim_pack(query.astype(np.float16)))
    return seconds(lambda: list(map(score, packed)), 0.3) / len(packed) * 1e3


def search(folder: Path, pipeline: dict, queries: Queries, a_candidate: float) -> float:
    """Milliseconds a query, for at most TIMED of them."""
    folded = _muvera(queries[0], pipeline["k_sim"]).encoder.queries(queries[:TIMED])
    file, depth = folder / f"{pipeline['factory']}.faiss", pipeline["candidates"]
    shortlist = _shortlister(file, pipeline["probes"], depth)
    start = perf_counter()
    for row in folded:
        shortlist(row[None])
    return (perf_counter() - start) / len(folded) * 1e3 + depth * a_candidate
