"""latefold on a database, against the usual recipe on the same database.

    python -m benchmarks.stores pgvector [--data scifact] [--url URL] [--queries 100] [--singly]

The usual recipe is fastembed's MUVERA encoding in the database's ANN index, float token vectors fetched from
the database, and a NumPy rerank. Each rival's shortlist is lengthened until it reaches latefold's recall.
Then the systems take turns, ten queries each, one at a time and on one thread of ours; the database has the
same threads for all. Builds are kept, so only the first run is slow.

With `--singly` there are no rivals, and documents arrive one at a time into an empty index.

To add a store, write `benchmarks/recipes/<store>.py` with:
- `serve(folder)`: a context manager that gives the URL of a private database kept in `folder`;
- `RIVALS`: for each rival's name, a class like `Rival` below.
"""

import argparse
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from typing import NamedTuple, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

import latefold

from . import datasets
from .collection import CACHE, Collection
from .measure import table

K = 10
DEPTHS = (*range(20, 200, 10), *range(200, 1000, 50), *range(1000, 3001, 250))
Search = Callable[[np.ndarray], Sequence[str]]


class Rival(Protocol):
    def __init__(self, url: str, name: str, data: Collection) -> None:
        """Build the table `name`, unless it is there already."""

    def search(self, query: np.ndarray, depth: int) -> Sequence[str]:
        """The top K ids, from a shortlist of `depth`."""

    def size(self) -> int | None: ...


def rerank(query: np.ndarray, ids: Sequence[str], documents: Sequence[np.ndarray]) -> list[str]:
    """The usual recipe's last step."""
    scores = np.array([(query @ tokens.T).max(axis=1).sum() for tokens in documents])
    return [ids[position] for position in np.argsort(-scores)[:K]]


class Entry(NamedTuple):
    system: str
    setting: str
    search: Search
    bytes: int | None


def _race(data: Collection, entries: list[Entry], count: int) -> list[tuple[str, ...]]:
    """Taking turns spreads the machine's moods evenly."""
    found, times = [[] for _ in entries], np.zeros(len(entries))
    for entry in entries:
        entry.search(data.queries[-1])
    for first in range(0, count, 10):
        for at, entry in enumerate(entries):
            start = time.perf_counter()
            found[at] += map(entry.search, data.queries[first : min(first + 10, count)])
            times[at] += time.perf_counter() - start
    return [
        (
            *entry[:2],
            f"{data.recall(hits):.3f}",
            f"{len(hits) / spent:.1f}",
            f"{entry.bytes / 1e6:,.0f}" if entry.bytes else "unknown",
        )
        for entry, hits, spent in zip(entries, found, times, strict=True)
    ]


def _ours(index: latefold.Index, data: Collection, step: int) -> Entry:
    if (held := len(index)) < len(data.ids):
        start = time.perf_counter()
        for first in range(held, len(data.ids), step):
            index.add(data.ids[first : first + step], data.documents[first : first + step])
        print(f"{(time.perf_counter() - start) / (len(data.ids) - held) * 1000:.1f} ms to add a document")
    driver = index.store.driver  # `info` counts only the tokens where the database does not tell
    size = driver.size(*driver.generations())
    return Entry("latefold", "defaults", lambda query: [hit.id for hit in index.search(query, K)], size)


def _matched(name: str, rival: Rival, ours: Entry, data: Collection, count: int) -> Entry:
    """At the longest shortlist that does not beat latefold's recall, which favours the rival."""

    def recall(search: Search) -> float:
        return data.recall(list(map(search, data.queries[:count])))

    target = recall(ours.search)
    first = bisect_right(DEPTHS, target, key=lambda depth: recall(partial(rival.search, depth=depth)))
    depth = DEPTHS[max(0, first - 1)]
    return Entry(name, f"{depth} candidates", partial(rival.search, depth=depth), rival.size())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store", help="a module in benchmarks/recipes")
    parser.add_argument("--data", default="scifact", help="as benchmarks/datasets.py describes")
    parser.add_argument("--url", help="a server to use in place of a private database")
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--singly", action="store_true")
    args = parser.parse_args()
    recipe, data = import_module(f".recipes.{args.store}", __package__), datasets.load(args.data)
    name = "singly_" * args.singly + "".join(filter(str.isalnum, data.name))[:24]
    folder = CACHE / "stores" / f"{args.store}-{name}"  # an embedded database loads all that it holds
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        nullcontext(args.url) if args.url else recipe.serve(folder) as url,
        threadpool_limits(1),
        latefold.Index(f"{url}{'&' if '?' in url else '?'}table=ours_{name}", threads=1) as index,
    ):
        entries = [_ours(index, data, 1 if args.singly else len(data.ids))]
        for number, (title, rival) in enumerate({} if args.singly else recipe.RIVALS.items()):
            entries.append(
                _matched(title, rival(url, f"rival{number}_{name}", data), entries[0], data, args.queries)
            )
        rows = _race(data, entries, args.queries)
    header = "System", "Setting", f"Recall@{K}", "Queries a second", "MB"
    print(table(f"{data.name} on {args.store}", header, rows))


if __name__ == "__main__":
    main()
