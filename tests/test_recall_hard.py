"""Recall on hard collections made from SelQA's vectors: copies, uneven norms and lengths, distant regions."""

import runpy
from functools import partial

import numpy as np
import oracle
import pytest

import latefold
from benchmarks import hard
from benchmarks.recall import SETTINGS, indexed, scratch_table, shortfalls


@pytest.fixture(scope="module")
def collection(shared):
    data = runpy.run_path(shared / "data" / "vectors.py")["load"]("selqa")
    return np.split(data["tokens"], data["offsets"][1:-1]), list(data["queries"][:100])


def drawn_case(rng):
    """One of each kind of hard collection in turn would miss their mixtures, so two are drawn and stacked."""
    spread = hard.lognormal(rng.uniform(0.05, 1.5))
    outliers = hard.outliers(10 ** rng.uniform(-3, -1.5), rng.uniform(1.2, 8))
    changes = [
        partial(hard.copies, count=rng.integers(2, 30), noise=rng.choice([0, 0.1, 0.5])),
        hard.popular,
        partial(hard.scaled, factors=spread, each_token=rng.random() < 0.3),
        partial(hard.scaled, factors=outliers, each_token=rng.random() < 0.5),
        partial(hard.any_length, sigma=rng.uniform(0.5, 1.5)),
        partial(hard.in_a_cone, case=hard.plain),
        partial(hard.regions, count=rng.integers(2, 12), distance=rng.uniform(0.5, 3)),
    ]
    first, second = (changes[at] for at in sorted(rng.choice(len(changes), 2, replace=False)))

    def case(passages, queries):
        documents, queries = first(passages, queries, rng)
        return second([tokens for (tokens,) in documents], queries, rng)

    return case


def assert_floor(documents, queries, location=None, settings=SETTINGS, **options):
    with indexed(documents, location, **options) as index:
        for (k, recall), margin in shortfalls(index, documents, queries, settings).items():
            assert margin >= -0.01 - 1 / (k * len(queries)), (k, recall)  # one document is sampling noise


@pytest.mark.parametrize("seed", range(12))
def test_any_drawn_collection_gets_the_recall_that_was_asked(collection, seed):
    rng = np.random.default_rng(seed)
    start = rng.integers(8000)
    assert_floor(*drawn_case(rng)(collection[0][start : start + 6000], collection[1][:50]))


KNOWN = [
    "40 copies",
    "0.2% of passages x3",
    "0.1% of tokens x3",
    "passage norms, sigma 1",
    "5 and 1,200 tokens",
]
KNOWN += ["2 regions"]


@pytest.mark.parametrize("name", KNOWN)
def test_each_kind_of_hard_collection(collection, name):
    assert_floor(*hard.CASES[name](collection[0][:9000], collection[1][:50], np.random.default_rng(0)))


@pytest.mark.parametrize("name", ["40 copies", "0.2% of passages x3", "passage norms, sigma 1", "2 regions"])
@pytest.mark.parametrize("place", ["device", "lancedb", "postgresql"])
def test_every_executor_follows_the_policy(collection, name, place, tmp_path, request):
    pytest.importorskip({"device": "torch", "postgresql": "psycopg"}.get(place, place))
    case = hard.CASES[name](collection[0][:4000], collection[1][:20], np.random.default_rng(0))
    url = request.getfixturevalue("postgres").url if place == "postgresql" else f"lancedb://{tmp_path}"
    options = {"device": "cpu"} if place == "device" else {"location": scratch_table(url)}
    assert_floor(*case, settings=[(10, 0.95)], **options)


def test_a_database_finds_an_outlier_that_another_handle_has_just_added(tmp_path):
    pytest.importorskip("lancedb")
    documents, queries = oracle.topical(1, 1500), oracle.topical(2, 10, tokens=8)
    with latefold.Index(f"lancedb://{tmp_path}") as reader, latefold.Index(f"lancedb://{tmp_path}") as writer:
        writer.add(oracle.names(len(documents)), documents)
        for number, query in enumerate(queries):
            reader.search(query)
            writer.add([f"loud{number}"], [20 * oracle.random_sets(number, [16], 32)[0]])
            assert f"loud{number}" in [hit.id for hit in reader.search(query)]


def test_each_passage_is_encoded_for_its_own_centre():
    documents, _ = hard.regions(oracle.topical(1, 800), [], np.random.default_rng(0), count=2)
    with indexed(documents) as index:
        state = index.store.snapshot
        for live in state.segments:
            means = np.array([tokens.mean(axis=0) for tokens in state.decode(live.segment, range(live.rows))])
            assert set(live.segment.partitions) == {0, 1}
            assert (live.segment.partitions == (means @ state.trained.centers.T).argmax(axis=1)).all()
