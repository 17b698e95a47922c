"""The same documents and queries in a database, which a module of benchmarks/recipes serves."""

from importlib import import_module
from pathlib import Path

import latefold

from ..shards import Shards
from .indexes import Queries, timed
from .truth import Truth


def row(store: str, folder: Path, documents: Shards, queries: Queries, truth: Truth) -> list[str]:
    """Passages, MB, recall and milliseconds a query."""
    serving = import_module(f"..recipes.{store}", __package__).serve(folder)
    with serving as url, latefold.Index(url, threads=1) as index:
        if len(index) != documents.count:
            index.add(map(str, range(documents.count)), documents)
        timed(index, queries)
        milliseconds, found = timed(index, queries)
        size = index.info()["bytes"] / 1e6
    return [f"{documents.count:,}", f"{size:,.0f}", f"{truth.recall(found):.3f}", f"{milliseconds:.0f}"]
