"""The search that every database shares, on a stand-in for a poor ANN index."""

from zlib import crc32

import oracle
import pytest

from latefold import Index


@pytest.mark.parametrize("graph", [False, True])
def test_a_graph_that_loses_the_best_rows_is_searched_wider(tmp_path, monkeypatch, graph):
    pytest.importorskip("lancedb")
    documents, queries = oracle.topical(1, 3000), oracle.topical(2, 30, tokens=8)
    ids = oracle.names(len(documents))
    with Index(f"lancedb://{tmp_path}") as index:
        index.add(ids, documents)
        driver, nearest = index.store.driver, index.store.driver.nearest

        def lossy(generation, query, limit, where):
            """It loses a fifth of all rows at a limit of 300, and ever fewer past that."""
            keys, estimates = nearest(generation, query, 3 * limit, where)
            kept = [at for at, key in enumerate(keys) if crc32(key.encode()) / 2**32 > 60 / limit][:limit]
            return [keys[at] for at in kept], estimates[kept]

        monkeypatch.setattr(driver, "nearest", lossy)
        monkeypatch.setattr(driver, "graph", graph)
        monkeypatch.setattr(driver, "min_limit", 1)
        recall = oracle.recall(index.search_many(queries), oracle.score_table(queries, documents), ids)
    assert recall >= 0.93 if graph else recall < 0.9
