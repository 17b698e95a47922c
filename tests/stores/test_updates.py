"""Updating metadata, paging through ids, and putting back what was read, on every store."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest

from latefold import Document, Index, Passage

QUERY = np.ones((2, 16))


def document(id, metadata, passages=3, seed=0):
    sets = oracle.random_sets([seed, *id.encode()], [4] * passages, 16)
    return Document(
        id, [Passage(each, f"{id} {seed} {n}", b"x", ("h",)) for n, each in enumerate(sets)], metadata
    )


def stored(index, id):
    return [(each.vectors.tobytes(), *each[1:]) for each in index.get(id).passages]


def test_an_update_changes_only_metadata_and_filters_follow(location):
    ids = oracle.names(30)
    with Index(location, token_bits=2) as index, Index(location) as other:
        assert index.update(["0"], set={"n": 1}) == 0 and index.ids(limit=1) == []
        index.put(document(id, {"n": int(id), "acl": {"groups": ["hr"], "owner": "o"}}) for id in ids)
        before = [stored(other, id) for id in ids]
        assert index.update(where={"n": {"$lt": 20}}, set={"acl.groups": ["it"]}, unset=["n"]) == 20
        assert index.update(["3", "25", "none"], where={"acl.groups": "it"}, set={"name": "é\ud800"}) == 1
        for _ in range(2):
            assert other.get("3").metadata == {"acl": {"groups": ["it"], "owner": "o"}, "name": "é\ud800"}
            assert [stored(other, id) for id in ids] == before
            for group, expected in (("it", ids[:20]), ("hr", ids[20:])):
                hits = other.search(QUERY, 50, where={"acl.groups": group})
                assert {hit.id for hit in hits} == set(expected)
                assert all(hit.metadata["acl"]["groups"] == [group] for hit in hits)
            query = other.get("3").passages[2].vectors
            (hit,) = other.search(query, 1, where={"acl.groups": "it"}, candidates=5)
            assert (hit.id, hit.passage) == ("3", 2)
            index.optimize()
        index.put([document("odd", {"acl": "public"}, 1)])
        with pytest.raises(ValueError, match="'odd' has no place"):
            index.update([*ids, "odd"], set={"acl.groups": []})
        assert len(other.ids(where={"acl.groups": {"$in": ["it", "hr"]}})) == 30
        assert index.delete(["3"]) == 1 and index.update(["3"], set={"n": 1}) == 0


def test_ids_come_in_pages_and_the_filters_on_keys_lists_and_prefixes_hold(location):
    long = "docs/a/very/long/shared/folder/"
    values = [
        None,
        [],
        "docs",
        long + "a",
        long + "b",
        ["x", "y"],
        ["x", "é"],
        {"b": None},
        [{"b": "x"}],
        [[{"b": 1}]],
    ]
    metadata = {f"{'é🙂Z'[n % 3]}{n}": {"a": value} for n, value in enumerate(values)} | {"empty": {}}
    tests = [
        {"$exists": True},
        {"$all": ["x", "y"]},
        *({"$prefix": each} for each in ("", "é", "docs/", long + "a")),
    ]
    with Index(location) as index:
        index.put(document(id, entry, 2) for id, entry in metadata.items())
        for key, test, negate in itertools.product(["a", "a.b"], tests, [False, True]):
            where = {key: {"$not": test} if negate else test}
            assert set(index.ids(where=where)) == {
                id for id in metadata if oracle.matches(where, metadata[id])
            }
        for listed in (iter("xy"), {"x": 1, "y": 2}.keys(), map(str, np.array(["x", "y"]))):
            assert index.ids(where={"$or": iter([{"a": {"$all": listed}}])}) == ["Z5"]
        pages = [index.ids(limit=4)]
        while pages[-1]:
            pages.append(index.ids(after=pages[-1][-1], limit=4))
        assert [*itertools.chain(*pages)] == sorted(metadata) and list(map(len, pages)) == [4, 4, 3, 0]
        assert index.ids(after="e", where={"a": "x"}) == ["é6"]


@pytest.mark.parametrize("token_bits", [32, 16, 8, 4, 2, 1])
def test_vectors_that_are_put_back_lose_nothing_more(location, token_bits):
    if token_bits not in (8, 2) and location.startswith(("qdrant", "milvus")):
        pytest.skip("slow to start, and every database runs the same code")
    with Index(location, token_bits=token_bits) as index:
        index.put([document("a", {}), document("b", {}, 1)])
        before = stored(index, "a"), stored(index, "b")
        for turn in (1, 2):
            new = document("a", {}, 1, turn).passages
            index.put([Document("a", [*new, *index.get("a").passages]), index.get("b")])
            assert (stored(index, "a")[turn:], stored(index, "b")) == before
            assert abs(index.get("a").passages[0].vectors - new[0].vectors).mean() < 0.2
            if turn == 1:
                index.optimize()


def test_updates_that_race_are_all_kept(location):
    with Index(location) as index:
        index.put([document("a", {})])
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(lambda key: index.update(["a"], set={key: 1}), "uvwxyz")) == [1] * 6
        assert index.get("a").metadata == dict.fromkeys("uvwxyz", 1)


@pytest.mark.parametrize("write", ["add", "delete"])
def test_a_write_that_an_update_overtakes_is_not_undone(url, monkeypatch, write):
    """The update reads the old rows before the other write lands, and writes them after it."""
    with Index(url) as index, Index(url) as other, ThreadPoolExecutor(1) as pool:
        index.put([document("a", {"old": 1})])
        ours, theirs, updates, landed = index.store.driver.write, other.store.driver.write, [], []

        def after_the_read(*step):
            monkeypatch.setattr(index.store.driver, "write", ours)
            monkeypatch.setattr(
                other.store.driver, "write", lambda *own: (ours(*step), landed.append(1), theirs(*own))
            )
            updates.append(pool.submit(other.update, ["a"], set={"updated": 1}).result())

        monkeypatch.setattr(index.store.driver, "write", after_the_read)
        new = document("a", {"new": 1}, 2, 1)
        index.put([new]) if write == "add" else index.delete(["a"])
        assert updates == landed == [1]
        if write == "add":
            assert (index.get("a").text, index.get("a").metadata) == (new.text, new.metadata)
        assert index.info()["passages"] == (2 if write == "add" else 0)


def test_an_update_that_is_cut_off_shows_old_or_new_metadata_and_can_be_repeated(url, monkeypatch):
    with Index(url) as index:
        index.put([document("a", {"x": 1, "y": 1})])
        write = index.store.driver.write

        def cut_off(name, rows, _):
            write(name, rows[:2], [])
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(index.store.driver, "write", cut_off)
            index.update(["a"], set={"x": 2, "y": 2})
        assert index.get("a").metadata == {"x": 1, "y": 1} and len(index.get("a").passages) == 3
        assert not index.search(QUERY, where={"x": 2}, candidates=1)
        assert index.update(where={"x": 1}, set={"x": 2, "y": 2}) == 1
        assert index.search(QUERY, where={"x": 2})[0].metadata == {"x": 2, "y": 2}
