import itertools
import json
from unittest.mock import patch

import numpy as np
import oracle
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from latefold import Document, Index, Passage, Retriever
from latefold.cli import main
from latefold.server import create_app
from latefold.stores.local import segment, stored_metadata

ORDERED = [-1, 0, 1, 1.0, 1.5, 2**53, 2**53 + 1, 10**30, "", "1", "a", "B", "é", "a\0'%", "ab", "\ud800"]
SCALARS = [None, True, False, *ORDERED]
STORED = [*SCALARS, [], [1, "a"], [None, True], [0, 0, 1.5], [[1]], {"x": 1}]
STORED += [["ab", "B"], {"y": "ab"}, {"y": None}, {"y": []}, [{"y": 1}, {}], [[{"y": 1}]], {"y": [1, "a"]}]
KEYS = ["x", "y", "x.y"]

scalars = st.sampled_from(SCALARS)
tests = st.recursive(
    st.dictionaries(st.sampled_from(["$eq", "$ne"]), scalars, min_size=1)
    | st.dictionaries(st.sampled_from(["$in", "$nin", "$all"]), st.lists(scalars, max_size=4), min_size=1)
    | st.fixed_dictionaries({"$exists": st.booleans()})
    | st.fixed_dictionaries({"$prefix": st.sampled_from([each for each in ORDERED if isinstance(each, str)])})
    | st.dictionaries(st.sampled_from(["$lt", "$lte", "$gt", "$gte"]), st.sampled_from(ORDERED), min_size=1),
    lambda inner: st.fixed_dictionaries({"$not": inner}),
    max_leaves=2,
)
filters = st.recursive(
    st.dictionaries(st.sampled_from([*KEYS, "y.y", "x.0", "none"]), scalars | tests, max_size=2),
    lambda inner: (
        st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, max_size=3), max_size=1)
        | st.fixed_dictionaries({"$not": inner})
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def collection():
    """Several segments, with deleted rows and documents of several passages.

    One stores an index of every key, one of a single key, and one none. Some documents have been updated.
    """
    rng, index, documents = np.random.default_rng(0), Index(), {}
    for id in oracle.names(150):
        metadata = {key: STORED[rng.integers(len(STORED))] for key in KEYS if rng.random() < 0.8}
        passages = oracle.random_sets(int(id), [3] * rng.integers(1, 4), 8)
        documents[id] = Document(id, list(map(Passage, passages)), metadata)
    for start, rows, keys in ((0, 1, 64), (50, 1, 1), (100, 1024, 64)):
        with patch.object(segment, "INDEXED_ROWS", rows), patch.object(stored_metadata, "_KEYS", keys):
            index.put(list(documents.values())[start : start + 50])
    for step, value in ((3, "ab"), (8, [1, None]), (40, {"y": 1})):
        index.update(oracle.names(150)[::step], set={"y": value})
        for id in oracle.names(150)[::step]:
            documents[id].metadata["y"] = value
    index.delete([documents.pop(id).id for id in oracle.names(150)[::7]])
    return index, {id: document.metadata for id, document in documents.items()}


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(where=filters)
def test_filters_match_the_oracle(collection, where):
    index, metadata = collection
    expected = {id for id in metadata if oracle.matches(where, metadata[id])}
    assert sorted(index.ids(where=where)) == sorted(expected)
    assert index.ids(where=where, after="2", limit=9) == sorted(id for id in expected if id > "2")[:9]
    subset = oracle.names(200)[::2]
    for options in ({}, {"candidates": 6}, {"subset": subset}):
        allowed = expected.intersection(options.get("subset", expected))
        hits = index.search(np.ones((1, 8)), 5, where=where, **options)
        assert len({hit.id for hit in hits} & allowed) == len(hits) == min(5, len(allowed))
        assert all(hit.metadata == metadata[hit.id] for hit in hits)


def test_types_lists_and_missing_keys():
    index, values = Index(), {"true": True, "one": 1, "text": "1", "list": [1.0, "b"], "null": None}
    index.add([*values, "missing"], np.ones((6, 1, 2)), metadata=[*({"x": x} for x in values.values()), None])
    assert index.ids(where={"x": np.int64(1)}) == ["one", "list"]
    assert index.ids(where={"x": True}) == ["true"]
    assert index.ids(where={"x": None}) == ["null", "missing"]
    assert index.ids(where={"x": {"$gte": ""}}) == ["text", "list"]
    assert index.delete(["one", "text"], where={"x": 1}) == 1
    assert index.delete(where={"x": {"$ne": "b"}}) == 4
    assert index.ids() == ["list"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"x": {"$regex": "a"}}, r"unknown filter operator '\$regex' on 'x'"),
        ({"$nor": []}, r"unknown filter operator '\$nor'"),
        ({"x": {"$in": "ab"}}, "takes a list"),
        ({"$or": {"x": 1}}, "takes a list"),
        ({"x": {"$all": b"ab"}}, "takes a list"),
        ({"x": {"$all": itertools.repeat(1)}}, "past the limit"),
        ({"x": {"$exists": "false"}}, "True or False"),
        ({"x": {"$prefix": 1}}, "takes a string"),
        ({"x": {"$lt": None}}, "a number or a string"),
        ({"x": float("nan")}, "finite"),
        ({"x": [1]}, r"\$in"),
        ({"x": {}}, "empty"),
        ({1: 1}, "must be a string"),
        ("x = 1", "must be a dictionary"),
        ({"$or": [{"x": n} for n in range(10_001)]}, "past the limit"),
    ],
)
def test_bad_filters_are_named_and_delete_nothing(collection, where, message):
    index, metadata = collection
    with pytest.raises(ValueError, match=message):
        Index().search(np.ones((1, 8)), where=where)
    with pytest.raises(ValueError, match=message):
        index.delete(where=where)
    assert len(index) == len(metadata)


@pytest.mark.parametrize(
    "where",
    [
        {},
        {"$and": []},
        {"$and": [{}]},
        {"$or": [{}, {"x": 2}]},
        {"$not": {"$or": []}},
        {"$not": {"$not": {}}},
        {"x": {"$nin": []}},
        {"x": {"$all": []}},
        {"name": {"$prefix": ""}},
        {"x": {"$not": {"$in": []}}, "$and": []},
        {"$not": {"x": 2, "y": {"$in": []}}},
    ],
)
def test_a_filter_that_tests_nothing_deletes_nothing(tmp_path, where):
    with Retriever(tmp_path) as retriever:
        index = retriever.index
        index.add(
            ["a", "b", "c"],
            np.ones((3, 1, 2)),
            metadata=[{"name": "n"} | each for each in ({"x": 1}, {"x": 2}, {})],
        )
        with pytest.raises(ValueError, match="nothing says what to delete"):
            index.delete(where=where)
        with pytest.raises(ValueError, match="nothing says what to update"):
            index.update(where=where, set={"x": 1})
        assert main(["delete", str(tmp_path), "--where", json.dumps(where)]) == 1
        with TestClient(create_app(retriever), base_url="http://localhost") as client:
            reply = client.post("/documents/delete", json={"where": where})
        assert reply.is_client_error and "what to delete" in reply.text
        assert index.ids(where=where) == ["a", "b", "c"]
        assert index.delete(where={"$not": where}) == 0
        assert index.delete(where={"$and": [where, {"x": 1}]}) == index.delete(["b"], where=where) == 1
