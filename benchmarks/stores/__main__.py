"""latefold on a database, against the usual recipe on the same database.

    python -m benchmarks.stores pgvector [--data scifact] [--url URL] [--queries 100] [--baseline SRC]

The usual recipe is fastembed's MUVERA encoding in the database's ANN index, float token vectors fetched from
the database, and a NumPy rerank. Each rival's shortlist is lengthened until it reaches latefold's recall.
Then the systems take turns, ten queries each, one at a time and on one thread of ours; the database has the
same threads for all. Builds are kept, so only the first run is slow.

`--baseline` adds another version of latefold, from its src folder. With `--singly` there are no rivals, and
documents arrive one at a time into an empty index.

To add a store, write `benchmarks/recipes/<store>.py` with:
- `serve(folder)`: a context manager that gives the URL of a private database kept in `folder`;
- `RIVALS`: for each rival's name, a class like `Rival` in `__init__.py`.
"""

import argparse
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from .. import datasets
from ..collection import CACHE, Collection
from ..measure import table
from ..scale.indexes import opened
from ..scale.workers import worker
from . import K, Rival
from .turns import filled, our_turn, timed

DEPTHS = (*range(20, 200, 10), *range(200, 1000, 50), *range(1000, 3001, 250))
Turn = Callable[[Sequence[np.ndarray]], tuple[float, list[Sequence[str]]]]  # gives its seconds and its hits


class Entry(NamedTuple):
    system: str
    setting: str
    turn: Turn
    bytes: int | None


def _race(data: Collection, entries: list[Entry], count: int) -> list[tuple[str, ...]]:
    """Taking turns spreads the machine's moods evenly."""
    found, times = [[] for _ in entries], np.zeros(len(entries))
    for entry in entries:
        entry.turn(data.queries[-10:])
    for first in range(0, count, 10):
        for at, entry in enumerate(entries):
            seconds, hits = entry.turn(data.queries[first : min(first + 10, count)])
            times[at] += seconds
            found[at] += hits
    return [
        (
            *entry[:2],
            f"{data.recall(hits):.3f}",
            f"{len(hits) / spent:.1f}",
            f"{entry.bytes / 1e6:,.0f}" if entry.bytes else "unknown",
        )
        for entry, hits, spent in zip(entries, found, times, strict=True)
    ]


def _baseline(process: Executor, url: str, data: Collection) -> Entry:
    size = process.submit(filled, url, data.folder, len(data.ids)).result()
    return Entry("baseline", "defaults", lambda some: process.submit(our_turn, url, some).result(), size)


def _matched(name: str, rival: Rival, ours: Entry, data: Collection, count: int) -> Entry:
    """At the longest shortlist that does not beat latefold's recall, which favours the rival."""

    def recall(depth: int) -> float:
        return data.recall([rival.search(query, depth) for query in data.queries[:count]])

    target = data.recall(ours.turn(data.queries[:count])[1])
    first = bisect_right(DEPTHS, target, key=recall)
    depth = DEPTHS[max(0, first - 1)]
    return Entry(
        name, f"{depth} candidates", partial(timed, partial(rival.search, depth=depth)), rival.size()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store", help="a module in benchmarks/recipes")
    parser.add_argument("--data", default="scifact", help="as benchmarks/datasets.py describes")
    parser.add_argument("--url", help="a server to use in place of a private database")
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--alone", action="store_true", help="leave out the rivals")
    parser.add_argument("--singly", action="store_true")
    parser.add_argument("--baseline", type=Path, help="the src folder of another version")
    args = parser.parse_args()
    recipe, data = import_module(f"..recipes.{args.store}", __package__), datasets.load(args.data)
    name = "singly_" * args.singly + "".join(filter(str.isalnum, data.name))[:24]
    folder = CACHE / "stores" / f"{args.store}-{name}"  # an embedded database loads all that it holds
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (
        nullcontext(args.url) if args.url else recipe.serve(folder) as url,
        threadpool_limits(1),
        opened(ours := f"{url}{'&' if '?' in url else '?'}table=ours_{name}"),
        worker(args.baseline) as process,
    ):
        size = filled(ours, data.folder, 1 if args.singly else len(data.ids))
        entries = [Entry("latefold", "defaults", partial(our_turn, ours), size)]
        if args.baseline:
            entries.append(_baseline(process, ours.replace("table=ours_", "table=base_"), data))
        for number, (title, rival) in enumerate({} if args.singly or args.alone else recipe.RIVALS.items()):
            entries.append(
                _matched(title, rival(url, f"rival{number}_{name}", data), entries[0], data, args.queries)
            )
        rows = _race(data, entries, args.queries)
    header = "System", "Setting", f"Recall@{K}", "Queries a second", "MB"
    print(table(f"{data.name} on {args.store}", header, rows))


if __name__ == "__main__":
    main()
