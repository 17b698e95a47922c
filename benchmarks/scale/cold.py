"""An index larger than memory: opening and searching one whose files are not in the page cache."""

import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

import latefold

from ..shards import Shards
from .indexes import Queries, counter, load_kernels, search


def _evict(folder: Path) -> None:
    """Linux keeps pages that any process has mapped, so the index must be open nowhere."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fdatasync(file)  # and it keeps dirty pages
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _used() -> dict[str, float]:
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_majflt
    return {"bytes": counter("io", "read_bytes"), "faults": faults, "ms": perf_counter() * 1e3}


@contextmanager
def _metered(costs: list[dict]) -> Iterator[None]:
    before = _used()
    yield
    costs.append({name: value - before[name] for name, value in _used().items()})


def trial(folder: Path, queries: Queries, documents: Shards, other: Path | None) -> list[dict]:
    """The cost of opening, and then of each query, once another index has loaded the kernels."""
    load_kernels(documents)
    if other:
        search(other, queries)
    _evict(folder)
    costs: list[dict] = []
    with _metered(costs):
        index = latefold.Index(folder / "index", threads=1, create=False)
        len(index)
    with index:
        for query in queries:
            with _metered(costs):
                index.search(query)
    return costs
