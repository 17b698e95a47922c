"""What an update's keys mean, what it costs in a folder, and a large segment's indexes."""

import copy
import json
import tracemalloc
import zlib
from unittest.mock import patch

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latefold import Document, Index, Passage
from latefold.core.updates import Update
from latefold.stores.local import array_file, stored_metadata


def applied(metadata, set=None, unset=None):
    return json.loads(Update(set, unset).apply("id", copy.deepcopy(metadata)))


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ({}, {"set": {"a.b": 1}}, {"a": {"b": 1}}),
        ({"a": None}, {"set": {"a.b": 1}}, {"a": {"b": 1}}),
        ({"a": {"b": 0, "c": 0}}, {"set": {"a.b": 1}}, {"a": {"b": 1, "c": 0}}),
        ({"a.b": 0}, {"set": {"a.b": 1}}, {"a.b": 1}),
        ({"a.b": 0, "a": {"b": 0}}, {"set": {"a.b": 1}}, {"a.b": 1, "a": {"b": 1}}),
        ({"a.b": 0, "a": {"b": 0}}, {"unset": ["a.b"]}, {"a": {}}),
        ({"a.b": 0, "a.c": 0}, {"set": {"a": {"b": 1}}}, {"a.c": 0, "a": {"b": 1}}),
        ({"a": [{"b": 0}, {}, 5]}, {"set": {"a.b": 1}}, {"a": [{"b": 1}, {"b": 1}, 5]}),
        ({"a": [{"b": 0}, {"b": 0}]}, {"set": {"a.1.b": 1}}, {"a": [{"b": 0}, {"b": 1}]}),
        ({"a": [1, 2]}, {"unset": ["a.0", "a.7", "b.c"]}, {"a": [None, 2]}),
        ({"a": 1, "b": 2}, {"set": {"a": None}, "unset": iter("b")}, {"a": None}),
    ],
)
def test_dotted_keys(before, change, after):
    assert applied(before, **change) == after


NESTED = st.recursive(
    st.sampled_from([None, "old"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "0", "a.a"]), inner),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.dictionaries(st.sampled_from(["a", "a.a", "a.0"]), NESTED),
    st.sampled_from(["a", "a.a", "a.0", "a.0.a", "a.a.a"]),
)
def test_no_filter_sees_a_value_that_was_changed(metadata, key):
    removed = applied(metadata, unset=[key])
    assert not oracle.matches({key: "old"}, removed) and applied(removed, unset=[key]) == removed
    try:
        changed = applied(metadata, {key: "new"})
    except ValueError as error:
        assert "has no place" in str(error)
    else:
        assert oracle.matches({key: {"$eq": "new", "$ne": "old"}}, changed)
        assert applied(changed, {key: "new"}) == changed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "give set or unset"),
        ({"set": ["a"]}, "not a dictionary"),
        ({"set": {"a": float("nan")}}, "the key 'a'"),
        ({"unset": "a"}, "list of keys"),
        ({"unset": [1]}, "not a string"),
        ({"set": {"a": 1}, "unset": ["a"]}, "both set and unset"),
        ({"set": {"a.b": 1}, "unset": ["a"]}, "lies inside"),
        ({"set": {"a." * 40: 1}}, "32 levels"),
        ({"set": {"list.2": 1}}, "'b' has no place"),
        ({"set": {"more": "x" * 600_000}}, "'b' has metadata past the limit"),
    ],
)
def test_a_bad_update_is_named_and_changes_nothing(change, message):
    index, metadata = Index(), [{}, {"list": [1], "long": "x" * 600_000}]
    index.add(["a", "b"], np.ones((2, 1, 2)), metadata=metadata)
    with pytest.raises(ValueError, match=message):
        index.update(["a", "b"], **change)
    assert [each.metadata for each in index.get_many(["a", "b"])] == metadata


def test_an_update_writes_no_segment_until_its_overlay_outweighs_one(tmp_path):
    with Index(tmp_path) as index:
        index.put([Document("long", [Passage(each) for each in oracle.random_sets(0, [8] * 300, 16)])])
        index.add(oracle.names(1500), oracle.random_sets(1, [1] * 1500, 16))
        files = set(tmp_path.glob("*.latefold"))
        for number in range(20):
            index.update(["long", str(number)], set={"n": number})
        assert set(tmp_path.glob("*.latefold")) == files
        assert max(len(live.overlay.layers) for live in index.store.snapshot.segments) <= 5
        assert index.update(oracle.names(1500), set={"m": "x" * 4000}) == 1500
        assert not index.store.snapshot.locate("7")[0].overlay
    with Index(tmp_path) as index:
        index.check()
        assert index.ids(where={"n": 19, "m": {"$prefix": "x"}}) == ["19"]


def test_a_large_segment_is_used_with_no_object_for_each_document(tmp_path):
    count, query = 8000, np.ones((1, 2))
    metadata = [{"n": n, "acl": {"groups": [f"g{n % 7}"]}, "body": f"{n:400}"} for n in range(count)]

    def use(id):
        with Index(tmp_path) as index:
            assert (
                index.search(query, where={"n": int(id), "acl.groups": {"$prefix": "g"}, "none": None})[0].id
                == id
            )
            assert index.get(id).metadata == metadata[int(id)] and index.ids(after="7998", limit=1) == [
                "7999"
            ]
            assert index.update([id], set={"n": 0}) == index.delete([id]) == 1
            return sum(each.count for each in tracemalloc.take_snapshot().statistics("filename"))

    with Index(tmp_path) as index:
        index.add(oracle.names(count), np.ones((count, 1, 2)), metadata=metadata)
        assert index.ids(where={"body": f"{5:400}"}) == ["5"]  # too long to be worth storing twice
        (live,) = index.store.snapshot.segments
        assert array_file.read(live.segment.data)["keys"].tobytes() == b"naclacl.groups"
    tracemalloc.start()
    try:
        use("1")  # loads the kernels
        tracemalloc.clear_traces()
        with patch.object(stored_metadata, "read_json", wraps=stored_metadata.read_json) as parse:
            assert use("2") < count // 2
        assert sum(len(call.args[0]) for call in parse.call_args_list) < count
    finally:
        tracemalloc.stop()


def test_ids_with_one_hash_are_told_apart():
    twins, others = ["plumless", "buckeroo"], oracle.names(20)
    assert zlib.crc32(b"plumless") == zlib.crc32(b"buckeroo")
    for held in (twins[:1], twins[1:], twins):
        index = Index()
        index.add(held + others, np.ones((len(held) + 20, 1, 2)))
        assert [each.id for each in index.get_many(twins) if each] == held
        assert index.delete(twins + others) == len(held) + 20
