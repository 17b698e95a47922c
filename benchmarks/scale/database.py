"""The same documents and queries in a database, which a module of benchmarks/recipes serves.

Each version of latefold has a database and a process of its own, and they take turns.
"""

import zlib
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from time import perf_counter

from ..shards import Shards
from .builds import Builds
from .indexes import opened, search
from .workers import worker

_TURN = 20  # queries


def _fill(url: str, documents: Shards, adds: int) -> tuple[list[float], int]:
    """Milliseconds a passage for each add, unless an earlier run made them, and the index's bytes."""
    index, step, stream, times = opened(url), -(-documents.count // adds), iter(documents), []
    for first in range(0, documents.count, step) if len(index) != documents.count else ():
        start, ids = perf_counter(), list(map(str, range(first, min(first + step, documents.count))))
        index.add(ids, islice(stream, step))
        times.append((perf_counter() - start) / len(ids) * 1e3)
    return times, index.info()["bytes"]


def rows(store: str, builds: Builds, baseline: Path | None) -> list[list[str]]:
    """Ours is filled by two adds, to time one into an index that is not empty."""
    recipe, queries, truth = import_module(f"..recipes.{store}", __package__), builds.queries, builds.truth()
    versions = {"latefold": (store, None, 2)}
    if baseline:
        versions["baseline"] = f"{store}-{zlib.crc32(bytes(baseline)):08x}", baseline, 1
    with ExitStack() as stack:
        costs, runs = {}, {}
        for name, (folder, tree, adds) in versions.items():
            url = stack.enter_context(recipe.serve(builds.folder / folder))
            process = stack.enter_context(worker(tree))
            costs[name] = process.submit(_fill, url, builds.documents, adds).result()
            runs[name] = partial(process.submit, search, url)
        for run in runs.values():
            run(queries).result()
        spent, found = dict.fromkeys(runs, 0.0), {name: [] for name in runs}
        for first in range(0, len(queries), _TURN):
            for name, run in runs.items():
                milliseconds, hits = run(queries[first : first + _TURN]).result()
                spent[name] += milliseconds * len(hits) / len(queries)
                found[name] += hits
    return [
        [
            f"{builds.count:,}",
            name,
            f"{size / 1e6:,.0f}",
            ", then ".join(f"{each:.2f}" for each in times),
            f"{truth.recall(found[name]):.3f}",
            f"{spent[name]:.0f}",
        ]
        for name, (times, size) in costs.items()
    ]
