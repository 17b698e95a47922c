"""Hybrid search on a database, against the plain NumPy of `test_hybrid.py` and against a folder."""

import threading

import numpy as np
import pytest
from test_hybrid import QUERY, TEXTS, check, document, fill, limited, matched, oracle, sentence, tokens

from latefold import Document, Encoder, Index, Passage
from latefold.stores.remote import hybrid, keywords
from latefold.stores.remote.text_index import TextDriver

INDEXED = pytest.mark.parametrize("url", ["pgvector", "lancedb"], indirect=True)
# Qdrant stands for every database without a text index, since Milvus Lite is slow.
EACH_WAY = pytest.mark.parametrize("url", ["pgvector", "lancedb", "qdrant"], indirect=True)


def new(url):
    """With a small encoder, which is quick to make and to index."""
    return Index(url, token_bits=32, encoder=Encoder(16, repetitions=4, buckets=8, block=8))


@EACH_WAY
def test_scores_are_the_oracles_with_every_option(url):
    rng = np.random.default_rng(1)
    documents, queries = [document(rng, str(n)) for n in range(60)], [tokens(rng, n) for n in (4, 32, 9)]
    with new(url) as index:
        index.put(documents)
        index.delete([str(n) for n in range(0, 60, 7)])
        documents = [each for each in documents if int(each.id) % 7]
        ranked = [oracle(documents, query, text) for query, text in zip(queries, TEXTS, strict=True)]
        for options, allowed in (
            ({"k": 1}, range(60)),
            ({"k": 100}, range(60)),
            ({"k": 5, "where": {"n": 1}}, range(1, 60, 3)),
            ({"k": 5, "subset": list(map(str, range(30)))}, range(30)),
            ({"k": 5, "subset": []}, ()),
        ):
            found = index.search_many(queries, texts=TEXTS, recall=1.0, **options)
            for hits, rows in zip(found, ranked, strict=True):
                check(hits, [row for row in limited(rows) if int(row[1]) in allowed][: options["k"]])
        for query, text, rows in zip(queries, TEXTS, ranked, strict=True):
            check(index.search(query, 5, text=text), limited(rows)[:5])
            check(index.search(query, 12, text=text, recall=1.0, per_document=2), limited(rows, 2)[:12])


@INDEXED
def test_scores_follow_another_writers_upserts_deletes_updates_and_retraining(url):
    rng, held = np.random.default_rng(0), {}
    with new(url) as writer, Index(url) as reader:
        for step in range(5):
            ids = [str(n) for n in rng.choice(30, 12, replace=False)]
            if step % 3 == 2:
                writer.delete(ids)
                held = {id: each for id, each in held.items() if id not in ids}
            else:
                held |= {id: document(rng, id) for id in ids}
                writer.put(held[id] for id in ids)
            if step == 3:
                writer.optimize()
            if step == 1:
                writer.update(where={"n": 1}, set={"step": step})
            query, text = tokens(rng, 6), sentence(rng, 4, 8)
            check(reader.search(query, 1000, text=text), limited(oracle(held.values(), query, text)))
        writer.delete(list(held))
        assert not reader.has_words and reader.search(query, text=text) == []


def crowd(rng):
    """Documents that are near the query, and a few far ones that only their words can find."""
    for n in range(150):
        text = "a note on XK-4410A, and a disk that is full"
        yield Document(f"near{n}", [Passage(QUERY + 0.05 * tokens(rng, 4), text)], {"far": False})
    for id, text in (("code", "Part XK-4410B"), ("name", "Ask Ada Okafor"), ("word", "zebras or giraffes")):
        yield Document(id, [Passage(-QUERY, "first"), Passage(QUERY * 0.9, text)], {"far": True})
    for n in range(3):
        yield Document(f"phrase{n}", [Passage(-QUERY, "a full disk")], {"far": True})


@INDEXED
def test_a_text_index_finds_what_the_shortlist_lacks_as_a_folder_does(url, monkeypatch):
    monkeypatch.setattr(keywords, "_POSTINGS", 50)
    monkeypatch.setattr(keywords._Sample, "scale", 1.0)  # each store has its own sample of the tokens
    monkeypatch.setattr("latefold.search.fusion.token_scale", lambda _: 1.0)
    with new(url) as index, Index(token_bits=32) as folder:
        for each in index, folder:
            each.put(crowd(np.random.default_rng(0)))
        assert {hit.id[:4] for hit in index.search(QUERY, 120)} == {"near"}
        for text, id in ("Which part is xk-4410b?", "code"), ("Ada Okafor", "name"), ("zebra", "word"):
            for where in None, {"far": True}:
                [hit], [expected] = (
                    each.search(QUERY, 1, text=text, where=where) for each in (index, folder)
                )
                assert (hit.id, hit.passage, hit.text, hit.metadata) == (id, 1, expected.text, {"far": True})
                assert hit.score == pytest.approx(expected.score, abs=1e-4)
            assert index.search(QUERY, 1, text=text, per_document=2)[0].score == pytest.approx(hit.score)
            assert index.search(QUERY, 1, text=text, where={"far": False})[0].id.startswith("near")

        # The lists of common words are not read.
        text_index, asked = index.store._cached.text_index, []
        best = text_index.best
        monkeypatch.setattr(text_index, "best", lambda *given: asked.append(given[2]) or best(*given))
        assert index.search(QUERY, 1, text="a note on zebras and giraffes")[0].id == "word"
        assert asked == [["giraff", "zebra"]]


@EACH_WAY
def test_phrases_are_found_beyond_the_shortlist_and_codes_within_it(url, monkeypatch):
    monkeypatch.setattr(hybrid, "MOST_READ", 50)
    with new(url) as index:
        index.put(list(crowd(np.random.default_rng(0)))[30:])
        assert {hit.id for hit in index.search(QUERY, text='"full disk"')} == {f"phrase{n}" for n in range(3)}
        assert len(index.search(QUERY, text='"that is full"')) == 10
        assert len(index.search(QUERY, 10**30, text='"that is full"')) == 120
        assert index.search(QUERY, text='"never written"') == []
        [listed] = index.search(QUERY, 1, offset=60)
        index.put([Document("listed", [Passage(index.get(listed.id).vectors, "a note on AB-12-34")])])
        [hit] = index.search(QUERY, 1, text="a note on ab-12-34")
        assert hit.id == "listed" and hit.score > listed.score + 0.5
        assert index.search(QUERY, 1, text="a note on ab-12-34", per_document=2) == [hit]
        found = [index.search(QUERY, 1, text="XK-4410B", recall=each)[0].id == "code" for each in (0.95, 1.0)]
        assert found[0] == isinstance(index.store.driver, TextDriver) and found[1]


@EACH_WAY
def test_a_query_is_words_and_never_syntax(url):
    with new(url) as index:
        assert not index.has_words and index.search(QUERY, text="cat") == []
        index.add(["bare"], [QUERY])
        assert not index.has_words
        with pytest.raises(ValueError, match="add its documents with their text"):
            index.search(QUERY, text="cat")
        odd = "x\0y \ud800 Ünï 请退款吧 NULL " + "long" * 20_000
        fill(index, cat="Cats, it's 100%", dog="not a dog", odd=odd, marks="?!")
        assert index.has_words
        for text in "{cat}');--", "cat%s \\", "\0cat\ud800", '"" cat* "?"', "cat']) OR ([", "#length cat":
            assert matched(index, text) == {"cat"}
        for text in "uni", "null", "long" * 20_000, "请退款吧":
            assert matched(index, text) == {"odd"}
        assert [hit.id for hit in index.search(QUERY, text='"退款"')] == ["odd"]
        assert matched(index, "?!") == matched(index, "") == set()
        assert matched(index, " ".join(f"w{n}" for n in range(100)) + " dogs") == {"dog"}


@INDEXED
def test_writers_that_race_leave_exact_statistics(url):
    def write(seed):
        rng = np.random.default_rng(seed)
        for _ in range(2):
            index.put(document(rng, str(n)) for n in rng.choice(12, 6, replace=False))
            index.delete([str(rng.integers(12))])

    with new(url) as index:
        write(0)
        threads = [threading.Thread(target=write, args=(seed,)) for seed in (1, 2, 3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        generation = index.store._generation(index.store._state.read())
        passages = map(keywords.to_number, generation.keys(None))
        texts = [text.split() for _, text in keywords.read_texts(generation, passages) if text]
        words = sorted({word for text in texts for word in text})
        count, length, holders = generation.text_index.statistics(words)
        assert (count, length) == (len(texts), sum(map(len, texts)))
        assert list(holders) == [sum(word in text for text in texts) for word in words]


def test_a_hit_that_is_deleted_during_the_search_gives_way_to_the_next(url, monkeypatch):
    with new(url) as index:
        fill(index, a="cat cat", b="cat and more", c="dog")
        best = hybrid._Source.best
        monkeypatch.setattr(hybrid._Source, "best", lambda source: (best(source), index.delete(["a"]))[0])
        assert [hit.id for hit in index.search(QUERY, 1, text='"cat"', recall=1.0)] == ["b"]
