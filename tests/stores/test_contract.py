"""What every store promises, the local one included."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest

import latefold
from latefold import Document, Index, Passage
from latefold.core import batches
from latefold.core.filters import COMPARISONS
from latefold.stores.remote import generation, terms

ODD = [
    "it's",
    'say "hi"',
    "back\\slash",
    "%s %(x)s {0} $1",
    "'; DROP TABLE x; --",
    "naïve ☃ 🙂",
    "a\0b",
    "\ud800",
]
LONG = "https://example.org/a/long/shared/prefix/"
VALUES = [
    *(None, True, False, 0, -0.0, 1, 1.0, -1, 2.5, -2.5, 1e300, 2**53, 2**53 + 1, 10**400),
    *("", "1", "a", "ab", "b", "B", "true", LONG, LONG + "a", LONG + "b", LONG[:20], *ODD),
]
METADATA = [
    *({"v": value} for value in VALUES),
    *({"v": value} for value in ([], [1, "a"], [None, 5], [-3, 7], [[1]], {"v": 1}, list(range(10, 2000)))),
    *({key: key, "w": 1} for key in ("v.w", *ODD)),
    {},
]


def is_embedded(location):
    """Embedded Qdrant and Milvus compare each term of a filter with each term of each row, in Python."""
    return location.startswith(("qdrant:///", "milvus:///"))


def found(hits):
    return [hit.id for hit in hits]


@pytest.fixture(scope="module")
def corpus(module_location):
    """Enough documents for a shortlist to be used. The first few have every kind of metadata."""
    documents = oracle.topical(1, 1200)
    ids = oracle.names(len(documents))
    metadata = [{"n": n, "rare": n % 100 == 7, "url": f"{LONG}{n % 4}"} for n in range(len(ids))]
    metadata[: len(METADATA)] = METADATA
    if is_embedded(module_location):
        metadata[130:] = [{}] * (len(ids) - 130)
    with Index(module_location) as index:
        index.add(ids, documents, metadata=metadata)
        yield index, ids, documents, metadata


@pytest.fixture(scope="module")
def queries():
    return oracle.topical(2, 12, tokens=8)


def test_each_operator_on_missing_keys_and_mixed_types(location):
    ids = oracle.names(len(METADATA))
    with Index(location) as index:
        index.add(ids, oracle.random_sets(0, [2] * len(ids), 16), metadata=METADATA)
        for operator in ("$eq", "$ne", "$in", "$nin", *COMPARISONS):
            others = [0, -2.5, ""] if operator in COMPARISONS else [None, True]
            for value in [1, 2**53 + 1, "a", LONG + "a", "it's", *others]:
                where = {"v": {operator: [value, 1500] if operator in ("$in", "$nin") else value}}
                expected = [id for id, each in zip(ids, METADATA, strict=True) if oracle.matches(where, each)]
                assert sorted(index.ids(where=where)) == sorted(expected), where
        longest = str(METADATA.index({"v": list(range(10, 2000))}))
        assert index.ids(where={"v": {"$in": list(range(1999, 6300))}}) == [longest]


def _nested(depth):
    return {"v": "a"} if not depth else {"$not": {"$or": [_nested(depth - 1), {"n": 100 + depth}]}}


@pytest.mark.parametrize(
    "where",
    [
        {"rare": True},
        {"rare": False},
        {"n": {"$gte": 60, "$lt": 1000}},
        {"url": {"$gt": LONG + "2"}},
        {"n": {"$not": {"$gt": 60}}},
        {"n": {"$in": list(range(80, 4300))}},
        {"$or": [{"n": n} for n in range(100, 200)]},
        {"$or": [{key: key} for key in ("v.w", *ODD) if not key.startswith("$")]},
        {"$or": []},
        _nested(8),
    ],
    ids=["1%", "most", "range", "long", "not", "huge-in", "wide", "odd-keys", "nothing", "deep"],
)
def test_a_filter_applies_first_and_still_fills_k(module_location, corpus, queries, where):
    if is_embedded(module_location) and len(str(where)) > 10_000:
        pytest.skip("too slow here: the test of each operator runs so long a list on fewer rows")
    index, ids, documents, metadata = corpus
    allowed = [n for n, entry in enumerate(metadata) if oracle.matches(where, entry)]
    queries, k = queries[: 2 if is_embedded(module_location) else 6], min(10, len(allowed))
    results = index.search_many(queries, where=where)
    assert all(len(hits) == k for hits in results)
    assert all(hit.metadata == metadata[int(hit.id)] for hits in results for hit in hits)
    if allowed:
        table = oracle.score_table(queries, [documents[n] for n in allowed])
        assert oracle.recall(results, table, [ids[n] for n in allowed], k) >= 0.9


def test_recall_and_scores(corpus, queries):
    index, ids, documents, _ = corpus
    table = oracle.score_table(queries, documents)
    assert oracle.recall(index.search_many(queries), table, ids) >= 0.92
    results = index.search_many(queries, recall=1.0)
    assert oracle.recall(results, table, ids) >= 0.96
    for hits, scores in zip(results, table, strict=True):
        assert [hit.score for hit in hits] == pytest.approx([scores[int(hit.id)] for hit in hits], abs=0.05)
    assert len(index.search(queries[0], candidates=3)) == 10


@pytest.mark.parametrize("size", [0, 3, 700, 20_000])
def test_a_subset(corpus, queries, size):
    index, *_ = corpus
    subset = [str(2 * n) for n in range(size)]
    hits = index.search(queries[0], subset=subset)
    assert len(hits) == min(10, size) and set(found(hits)) <= set(subset)


@pytest.mark.parametrize("k", [150, 1100, 20_000])
def test_k_past_a_stores_own_cap(corpus, queries, k):
    index, ids, *_ = corpus
    hits = index.search(queries[0], k)
    assert len(set(found(hits))) == min(k, len(ids))
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


def test_upsert_delete_and_reopen(location):
    sets = oracle.random_sets(0, [5, 9, 7, 6], 32)
    with pytest.raises(FileNotFoundError):
        Index(location, create=False)
    with Index(location, token_bits=32) as index:
        assert (len(index), index.search(sets[0]), index.get("a"), index.delete(["a"])) == (0, [], None, 0)
        assert index.bind_model({"name": "é"}) == index.bind_model({"name": "other"}) == {"name": "é"}
        for _ in range(2):
            index.add(["a", "b", "c"], sets[:3], metadata=[{"n": 1}, {"n": 2}, {"n": 3}])
        index.add(["a"], sets[3:], metadata=[{"m": 4}])
        assert index.ids(where={"n": 1}) == []
        assert index.delete(["b", "c", "never"], where={"n": 2}) == 1
        before = index.search(sets[3])
    with Index(location, create=False) as index:
        assert index.search(sets[3]) == before and found(before) == ["a", "c"]
        np.testing.assert_array_equal(index.get("a").vectors, sets[3])
        info = index.info()
        assert info.keys() == Index().info().keys()
        assert [info[key] for key in ("documents", "passages", "tokens", "dim")] == [2, 2, 13, 32]
        assert info["model"] == {"name": "é"}
        assert index.delete(where={"m": {"$gt": 3}}) == 1 and index.ids() == ["c"]
    with pytest.raises(ValueError, match="token_bits=32"):
        Index(location, token_bits=8)


NESTED = {
    "object": {"acl": {"groups": ["hr", "it"], "level": 2}},
    "other": {"acl": {"groups": "sales", "level": 5}},
    "list": {"acl": [{"groups": ["it"]}, {"groups": ["hr"], "level": 9}]},
    "literal": {"acl.groups": "sales", "acl": {"groups": "hr"}},
    "huge": {"acl": {"groups": "hr", "members": list(range(3000))}},
    "scalar": {"acl": "hr"},
    "none": {},
}
PATHS = [
    ({"acl.groups": "hr"}, "object list huge"),
    ({"acl.groups": {"$nin": ["hr"]}}, "other literal scalar none"),
    ({"acl.groups": {"$ne": "sales"}}, "object list huge scalar none"),
    ({"$not": {"acl.level": {"$gte": 5}}}, "object literal huge scalar none"),
    ({"acl.level": {"$gt": 2}, "acl.groups": "it"}, "list"),
    ({"acl.groups": None}, "scalar none"),
    ({"acl.level": {"$ne": None}}, "object other"),
    ({"acl.1.groups": "hr"}, "list"),
    ({"acl.groups.0": {"$ne": "hr"}}, "other literal huge scalar none"),
    ({"acl.members": 2999}, "huge"),
]


@pytest.mark.parametrize("path_terms", [True, False], ids=["new", "first-release"])
def test_a_dotted_key_is_a_path(location, monkeypatch, path_terms):
    sets = oracle.random_sets(0, [4] * len(NESTED), 16)
    with Index(location) as index:
        with monkeypatch.context() as patch:
            if not path_terms:
                patch.setattr(terms, "paths", lambda *_: ())
            index.add(list(NESTED), sets, metadata=NESTED.values())
        for where, expected in PATHS:
            hits = index.search(sets[0], where=where)
            assert set(index.ids(where=where)) == set(found(hits)) == set(expected.split()), where
        assert index.delete(where={"acl.groups": {"$ne": "hr"}}) == 4
        assert sorted(index.ids()) == ["huge", "list", "object"]


def test_what_is_returned_is_a_copy(location):
    sets, note = oracle.random_sets(0, [4, 4], 16), {"name": "a", "probe": [1]}
    with Index(location, token_bits=32) as index:
        bound = index.bind_model(note)
        index.add(["a"], sets[:1], metadata=[{"acl": ["hr"]}])
        for model in (note, bound, index.model, index.info()["model"], index.bind_model({})):
            model["probe"].append(2)
        for record in (index.get("a"), index.search(sets[0], where={"acl": "hr"})[0]):
            record.metadata["acl"].append("all")
        index.get("a").passages[0].vectors[:] = 0
        index.add(["b"], sets[1:])
        with Index(location) as other:
            for each in (index, other):
                assert each.model == {"name": "a", "probe": [1]} and each.get("a").metadata == {"acl": ["hr"]}
                np.testing.assert_array_equal(each.get("a").vectors, sets[0])
        assert index.get("a", vectors=False).vectors is None


def test_a_search_that_close_overtakes_ends_well_and_the_next_is_refused(url, monkeypatch):
    sets, index = oracle.random_sets(0, [4] * 3, 16), Index(url)
    index.add(list("abc"), sets)
    store, closed = index.store, []
    fetch, close = store.driver.fetch, store.driver.close
    monkeypatch.setattr(store.driver, "fetch", lambda *given: index.close() or fetch(*given))
    monkeypatch.setattr(store.driver, "close", lambda: closed.append(close()))
    assert found(index.search(sets[1], 1)) == ["b"]
    for late in (lambda: index.search(sets[1]), store.count, lambda: store.dim):
        with pytest.raises(ValueError, match="closed"):
            late()
    assert len(closed) == 1


def test_users_text_stays_text(location):
    ids, sets = [*ODD, "A", "a", "a ", "x" * 4096], oracle.random_sets(1, [4] * 12, 32)
    with Index(location) as index:
        index.put(Document(id, [Passage(s, id)], {id: id}) for id, s in zip(ids, sets, strict=True))
        assert sorted(index.ids()) == sorted(ids)
        for id, tokens in zip(ids, sets, strict=True):
            (hit,) = index.search(tokens, where={id: id}, subset=[id])
            assert (hit.id, hit.text, hit.metadata, index.get(id).text) == (id, id, {id: id}, id)
        assert index.delete(ODD) == len(ODD) and len(index) == 4


def test_a_document_is_found_once_by_its_best_passage(location):
    sets = oracle.random_sets(2, [6] * 5, 32)
    with Index(location) as index:
        long = Document(
            "long", [Passage(s, text) for s, text in zip(sets, ["a", "", "c", None], strict=False)]
        )
        index.put([long, Document("short", [Passage(sets[4])])])
        index.optimize()
        best, other = index.search(sets[2])
        assert (best.id, best.passage, best.text, other.id, other.text) == ("long", 2, "c", "short", None)
        assert [passage.text for passage in index.get("long").passages] == ["a", "", "c", None]
        assert index.explain(sets[2], "long", passage=2) == index.explain(sets[2], "long")
        with pytest.raises(ValueError, match="'long' with a passage 4"):
            index.explain(sets[2], "long", passage=4)
        index.put([Document("long", long.passages[:2])])
        assert index.info()["passages"] == 3 and index.search(sets[2])[0].score < 4
        assert index.delete(["long"]) == 1 and index.info()["passages"] == 1


def test_many_documents_are_read_in_order_and_whole(location, monkeypatch):
    monkeypatch.setattr(generation, "_READ_ROWS", 5)
    passages = [Passage(tokens, str(at)) for at, tokens in enumerate(oracle.random_sets(9, [3] * 7, 32))]
    held = {str(n): Document(str(n), passages[n % 7 :], {"n": n}) for n in range(12)}
    asked = ["5", "never", *held, "5"]
    with Index(location, token_bits=32) as index:
        assert list(index.get_many(["5"])) == [None]
        assert index.put(held.values()) == 12
        for vectors in (False, True):
            read = list(index.get_many(iter(asked), vectors=vectors))
            assert [each and (each.id, each.text, each.metadata) for each in read] == [
                each and (each.id, each.text, each.metadata) for each in map(held.get, asked)
            ]
        for each in filter(None, read):
            np.testing.assert_array_equal(each.vectors, held[each.id].vectors)
        with pytest.raises(ValueError, match="single string"):
            index.get_many("5")


def test_pages_of_1030_tokens_past_a_request_limit(location):
    pages = oracle.random_sets(3, [1030] * 130, 128)  # 68 MB as stored
    with Index(location, token_bits=32) as index:
        index.add(oracle.names(130), pages)
        assert len(index) == 130 and found(index.search(pages[129][:8], 1)) == ["129"]
        np.testing.assert_array_equal(index.get("77").vectors, pages[77])


def test_bad_input_changes_nothing(location, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 2000)
    sets = oracle.random_sets(4, [8] * 9, 32)
    with Index(location) as index:
        index.add(oracle.names(5), sets[:5])
        with pytest.raises(ValueError, match="document '9' has vectors of width 16"):
            index.add(oracle.names(10), [*sets[::-1], np.ones((3, 16))])
        assert len(index) == 5 and found(index.search(sets[0], 1)) == ["0"]
        with pytest.raises(ValueError, match="width 16"):
            index.search(np.ones((3, 16)))


def test_a_given_encoder_is_kept(location):
    encoder, sets = latefold.Encoder(32, repetitions=3, buckets=6, block=5), oracle.topical(5, 40)
    Index(location, encoder=encoder).close()
    with Index(location) as index:
        index.add(oracle.names(40), sets)
        assert (index.info()["encoder"], index.info()["encoding_size"]) == ("given", 90)
        assert found(index.search(sets[3], 1, candidates=15)) == ["3"]
    Index(location, encoder=encoder).close()
    with pytest.raises(ValueError, match="another encoder"):
        Index(location, encoder=latefold.Encoder(32, size=512))


def test_a_refold_keeps_compressed_tokens_and_reaches_other_readers(location):
    sets = oracle.topical(6, 200)
    with Index(location, token_bits=2) as writer, Index(location) as reader:
        writer.add(oracle.names(20), sets[:20], metadata=[{"old": True}] * 20)
        before = reader.get("7").vectors
        writer.add(oracle.names(200)[20:], sets[20:])
        writer.refold(repetitions=4, buckets=16, block=8)
        np.testing.assert_array_equal(reader.get("7").vectors, before)
        assert reader.info()["encoding_shape"] == (4, 16, 8) and len(reader.ids(where={"old": True})) == 20
        assert found(reader.search(sets[150], 1, candidates=20)) == ["150"]


def test_documents_that_arrive_one_at_a_time(location):
    sets = oracle.cone(oracle.topical(7, 80), 0)
    with Index(location) as index:
        for number, tokens in enumerate(sets):
            index.add([str(number)], [tokens])
        results = index.search_many(sets, 1, candidates=3)
        assert [hits[0].id for hits in results] == oracle.names(80)


def test_a_large_add_to_a_small_index_is_written_once_and_indexed_after(url, monkeypatch):
    sets, steps = oracle.topical(1, 220), []
    with Index(url) as index:
        index.add(oracle.names(20), sets[:20], metadata=[{"old": True}] * 20)
        driver = index.store.driver
        write, compact = driver.write, driver.compact
        monkeypatch.setattr(driver, "write", lambda *given: steps.append(len(given[1])) or write(*given))
        monkeypatch.setattr(
            driver, "compact", lambda *given, **how: steps.append("compact") or compact(*given, **how)
        )
        index.add(oracle.names(220)[20:], sets[20:])
        assert steps == [20, 200, "compact"] and len(index) == 220
        assert sorted(index.ids(where={"old": True})) == sorted(oracle.names(20))
        found = index.search_many([sets[3], sets[103]], 1, candidates=20)
        assert [hits[0].id for hits in found] == ["3", "103"]


def test_racing_writers_and_retraining_lose_nothing(location):
    sets, start = oracle.topical(8, 120), threading.Barrier(3)

    def write(share):
        start.wait(60)
        with Index(location) as index:
            for first in range(40 * share, 40 * share + 40, 10):
                index.add(oracle.names(120)[first : first + 10], sets[first : first + 10])
                assert index.delete([str(first)]) == 1
                if not share:
                    index.optimize()
                assert found(index.search(sets[first + 1], 1, candidates=4)) == [str(first + 1)]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    kept = [n for n in range(120) if n % 10]
    with Index(location) as index:
        assert sorted(map(int, index.ids())) == kept
        assert [
            int(hits[0].id) for hits in index.search_many([sets[n] for n in kept], 1, candidates=4)
        ] == kept


def test_attachments_outlive_maintenance_and_stay_out_of_hits(location):
    kept = [(None, b"t\0\xff"), ("", b"a"), ("text", bytes(30_000)), ("a text", b"")]
    passages = [Passage(np.eye(16, dtype=np.float32)[[row]], *each) for row, each in enumerate(kept)]
    with Index(location) as index:
        index.put([Document("a", passages, {"n": 1})])
        index.refold(repetitions=4, buckets=4, block=8)
    with Index(location) as index:
        assert [passage[1:3] for passage in index.get("a", vectors=False).passages] == kept
        hits = [index.search(passage.vectors)[0] for passage in passages]
        assert [(hit.text, hit.metadata) for hit in hits] == [(text, {"n": 1}) for text, _ in kept]


def test_tokens_that_round_to_zero_do_not_stop_retraining(location):
    documents = oracle.topical(1, 40)
    with Index(location) as index:
        index.add([*oracle.names(40), "faint"], [*documents, np.full((3, 32), 1e-42)])
        index.optimize()
        assert len(index) == 41 and index.search(documents[7], 1)[0].id == "7"
