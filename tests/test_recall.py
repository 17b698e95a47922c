"""Recall against exact float MaxSim, on real ColBERTv2 vectors."""

import runpy

import numpy as np
import oracle
import pytest

import latefold


@pytest.fixture(scope="module", params=["scifact", "selqa"])
def collection(request, shared):
    data = runpy.run_path(shared / "data" / "vectors.py")["load"](request.param)
    return np.split(data["tokens"], data["offsets"][1:-1]), list(data["queries"][:100])


@pytest.mark.parametrize("narrow", [False, True], ids=["spread", "cone"])
def test_recall_follows_the_dial(collection, narrow):
    documents, queries = (oracle.cone(sets, 0) if narrow else sets for sets in collection)
    ids, index = oracle.names(len(documents)), latefold.Index()
    index.add(ids, documents)
    table = [latefold.maxsim(query, documents) for query in queries]  # test_scoring holds this to NumPy
    low, default, high, every = (
        oracle.recall(index.search_many(queries, **options), table, ids)
        for options in ({"recall": 0.9}, {}, {"recall": 0.99}, {"recall": 1.0})
    )
    assert every >= 0.985  # what 8-bit tokens allow
    assert low >= 0.89 and default >= 0.94 and high >= every - 0.015
    assert low < default < high


def kept(documents, queries, folder, device=None):
    """How many of the ten that a full search finds a default one does, on average."""
    with latefold.Index(folder) as index:
        index.add(oracle.names(len(documents)), documents)
        exact = [{hit.id for hit in hits} for hits in index.search_many(queries, recall=1.0)]
    with latefold.Index(folder, device=device) as index:
        found = zip(exact, index.search_many(queries), strict=True)
        return np.mean([sum(hit.id in best for hit in hits) for best, hits in found])


@pytest.mark.parametrize("seed", [1, 2])
def test_queries_that_share_a_direction_which_the_documents_lack(collection, seed, tmp_path):
    assert kept(collection[0], oracle.cone(collection[1], seed), tmp_path) >= 9.4


@pytest.mark.parametrize("collection", ["selqa"], indirect=True)
@pytest.mark.parametrize(("device", "floor"), [(None, 9.4), ("cpu", 9.55)])  # a device doubles its depth
def test_queries_that_crowd_into_a_few_buckets(collection, device, floor, tmp_path):
    axis = oracle.random_sets(5, [2], 128)[0][1]  # most directions do no harm, but this one does
    queries = [oracle.unit(tokens / 2 + axis) for tokens in collection[1]]
    assert kept(collection[0], queries, tmp_path, device) >= floor
