"""Recall from token lists, which are forced on collections that would be too small for them."""

import runpy

import numpy as np
import oracle
import pytest
from numba import njit

from benchmarks import hard
from benchmarks.recall import exact_scores, found, indexed, shortfalls
from latefold import Index
from latefold.kernels.accumulation import sum_of_best
from latefold.search import cost_model

SETTINGS = [(1, 0.95), (10, 0.9), (10, 0.95), (10, 0.99), (100, 0.95)]
CASES = ["as it is", "40 near-copies", "0.1% of tokens x3", "token norms, sigma 0.5", "2 regions", "cone"]
CASES += ["5 and 1,200 tokens", "crowded queries"]


@pytest.fixture(autouse=True)
def forced(monkeypatch):
    """Probes are made to look cheap too, or most strata would simply be scored whole."""
    monkeypatch.setattr(cost_model, "lists_win", lambda shape, dim, rows: rows >= 1000)
    monkeypatch.setattr(cost_model, "_PROBE", 500)


@pytest.fixture(scope="module")
def collection(shared):
    data = runpy.run_path(shared / "data" / "vectors.py")["load"]("selqa")
    return np.split(data["tokens"], data["offsets"][1:-1])[:8000], list(data["queries"][:40])


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_hard_collection(collection, name):
    documents, queries = hard.CASES[name](*collection, np.random.default_rng(0))
    with indexed(documents) as index:
        assert index.info()["listed_passages"] == index.info()["passages"]
        for (k, recall), margin in shortfalls(index, documents, queries, SETTINGS).items():
            assert margin >= -0.01 - 1 / (k * len(queries)), (k, recall)  # one document is sampling noise


def test_filters_deletes_and_fresh_passages_from_another_region(collection, scored):
    passages, queries = collection
    rng, shift = np.random.default_rng(0), 2 * oracle.random_sets(0, [1], 128)[0]
    passages = [*passages[:7500], *(oracle.unit(tokens + shift) for tokens in passages[7500:])]
    queries = [*queries[:30], *(oracle.unit(query + shift) for query in queries[30:])]
    exact, draws = exact_scores([[tokens] for tokens in passages], queries), rng.random(len(passages))
    draws[np.argsort(exact[:10], axis=1)[:, -200:]] = 1  # as a filter on another topic than the query's is
    ids, metadata = oracle.names(len(passages)), [{"draw": draw} for draw in draws.tolist()]
    with Index() as index:
        for some in slice(7500), slice(7500, None):
            index.add(ids[some], passages[some], metadata=metadata[some])
        assert index.info()["listed_passages"] == 7500
        assert found(index.search_many(queries), exact, 10) >= 0.94
        assert np.mean(scored) < len(passages) / 8

        deleted = np.argsort(exact, axis=1)[:, -3:].ravel()
        index.delete(list(map(str, deleted)))
        exact[:, deleted] = -1
        for share in (2, 0.9, 0.3, 0.05, 0.005):
            results = index.search_many(queries, where={"draw": {"$lt": share}})
            assert all(
                draws[int(hit.id)] < share and exact[0, int(hit.id)] != -1 for hits in results for hit in hits
            )
            assert found(results, np.where(draws < share, exact, -1), 10) >= 0.94, share


def test_a_search_that_outgrows_its_workspace_starts_again():
    """Copies tell nothing of each other, so every one of them is scored."""
    same, other = oracle.random_sets(0, [2, 2], 16)
    with Index() as index:
        index.add([*oracle.names(9000), "best"], [same] * 9000 + [oracle.unit(same + other / 8)])
        assert [hits[0].id for hits in index.search_many([other, other], 2)] == ["best", "best"]


def test_each_row_gains_its_best_entry_in_each_run():
    summed, rng = njit(lambda *arguments: sum_of_best(*arguments)), np.random.default_rng(0)
    for limit, count in [(1, 0), (1, 5), (50, 400), (30_000, 5000), (1 << 24, 3000)]:
        rows = rng.choice(rng.integers(limit, size=count // 3 + 1), count).astype(np.uint32)
        gains, runs = rng.random(count, np.float32), np.sort(rng.integers(7, size=count))
        best = {}
        for key, gain in zip(zip(rows.tolist(), runs.tolist(), strict=True), gains.tolist(), strict=True):
            best[key] = max(gain, best.get(key, 0))
        expected = {row: sum(best.get((row, run), 0) for run in range(7)) for row in set(rows.tolist())}
        met, totals = summed(rows, gains, np.cumsum(np.bincount(runs, minlength=7)), limit)
        assert len(met) == len(expected)
        assert dict(zip(met.tolist(), totals.tolist(), strict=True)) == pytest.approx(expected, abs=2e-4)
