"""Fill and time an index, here or in a worker. Uses only calls that a baseline has too."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..collection import Collection
from ..scale.indexes import opened
from . import K

Search = Callable[[np.ndarray], Sequence[str]]


def timed(search: Search, queries: Sequence[np.ndarray]) -> tuple[float, list[Sequence[str]]]:
    start = time.perf_counter()
    found = list(map(search, queries))
    return time.perf_counter() - start, found


def filled(url: str, folder: Path, step: int) -> int | None:
    """Add the collection in `folder` to the index at `url`, and give its bytes."""
    index, data = opened(url), Collection(folder)
    if (held := len(index)) < len(data.ids):
        start = time.perf_counter()
        for first in range(held, len(data.ids), step):
            index.add(data.ids[first : first + step], data.documents[first : first + step])
        print(f"{(time.perf_counter() - start) / (len(data.ids) - held) * 1000:.1f} ms to add a document")
    driver = index.store.driver  # `info` counts only the tokens where the database does not tell
    return driver.size(*driver.generations())


def our_turn(url: str, queries: Sequence[np.ndarray]) -> tuple[float, list[Sequence[str]]]:
    return timed(lambda query: [hit.id for hit in opened(url).search(query, K)], queries)
