"""The search that every database shares, on a stand-in for a poor ANN index."""

from zlib import crc32

import numpy as np
import oracle
import pytest

from benchmarks.recall import scratch_table
from latefold import Index
from latefold.stores.remote import search, shortlist
from latefold.stores.remote.strata import Stratum


@pytest.mark.parametrize("graph", [False, True])
def test_a_graph_that_loses_the_best_rows_is_searched_wider(tmp_path, monkeypatch, graph):
    pytest.importorskip("lancedb")
    documents, queries = oracle.topical(1, 3000), oracle.topical(2, 30, tokens=8)
    ids = oracle.names(len(documents))
    with Index(f"lancedb://{tmp_path}") as index:
        driver, nearest = index.store.driver, index.store.driver.nearest
        monkeypatch.setattr(driver, "prunes", False)
        index.add(ids, documents)

        def lossy(generation, query, limit, where):
            """It loses a fifth of all rows at a limit of 300, and ever fewer past that."""
            keys, estimates = nearest(generation, query, 3 * limit, where)
            kept = [at for at, key in enumerate(keys) if crc32(key.encode()) / 2**32 > 60 / limit][:limit]
            return [keys[at] for at in kept], estimates[kept]

        monkeypatch.setattr(driver, "nearest", lossy)
        monkeypatch.setattr(driver, "graph", graph)
        recall = oracle.recall(index.search_many(queries), oracle.score_table(queries, documents), ids)
    assert recall >= 0.93 if graph else recall < 0.9


@pytest.fixture
def large(postgres, monkeypatch):
    """An index of more passages than a search may score, and the keys that searches fetch from it."""
    documents, fetched = oracle.topical(1, 2000), set()
    for module in search, shortlist:
        monkeypatch.setattr(module, "MOST_SCORED", 1000)
    with Index(scratch_table(postgres.url)) as index:
        index.add(oracle.names(len(documents)), documents, metadata=[{"n": n} for n in range(len(documents))])
        fetch = index.store.driver.fetch

        def counted(generation, keys, fields):
            fetched.update(keys if {"record", "coarse"} & set(fields) else ())
            return fetch(generation, keys, fields)

        monkeypatch.setattr(index.store.driver, "fetch", counted)
        yield index, fetched


def test_a_useless_shortlist_of_a_large_table_is_an_error_and_not_a_fetch_of_every_row(large, monkeypatch):
    (index, fetched), [query] = large, oracle.topical(2, 1, tokens=8)
    nearest, exact = index.store.driver.nearest, index.search(query, recall=1.0)
    noise = np.random.default_rng(0).normal(size=index.info()["encoding_size"]).astype(np.float32)
    monkeypatch.setattr(
        index.store.driver,
        "nearest",
        lambda name, _, *rest: nearest(name, noise / np.linalg.norm(noise), *rest),
    )
    fetched.clear()
    with pytest.raises(ValueError, match=r"more than 1,000 passages match.*recall=1\.0"):
        index.search(query)
    assert len(fetched) <= 500
    assert index.search(query, recall=1.0) == exact
    where = {"n": {"$lt": 900}}
    assert index.search(query, 1, where=where) == index.search(query, 1, where=where, recall=1.0)


def test_a_large_table_gives_ordinary_searches_and_those_with_few_matches(large):
    (index, fetched), queries = large, oracle.topical(2, 10, tokens=8)
    assert all(len(hits) == 10 for hits in index.search_many(queries))
    # The database cannot test a position in a list, so it passes every row.
    index.update([oracle.names(2000)[7]], set={"list": [1, 2]})
    index.update(where={"n": {"$ne": 7}}, set={"list": [2, 1]})
    fetched.clear()
    assert len(index.search(queries[0], where={"list.0": 1})) == len(fetched) == 1


def test_a_stratum_whose_count_is_far_too_low_is_searched_whole(large, monkeypatch):
    (index, _), queries = large, oracle.topical(2, 5, tokens=8)
    monkeypatch.setattr(search, "divide", lambda *_: ([Stratum(None, 1)], set()))
    assert index.search_many(queries, 1) == index.search_many(queries, 1, recall=1.0)
