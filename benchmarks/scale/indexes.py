"""Build and search latefold's indexes in a worker. Uses only calls that a baseline has too."""

import json
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from time import perf_counter, process_time

import numpy as np

import latefold

from ..shards import Shards

Queries = list[np.ndarray]


def counter(file: str, name: str) -> int:
    """A number that Linux keeps for this process, in /proc/self/`file`."""
    return int(re.findall(rf"^{name}:\s+(\d+)", Path("/proc/self", file).read_text(), re.MULTILINE)[0])


@contextmanager
def _peak_memory(cost: dict) -> Iterator[None]:
    """Private memory only: the kernel can take back the pages of a mapped file."""
    done, cost["memory"] = threading.Event(), 0

    def watch() -> None:
        while not done.wait(0.02):
            cost["memory"] = max(cost["memory"], counter("status", "RssAnon") << 10)

    threading.Thread(target=watch).start()
    try:
        yield
    finally:
        done.set()


def load_kernels(documents: Shards, bits: int = 8) -> None:
    """Those that a small index needs."""
    some = list(islice(documents, 1000))
    with latefold.Index(token_bits=bits, threads=1) as index:
        index.add(map(str, range(len(some))), some)
        index.search(some[0])


def build(documents: Shards, bits: int, step: int, folder: Path) -> None:
    """Index the documents in adds of `step`, and note the cost. Reading the shards is no part of that."""
    shutil.rmtree(folder, ignore_errors=True)  # what a stopped build left
    load_kernels(documents, bits)
    start = process_time()
    for _ in documents:
        pass
    reading = process_time() - start

    cost, adds, stream, start = {}, [], iter(documents), process_time()
    with _peak_memory(cost), latefold.Index(folder / "index", token_bits=bits, threads=1) as index:
        for first in range(0, documents.count, step):
            began, ids = perf_counter(), map(str, range(first, min(first + step, documents.count)))
            index.add(ids, islice(stream, step))
            adds.append(perf_counter() - began)
        info = index.info()
    cost |= {"cpu_seconds": process_time() - start - reading, "add_seconds": adds, "info": info}
    cost["version"] = latefold.__version__
    (folder / "cost.json").write_text(json.dumps(cost), encoding="utf-8")


@cache
def opened(place: Path | str) -> latefold.Index:
    """The index that `build` left in a folder, or the one at a URL. It stays open until the worker ends."""
    if isinstance(place, Path):
        return latefold.Index(place / "index", threads=1, create=False)
    return latefold.Index(place, threads=1)


def timed(index: latefold.Index, queries: Queries, **options: float) -> tuple[float, list[list[int]]]:
    """Milliseconds a query, asked one at a time, and the documents that each found."""
    start = perf_counter()
    results = [index.search(query, **options) for query in queries]
    milliseconds = (perf_counter() - start) / len(queries) * 1e3
    return milliseconds, [[int(hit.id) for hit in hits] for hits in results]


def search(place: Path | str, queries: Queries, **options: float) -> tuple[float, list[list[int]]]:
    return timed(opened(place), queries, **options)
