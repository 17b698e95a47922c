import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from latefold import DamagedIndexError, Document, Index, Passage, Retriever
from latefold.cli import main
from latefold.search import phrases
from latefold.stores.local import array_file

WORDS = [f"w{a}{b}x" for a in "abcdefg" for b in "abcdefg"]  # which stemming leaves alone
ODDS = 1 / np.arange(1, len(WORDS) + 1)
QUERY = np.eye(16, dtype=np.float32)[:4]


def sentence(rng, least, most):
    return " ".join(rng.choice(WORDS, rng.integers(least, most), p=ODDS / ODDS.sum()))


def tokens(rng, count, dim=16):
    vectors = rng.standard_normal((count, dim)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def document(rng, id):
    texts = [sentence(rng, 1, 30) if rng.random() < 0.9 else None for _ in range(rng.integers(1, 4))]
    return Document(
        id, [Passage(tokens(rng, 5), text) for text in texts], {"n": int(id) % 3, "g": int(id) % 20}
    )


def oracle(documents, query, text):
    """(score, id, passage) for each passage that holds the quoted phrases, best first."""
    rows = [(d.id, n, p.vectors, (p.text or "").split()) for d in documents for n, p in enumerate(d.passages)]
    counts = np.array([[words.count(word) for word in re.findall(r"\w+", text)] for *_, words in rows])
    lengths, holders = np.array([len(words) for *_, words in rows]), np.count_nonzero(counts, axis=0)
    idf = np.log(1 + (np.count_nonzero(lengths) - holders + 0.5) / (holders + 0.5))
    bm25 = counts / (counts + 1.2 * (0.5 + 0.5 * lengths / lengths[lengths > 0].mean())[:, None]) @ idf
    return sorted(
        (
            ((query @ vectors.T).max(axis=1).sum() + len(query) / 32 * 12 * score / idf.sum(), id, n)
            for (id, n, vectors, words), score in zip(rows, bm25, strict=True)
            if all(f" {phrase} " in f" {' '.join(words)} " for phrase in re.findall('"(.*?)"', text))
        ),
        reverse=True,
    )


def limited(ranked, most=1, group=lambda id: id):
    counts, kept = {}, []
    for row in ranked:
        counts[group(row[1])] = counts.get(group(row[1]), 0) + 1
        if counts[group(row[1])] <= most:
            kept.append(row)
    return kept


def check(hits, expected):
    assert [(hit.id, hit.passage) for hit in hits] == [row[1:] for row in expected]
    assert [hit.score for hit in hits] == pytest.approx([row[0] for row in expected], abs=1e-4)


def fill(index, **texts):
    index.put(Document(id, [Passage(QUERY, text)]) for id, text in texts.items())


def matched(index, text):
    """The documents with a keyword score. All that `fill` adds tie by MaxSim."""
    plain = index.search(QUERY)[0].score
    return {hit.id for hit in index.search(QUERY, text=text) if hit.score > plain + 1e-4}


@pytest.fixture(scope="module")
def collection():
    rng, index = np.random.default_rng(1), Index(token_bits=32)
    documents = [document(rng, str(n)) for n in range(300)]
    for start, stop in (0, 200), (200, 280), (280, 300):
        index.put(documents[start:stop])
    index.delete([str(n) for n in range(0, 300, 7)])
    return index, [each for each in documents if int(each.id) % 7], [tokens(rng, n) for n in (4, 32, 9)]


TEXTS = ["wabx wbax wcgx waax waax absent", "wggx wfax wacx wdax", 'wbbx "waax wabx" wcax "wacx"']


@pytest.mark.parametrize("folder", [False, True])
def test_scores_follow_upserts_deletes_merges_and_retraining(tmp_path, folder):
    rng, held = np.random.default_rng(0), {}
    writer = Index(tmp_path if folder else None, token_bits=32)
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
        query, text = tokens(rng, 6), sentence(rng, 4, 8)
        check(reader.search(query, 1000, text=text), limited(oracle(held.values(), query, text)))


@pytest.mark.parametrize("k", [1, 10, 130])
@pytest.mark.parametrize("where", [None, {"n": 1}])
@pytest.mark.parametrize("subset", [None, range(0, 300, 2), range(210, 300), ()])
def test_scores_depend_on_neither_k_nor_the_filter(collection, k, where, subset):
    index, documents, queries = collection
    options = {"where": where, "subset": None if subset is None else set(map(str, subset)), "recall": 1.0}
    found = index.search_many(queries, k, texts=TEXTS, **options)
    for query, text, hits in zip(queries, TEXTS, found, strict=True):
        allowed = [
            row
            for row in limited(oracle(documents, query, text))
            if (subset is None or int(row[1]) in subset) and (not where or int(row[1]) % 3 == 1)
        ]
        check(hits, allowed[:k])
        assert hits == index.search(query, k, text=text, **options)


@pytest.mark.parametrize("item", range(3))
def test_passages_groups_and_pages(collection, item):
    index, documents, queries = collection
    ranked, options = oracle(documents, queries[item], TEXTS[item]), {"text": TEXTS[item], "recall": 1.0}
    check(index.search(queries[item], 40, per_document=2, **options), limited(ranked, 2)[:40])
    check(
        index.search(queries[item], group_by="g", **options), limited(ranked, 1, lambda id: int(id) % 20)[:10]
    )
    check(index.search(queries[item], 5, offset=10, **options), limited(ranked)[10:15])
    for id, scores in zip(
        "12", index.store.passage_scores(queries[item], TEXTS[item], ["1", "2"]), strict=True
    ):
        expected = {passage: score for score, other, passage in ranked if other == id}
        assert list(scores) == pytest.approx([expected.get(n, -np.inf) for n in range(len(scores))], abs=1e-4)
    assert not len(index.store.passage_scores(queries[item], TEXTS[item], ["7"])[0])


def test_on_a_device(tmp_path, collection):
    torch = pytest.importorskip("torch")
    _, documents, queries = collection
    with Index(tmp_path, token_bits=32) as index:
        index.put(documents[:200])
        index.put(documents[200:])
    padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, queries)), batch_first=True)
    with Index(tmp_path, device="cpu") as index:
        found = index.search_many(padded, texts=TEXTS, recall=1.0, where={"n": 1})
        for query, text, hits in zip(queries, TEXTS, found, strict=True):
            ranked = oracle(documents, query, text)
            check(hits, [row for row in limited(ranked) if int(row[1]) % 3 == 1][:10])
            check(index.search(query, text=text, recall=1.0, per_document=2), limited(ranked, 2)[:10])


@pytest.mark.parametrize("text", ["waax waax waax wabx", "wcax wdax weax wfax", "none of these occur"])
def test_recall_holds_however_much_the_words_tell(text):
    rng, index = np.random.default_rng(2), Index(token_bits=32)
    documents = [Document(str(n), [Passage(tokens(rng, 6), sentence(rng, 5, 30))]) for n in range(2000)]
    index.put(documents)
    shares = []
    for query in (tokens(rng, 8) for _ in range(16)):
        exact = {id: score for score, id, _ in oracle(documents, query, text)}
        hits = index.search(query, text=text)
        assert [hit.score for hit in hits] == pytest.approx([exact[hit.id] for hit in hits], abs=1e-4)
        shares.append(len({hit.id for hit in hits} & set(list(exact)[:10])) / 10)
    assert np.mean(shares) >= 0.93


@pytest.mark.parametrize(("of_query", "of_tokens"), [(30, 1), (1, 0.01), (7, 7)])
def test_the_balance_does_not_depend_on_the_vectors_lengths(collection, of_query, of_tokens):
    _, documents, queries = collection
    index = Index(token_bits=32)
    index.put(Document(d.id, [Passage(p.vectors * of_tokens, p.text) for p in d.passages]) for d in documents)
    hits = index.search(queries[1] * of_query, text=TEXTS[0], recall=1.0)
    for hit in hits:
        hit.score /= of_query * of_tokens
    check(hits, limited(oracle(documents, queries[1], TEXTS[0]))[:10])


def test_words_do_not_drown_vectors_that_lie_in_a_narrow_cone():
    rng, index = np.random.default_rng(3), Index()
    sets = 0.26 * tokens(rng, 400, 64).reshape(50, 8, 64) + tokens(rng, 1, 64)
    sets /= np.linalg.norm(sets, axis=2, keepdims=True)
    index.put(
        Document(str(n), [Passage(each, "so it is" if n == 1 else "other")]) for n, each in enumerate(sets)
    )
    assert [hit.id for hit in index.search(sets[0], 2, text="so it is then")] == ["0", "1"]


def test_a_hit_shows_its_best_passage_by_the_fused_score():
    index = Index()
    index.put([Document("long", [Passage(QUERY, "alike"), Passage(QUERY * 0.9, "code 4021")], {"a": 1})])
    [best] = index.search(QUERY, text="4021")
    assert (best.id, best.passage, best.text, best.metadata) == ("long", 1, "code 4021", {"a": 1})
    assert index.search(QUERY, text="absent")[0].text == "alike"
    index.update(["long"], set={"a": 2})
    assert index.search(QUERY, text="4021", where={"a": 2})[0].metadata == {"a": 2}


def test_words_match_whatever_their_case_accents_and_endings():
    index = Index()
    fill(index, a="Running CAFÉS", b="walks")
    assert matched(index, "runs") == matched(index, "cafe") == {"a"}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('"full disk"', "ab"),
        ("why a “Full Disk”?", "ab"),
        ("„full disk“", "ab"),
        ('"full disk" "cafe"', "b"),
        ('"full disks"', "d"),
        ('"ull disk"', ""),
        ('"never written"', ""),
        ('"stray and "full disk"', "ab"),
        ('"退款"', "e"),
        ('"full disk', "abcde"),
        ('a 5" full or 3" disk', "abcde"),
        ('he said "full disk" ' + "and so on " * 30, "abcde"),
    ],
)
def test_a_quoted_phrase_must_occur(query, expected):
    index = Index()
    fill(index, a="A full disk.", b="Café: FULL\n  disk", c="disk full", d="full disks", e="请申请退款吧")
    assert {hit.id for hit in index.search(QUERY, text=query)} == set(expected)


def test_k_hits_come_back_if_k_hold_the_phrase():
    index = Index()
    index.put(Document(f"near{n}", [Passage(QUERY, "disk full")]) for n in range(300))
    index.put(Document(f"far{n}", [Passage(-QUERY, "a full disk and much else")]) for n in range(12))
    assert [hit.id[:3] for hit in index.search(QUERY, text='"full disk"')] == ["far"] * 10


@pytest.mark.parametrize(
    ("query", "names", "codes"),
    [
        ("What is the torque of XK-4410B?", ["XK-4410B"], ["XK-4410B"]),
        (
            "Is Ada Okafor's max_size set in v1.2.3",
            ["max_size", "v1.2.3", "Is Ada Okafor", "Ada Okafor"],
            ["max_size", "v1.2.3"],
        ),
        ("Can I get 100mg by 2019? Tell me", ["100mg", "2019", "Can I"], []),
        ("How do refunds work", [], []),
        ("okafor", ["okafor"], []),
    ],
)
def test_what_counts_as_a_name_or_a_code(query, names, codes):
    assert phrases.names(query) == names
    assert list(filter(phrases.is_code, names)) == codes


@pytest.mark.parametrize("array", ["word_offsets", "word_starts", "word_rows", "word_counts"])
@pytest.mark.parametrize("value", [-5, 1 << 30])
def test_damaged_word_lists_are_reported_and_not_followed(tmp_path, array, value):
    with Index(tmp_path) as index:
        fill(index, a="cat", b="cat dog")
        file = tmp_path / index.store.snapshot.segments[0].segment.name
    data = bytearray(file.read_bytes())
    stored = array_file.read(memoryview(data))[array]
    start = stored.ctypes.data - np.frombuffer(data, np.uint8).ctypes.data
    data[start : start + stored.nbytes] = np.full_like(stored, value).tobytes()
    file.write_bytes(data)
    with pytest.raises(DamagedIndexError, match=file.name), Index(tmp_path) as index:
        index.search(QUERY, text="cat")


def test_a_query_is_words_and_never_syntax():
    index = Index()
    fill(index, cat="Cats", dog="not a dog", odd="x\0y \ud800 Ünï " + "long" * 20_000, marks="?!")
    for text in [
        '"cat',
        "cat”",
        '"" cat "?"',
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


NOTE = (
    "Minutes of the Tuesday maintenance meeting. The night shift reported a slow leak near the loading dock, "
    "and asked for {} at the front desk, which expects an answer next week. The canteen will close early on "
    "Friday for cleaning."
)


def test_the_only_document_with_a_code_or_a_name_comes_first(tmp_path, capsys):
    parts = ["XK-4410A", "XK-4410", "XK-4410C", "XK-4401B", "XK-4411B", "AB-34-12", "AB-12-43"]
    people = ["Katherine Johnson", "Catherine Jonsson", "Kathryn Johnsson"]
    texts = {part: f"Part {part} is a hydraulic valve." for part in parts}
    texts |= {person: f"{person} is an engineer." for person in people}
    questions = {
        "XK-4410B": ["XK-4410B", "xk-4410b", "Which hydraulic valve is part XK-4410B?"],
        "AB-12-34": ["AB-12-34", "valve ab-12-34"],
        "Katherine Jonsson": ["Katherine Jonsson", "katherine jonsson", "Who is Katherine Jonsson?"],
    }
    texts |= {name: NOTE.format(name) for name in questions}
    with Retriever(tmp_path) as retriever:
        retriever.add(list(texts), list(texts.values()))
        for name, asked in questions.items():
            assert retriever.search(name)[0].id != name
            assert [hits[0].id for hits in retriever.search_many(asked, hybrid=True)] == [name] * len(asked)
        best = retriever.search("XK-4410B", hybrid=True)[0]
    assert main(["search", str(tmp_path), "XK-4410B", "--hybrid", "--explain"]) == 0
    assert capsys.readouterr().out.startswith(f"1. XK-4410B  {best.score:.1f}"[:-2])
    assert main(["search", str(tmp_path), "XK-4410B", "--hybrid", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["hits"][0]["score"] == pytest.approx(best.score)
