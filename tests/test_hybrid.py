import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from latefold import Document, Index, Passage, Retriever
from latefold.cli import main
from latefold.stores.local import array_file
from latefold.stores.local.bm25 import Bm25
from latefold.stores.protocol import Search

WORDS = [
    "the",
    "Cats",
    "cat",
    "running",
    "runs",
    "café",
    "CAFE",
    "AND",
    "4021",
    *(f"w{n}" for n in range(40)),
]
ODDS = 1 / np.arange(1, len(WORDS) + 1)
QUERY = np.eye(16, dtype=np.float32)[:4]


def phrase(rng, most):
    return " ".join(rng.choice(WORDS, rng.integers(1, most), p=ODDS / ODDS.sum()))


def document(rng, id):
    texts = [phrase(rng, 30) if rng.random() < 0.9 else None for _ in range(rng.integers(1, 4))]
    return Document(id, [Passage(rng.standard_normal((5, 16)), text) for text in texts], {"n": int(id) % 3})


def fts5(documents, text):
    """Each document's best score and passage, from a new FTS5 table and its own bm25()."""
    rows = [(p.text, d.id, n) for d in documents for n, p in enumerate(d.passages) if p.text]
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE t USING fts5(text, id UNINDEXED, n UNINDEXED, tokenize=porter)")
        db.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
        match = " OR ".join(f'"{word}"' for word in text.split())
        found = db.execute("SELECT id, -bm25(t), n FROM t(?) ORDER BY 2, 3 DESC", [match])
        return {id: (pytest.approx(score, rel=1e-9, abs=0), n) for id, score, n in found}


def bm25(index, text):
    hits = Bm25(index.store.snapshot, Search(1000, 1.0, None, None, None)).search(text)
    return {hit.id: (hit.score, hit.passage) for hit in hits}


def fill(index, **texts):
    index.put(Document(id, [Passage(QUERY, text)]) for id, text in texts.items())


def matched(index, text):
    """The documents that are in both lists. All that `fill` adds tie for first by MaxSim."""
    return {hit.id for hit in index.search(QUERY, text=text) if hit.score > 1 / 61}


@pytest.mark.parametrize("folder", [False, True])
def test_bm25_is_fts5s_through_upserts_deletes_merges_and_retraining(tmp_path, folder):
    rng, held = np.random.default_rng(0), {}
    writer = Index(tmp_path if folder else None)
    reader = Index(tmp_path) if folder else writer
    for step in range(24):
        ids = [str(n) for n in rng.choice(150, 12, replace=False)]
        if step % 4 == 3:
            writer.delete(ids)
            held = {id: each for id, each in held.items() if id not in ids}
        else:
            held |= {id: document(rng, id) for id in ids}
            writer.put(held[id] for id in ids)
        if step == 17:
            writer.optimize()
        text = phrase(rng, 6)
        assert bm25(reader, text) == fts5(held.values(), text)


@pytest.mark.parametrize("k", [10, 130])
@pytest.mark.parametrize("where", [None, {"n": 1}])
@pytest.mark.parametrize("subset", [None, {str(n) for n in range(0, 300, 2)}, set()])
def test_fuses_both_filtered_lists_by_reciprocal_rank(k, where, subset):
    rng = np.random.default_rng(1)
    documents = [document(rng, str(n)) for n in range(300)]
    texts, queries = ["w1 w7 w20 cat w3 running", "w30"], rng.standard_normal((2, 4, 16))
    index, options = Index(), {"where": where, "subset": subset, "recall": 1.0}
    index.put(documents[:200])
    index.put(documents[200:])
    found = index.search_many(queries, k, texts=texts, **options)
    for query, text, hits in zip(queries, texts, found, strict=True):
        by_meaning = {hit.id: hit.score for hit in index.search(query, 300, **options)}
        by_words = {id: each.expected for id, (each, _) in fts5(documents, text).items() if id in by_meaning}
        fused = dict.fromkeys(by_meaning, 0.0)
        for scores in by_meaning, by_words:
            for id in sorted(scores, key=scores.get, reverse=True)[: max(k, 100)]:
                fused[id] += 1 / (61 + sum(other > scores[id] for other in scores.values()))
        assert [hit.score for hit in hits] == pytest.approx([fused[hit.id] for hit in hits])
        assert [hit.score for hit in hits] == pytest.approx(sorted(fused.values(), reverse=True)[:k])
        assert len({hit.id for hit in hits}) == len(hits)
        assert hits == index.search(query, k, text=text, **options)


def test_a_hit_shows_the_passage_from_the_list_that_ranks_it_higher():
    index = Index()
    fill(index, near="nothing")
    index.put([Document("long", [Passage(QUERY / 2, "alike"), Passage(-QUERY, "code 4021")], {"a": 1})])
    best = index.search(QUERY, text="4021")[0]
    assert (best.id, best.passage, best.text, best.metadata) == ("long", 1, "code 4021", {"a": 1})
    assert index.search(QUERY, text="absent")[1].text == "alike"


def test_a_query_is_words_and_never_syntax():
    index = Index()
    fill(index, cat="Cats", dog="not a dog", odd="x\0y \ud800 Ünï " + "long" * 20_000, marks="?!")
    for text in [
        '"cat',
        "cat*",
        "-cat",
        "^cat",
        "text:cat",
        "NEAR(cat",
        "cat AND",
        "{cat}';--",
        "\0cat\ud800",
    ]:
        assert matched(index, text) == {"cat"}
    assert matched(index, "cat NOT bird") == {"cat", "dog"}
    assert matched(index, "y") == matched(index, "uni") == matched(index, "long" * 20_000) == {"odd"}
    assert matched(index, "ca*") == matched(index, "?!") == matched(index, "") == set()


def test_a_killed_writer_leaves_the_words_of_its_last_commit(tmp_path):
    script = """
import os, sys, numpy as np, latefold
from latefold.stores.local.catalog import Catalog
index = latefold.Index(sys.argv[1])
for text in "second", "third":
    index.put([latefold.Document("a", [latefold.Passage(np.eye(16)[:4], text)])])
    Catalog.commit = lambda *_: os._exit(9)
"""
    index = Index(tmp_path)
    fill(index, a="first")
    assert matched(index, "first") == {"a"}
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    assert [matched(index, text) for text in ("first", "second", "third")] == [set(), {"a"}, set()]


def test_searches_a_read_only_folder_and_writes_nothing(tmp_path, monkeypatch):
    with Index(tmp_path) as index:
        fill(index, a="cat", b="dog")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
    with Index(tmp_path) as index:
        assert matched(index, "cats") == {"a"}
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_an_index_without_text_stores_no_words_and_says_so():
    index = Index()
    assert index.search(QUERY, text="cat") == []
    index.add(["a"], [QUERY])
    assert not [
        name for name in array_file.read(index.store.snapshot.segments[0].segment.data) if "word" in name
    ]
    with pytest.raises(ValueError, match="add its documents with their text"):
        index.search(QUERY, text="cat")


def test_refuses_texts_that_do_not_fit_the_queries():
    for texts in "ab", ["a"], ["a", "b", "c"]:
        with pytest.raises(ValueError, match="one string for each of the 2 queries"):
            Index().search_many([QUERY, QUERY], texts=texts)
    with pytest.raises(ValueError, match="of type bytes"):
        Index().search(QUERY, text=b"cat")


def test_a_database_refuses(tmp_path):
    with (
        Index(f"lancedb://{tmp_path}/db") as index,
        pytest.raises(ValueError, match="no hybrid search"),
    ):
        index.search(QUERY, text="cat")


def test_the_retriever_and_the_command_line(tmp_path, capsys):
    with Retriever(tmp_path) as retriever:
        retriever.add(["a", "b"], ["Error E4021 means a full disk.", "Refunds take five days."])
        hits = retriever.search("E4021", hybrid=True)
        assert [(hit.id, hit.score) for hit in hits] == [("a", 2 / 61), ("b", 1 / 62)]
        assert retriever.search_many(["E4021"], hybrid=True) == [hits]
    assert main(["search", str(tmp_path), "E4021", "--hybrid", "--explain"]) == 0
    assert capsys.readouterr().out.startswith("1. a  0.0328")
    assert main(["search", str(tmp_path), "E4021", "--hybrid", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["hits"][0]["score"] == 2 / 61
