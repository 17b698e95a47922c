"""Documents that arrive from a narrow cone which the index has not seen."""

import numpy as np
import oracle
import pytest

from latefold import Index

COUNT = 1500
OLD, NEW = (oracle.cone(oracle.topical(seed, COUNT, 64, 32), seed) for seed in (1, 2))
QUERIES = {age: oracle.cone(oracle.topical(3, 40, 64, 8), seed) for age, seed in [("old", 1), ("new", 2)]}
HELD = dict(zip(oracle.names(COUNT, "old") + oracle.names(COUNT, "new"), OLD + NEW, strict=True))


def add(index, age, start=0, stop=COUNT):
    ids = oracle.names(stop, age)[start:]
    index.add(ids, map(HELD.get, ids))


@pytest.fixture
def check(scored):
    """Assert a default search's recall, and that it scores at most `most` passages a query."""

    def check(index, age, most=COUNT // 3, floor=0.91):
        scored.clear()
        ids, queries = index.ids(), QUERIES[age]
        table = oracle.score_table(queries, [HELD[id] for id in ids])
        assert oracle.recall(index.search_many(queries), table, ids) >= floor
        assert 0 < sum(scored) / len(queries) <= most

    return check


def partitions(index):
    return len(
        {number for live in index.store.snapshot.segments for number in live.segment.partitions[live.alive]}
    )


def test_a_second_cone_gets_a_partition_of_its_own(check, tmp_path):
    with Index(tmp_path) as index:
        add(index, "old")
        add(index, "new")
    with Index(tmp_path) as index:
        check(index, "old")
        check(index, "new")
        assert partitions(index) == 2
        index.delete(oracle.names(COUNT, "old"))
        check(index, "new")
        assert partitions(index) == 1


def test_queries_from_another_cone_than_the_documents(check):
    index = Index()
    add(index, "new")
    check(index, "old", most=COUNT, floor=0.89)  # even recall=1.0 finds only 0.975 of these near ties


def test_a_second_cone_after_the_first_is_deleted(check):
    index = Index()
    add(index, "old")
    index.delete(oracle.names(COUNT - 1, "old"))
    add(index, "new")
    check(index, "new")


@pytest.mark.parametrize("arrived", [11, 30, 100, 180])
def test_a_cone_too_small_for_retraining_is_still_found(check, arrived):
    index = Index()
    add(index, "old")
    add(index, "new", stop=arrived)
    check(index, "new", most=COUNT + arrived)
    check(index, "old")


def test_one_add_at_a_time(check):
    index = Index()
    for age in ("old", "new"):
        for number in range(600):
            add(index, age, number, number + 1)
            if number in (20, 70, 200):
                check(index, age, most=1200)
    check(index, "old")
    check(index, "new")
    assert partitions(index) == 2 and len(index.store.snapshot.segments) < 30


@pytest.mark.parametrize("bits", [8, 4, 1])
def test_tokens_are_never_quantised_around_a_stale_centre(bits):
    index = Index(token_bits=bits)
    add(index, "old", stop=200)
    add(index, "new", stop=1)
    old, new = (np.linalg.norm(index.get(id).vectors - HELD[id], axis=1).mean() for id in ("old0", "new0"))
    assert new <= 0.26 * {8: 0.01, 4: 0.13, 1: 0.7}[bits] and old <= 1.2 * new
