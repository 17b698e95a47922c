from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latefold import Document, Encoder, Index, Passage
from latefold.core import batches
from latefold.kernels.isa import ISA

# The largest error of a stored token, as a share of its length, on tokens with no structure to exploit.
ERRORS = {32: 0, 16: 1e-4, 8: 0.02, 4: 0.2, 2: 0.5, 1: 0.8}
DOCUMENTS, QUERIES, IDS = oracle.topical(1, 1200), oracle.topical(2, 40, tokens=8), oracle.names(1200)
TABLE = oracle.score_table(QUERIES, DOCUMENTS)


@pytest.fixture(params=["memory", "folder"])
def index(request, tmp_path):
    with Index(tmp_path if request.param == "folder" else None) as index:
        yield index


@pytest.mark.parametrize("bits", ERRORS)
@pytest.mark.parametrize("dim", [2, 3, 17, 33, 128, 4096])
def test_tokens_and_scores_at_every_width(bits, dim):
    query, *documents = oracle.random_sets(dim, [35, 1, 2, 5, 6, 7, 49], dim)
    index = Index(token_bits=bits, encoder=Encoder(dim, size=64))
    index.add(oracle.names(6), documents)
    stored = [index.get(id).vectors for id in oracle.names(6)]
    errors = np.linalg.norm(np.concatenate(stored) - np.concatenate(documents), axis=1)
    assert errors.mean() <= ERRORS[bits]
    scores = {hit.id: hit.score for hit in index.search(query)}
    # The query is rounded to bytes, and more coarsely where products are first summed in 16 bits.
    tolerance = 2e-4 if bits > 8 else (0.6 if ISA.sums_in_16_bits else 0.3) / np.sqrt(dim)
    assert_allclose([scores[id] for id in oracle.names(6)], oracle.maxsim(query, stored), atol=tolerance)


@pytest.mark.parametrize(
    ("bits", "encoding", "floor"),
    [
        (32, "rabitq", 1),
        (16, "rabitq", 0.995),
        (8, "rabitq", 0.98),
        (4, "rabitq", 0.9),
        (2, "rabitq", 0.8),
        (1, "rabitq", 0.65),
        (8, "float", 0.98),
        (8, "pq", 0.98),
    ],
)
def test_every_setting_finds_the_best_and_reopens_alike(bits, encoding, floor, tmp_path):
    with Index(tmp_path, token_bits=bits, encoding=encoding) as index:
        index.add(IDS[:20], DOCUMENTS[:20])
        if encoding == "pq":  # a short encoding, to keep its training quick
            index.refold(repetitions=4, buckets=16, block=8)
        index.add(IDS[20:], DOCUMENTS[20:])
        assert oracle.recall(index.search_many(QUERIES, recall=1.0), TABLE, IDS) >= floor
        assert oracle.recall(index.search_many(QUERIES), TABLE, IDS) >= floor - 0.07
        results = index.search_many(QUERIES, candidates=200)
        assert oracle.recall(results, TABLE, IDS) >= floor - 0.15
    with Index(tmp_path) as index:
        assert index.search_many(QUERIES, candidates=200) == results
        before = index.get("7").vectors
        index.optimize()
        assert_array_equal(index.get("7").vectors, before)
        assert (index.info()["token_bits"], index.info()["encoding"]) == (bits, encoding)


def test_a_float_shortlist_is_the_encodings_best():
    encoder = Encoder.muvera(32, repetitions=3, bits=3, block=5, final_size=101)
    index = Index(encoding="float", encoder=encoder)
    index.add(IDS, DOCUMENTS)
    products = encoder.queries(QUERIES) @ encoder.documents(DOCUMENTS).T
    assert oracle.recall(index.search_many(QUERIES, candidates=10), products, IDS) >= 0.99


@pytest.mark.parametrize("scale", [1e-12, 1e-4, 1e4, 1e11])
def test_vectors_need_not_be_unit_length(scale):
    index = Index()
    index.add(IDS, [tokens * np.float32(scale) for tokens in DOCUMENTS])
    results = index.search_many([query * np.float32(scale) for query in QUERIES])
    assert oracle.recall(results, TABLE, IDS) >= 0.92
    assert_allclose([hits[0].score / scale**2 for hits in results], TABLE.max(axis=1), rtol=0.02)


def test_results_are_the_same_in_any_batch_on_any_threads():
    one, many = Index(threads=1), Index(threads=3)
    for index in (one, many):
        index.add(IDS, DOCUMENTS)
    alone = [one.search(query) for query in QUERIES]
    assert one.search_many(QUERIES) == many.search_many(iter(QUERIES)) == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(many.search, QUERIES)) == alone


def test_random_writes_match_a_dictionary(index):
    rng, held = np.random.default_rng(0), {}
    for step in range(80):
        ids = rng.choice(IDS[:120], rng.integers(1, 20), replace=False).tolist()
        if rng.random() < 0.6:
            new = {id: (DOCUMENTS[rng.integers(1200)], {"step": step}) for id in ids}
            index.add(ids, (new[id][0] for id in ids), metadata=(new[id][1] for id in ids))
            held |= new
        else:
            assert index.delete(ids) == sum(held.pop(id, None) is not None for id in ids)
        if step % 25 == 24:
            index.optimize()
        hits = index.search(QUERIES[0], 200)
        assert sorted(hit.id for hit in hits) == sorted(index.ids()) == sorted(held)
        assert [hit.metadata for hit in hits] == [held[hit.id][1] for hit in hits]
        expected = oracle.maxsim(QUERIES[0], [held[hit.id][0] for hit in hits])
        assert_allclose([hit.score for hit in hits], expected, atol=0.03)
        assert len(index) == len(held)


def test_an_empty_or_emptied_index_works(index):
    for _ in range(2):
        index.optimize()
        assert (index.search(QUERIES[0]), index.get("0"), len(index), index.ids()) == ([], None, 0, [])
        index.add([], [])
        index.add(IDS[:50], DOCUMENTS[:50])
        assert index.search(DOCUMENTS[3], 1)[0].id == "3"
        assert index.delete(IDS) == 50


@pytest.mark.parametrize("options", [{}, {"recall": 1.0}, {"candidates": 600}], ids=str)
def test_a_document_is_found_once_by_its_best_passage(index, options):
    rows = np.arange(1200).reshape(300, 4)
    index.put(
        Document(id, [Passage(DOCUMENTS[row], f"{row} ") for row in own], {"n": int(id)})
        for id, own in zip(IDS, rows, strict=False)
    )
    results = index.search_many(QUERIES, **options)
    assert oracle.recall(results, TABLE[:, rows].max(axis=2), IDS[:300]) >= 0.92
    for scores, hits in zip(TABLE, results, strict=True):
        for hit in hits:
            row = rows[int(hit.id), hit.passage]
            assert (hit.text, hit.metadata) == (f"{row} ", {"n": int(hit.id)})
            assert hit.score == pytest.approx(scores[row], abs=0.03)
    assert index.get("1").text == "4 5 6 7 "
    index.add(["1"], [DOCUMENTS[0]])
    assert (len(index), index.info()["passages"], index.get("1").text) == (300, 1197, None)


def test_one_document_of_many_good_passages_does_not_crowd_out_the_rest():
    index = Index()
    index.put([Document("long", [Passage(QUERIES[0])] * 300)])
    index.add(IDS, DOCUMENTS)
    first, *rest = index.search(QUERIES[0], 11)
    assert first.id == "long" and oracle.recall([rest], TABLE[:1], IDS) >= 0.8


def test_identical_documents_tie():
    index = Index()
    index.add(IDS, [DOCUMENTS[0]] * 1200)
    hits = index.search(QUERIES[0])
    assert len({hit.id for hit in hits}) == 10 and len({hit.score for hit in hits}) == 1


def test_a_generator_may_reuse_its_array(index):
    documents, buffer = oracle.random_sets(0, [4] * 5, 8), np.empty((4, 8), np.float32)
    index.add(iter(IDS[:5]), (np.positive(each, out=buffer) for each in documents))
    results = index.search_many((np.positive(each, out=buffer) for each in documents), 1)
    assert [hits[0].id for hits in results] == IDS[:5]


def test_explain_adds_up_to_the_score(index):
    index.add(IDS[:5], DOCUMENTS[:5])
    matches = index.explain(DOCUMENTS[2][:3], "2")
    assert [match.document_token for match in matches] == [0, 1, 2]
    assert sum(match.score for match in matches) == pytest.approx(3, abs=0.02)


def _failing():
    yield from DOCUMENTS[10:13]
    raise ValueError("the source broke")


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (
            {"documents": [np.ones((2, 96))]},
            "document 'z' has vectors of width 96, but this index holds width 32",
        ),
        ({"documents": [np.full((2, 32), np.nan)]}, "document 'z' holds NaN"),
        ({"documents": [np.full((2, 32), np.inf)]}, "document 'z' holds NaN or infinity"),
        ({"documents": [np.ones((0, 32))]}, "document 'z' has no tokens"),
        ({"documents": [np.zeros((2, 32))]}, "document 'z' has no tokens"),
        ({"documents": []}, "documents ended after 3"),
        ({"ids": []}, "ids ended after 3"),
        ({"metadata": []}, "metadata ended after 3"),
        ({"ids": ["x"]}, "id 'x' is given twice"),
        ({"ids": [7]}, "id 7 is of type int"),
        ({"ids": [""]}, "has 0 characters"),
        ({"metadata": [{"a": float("nan")}]}, "document 'z' has metadata"),
        ({"metadata": [{1: 2}]}, "document 'z' has metadata"),
        (None, "the source broke"),
    ],
)
def test_a_failed_add_changes_nothing(index, monkeypatch, last, message):
    index.add(IDS[:5], DOCUMENTS[:5])
    before = index.info(), index.search(QUERIES[0])
    monkeypatch.setattr(batches, "BATCH_BYTES", 1)  # so that the good documents are written first
    end = {"ids": ["z"], "documents": [DOCUMENTS[9]], "metadata": [{}]} | (last or {})
    documents = [*DOCUMENTS[10:13], *end["documents"]] if last else _failing()
    with pytest.raises(ValueError, match=message):
        index.add(["0", "x", "y", *end["ids"]], documents, metadata=[{}, {}, {}, *end["metadata"]])
    assert (index.info(), index.search(QUERIES[0])) == before


def test_a_failed_first_add_fixes_no_width(index, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 1)
    with pytest.raises(ValueError, match="document 'b' has vectors of width 3, but document 'a' has width 2"):
        index.add(["a", "b"], [np.ones((1, 2)), np.ones((1, 3))])
    index.add(["b"], [np.ones((1, 3))])
    assert index.ids() == ["b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k is 0"),
        ({"k": 1.5}, "k is 1.5"),
        ({"recall": 95}, "recall is 95"),
        ({"recall": float("nan")}, "recall is nan"),
        ({"candidates": 0}, "candidates is 0"),
        ({"subset": "0"}, "single string"),
        ({"query": np.ones((2, 3))}, "the query has vectors of width 3, but this index holds width 32"),
        ({"query": np.full((2, 32), np.nan)}, "the query holds NaN"),
    ],
)
def test_bad_searches_are_named(options, message):
    index = Index()
    index.add(IDS[:2], DOCUMENTS[:2])
    with pytest.raises(ValueError, match=message):
        index.search(**{"query": QUERIES[0]} | options)


def test_a_users_encoder_is_never_retrained(tmp_path):
    encoder = Encoder.muvera(32, repetitions=4, bits=3, block=8)
    with Index(tmp_path, encoder=encoder) as index:
        index.add(IDS[:100], DOCUMENTS[:100])
        index.add(IDS[100:], oracle.cone(DOCUMENTS[100:], 0))
        index.optimize()
        with pytest.raises(ValueError, match="keeps the encoder"):
            index.refold(repetitions=2, buckets=8, block=4)
    with Index(tmp_path) as index:
        assert index.store.snapshot.trained.partitions
        for partition in index.store.snapshot.trained.partitions:
            assert_array_equal(partition.encoder.documents(QUERIES), encoder.documents(QUERIES))
            assert_array_equal(partition.encoder.queries(QUERIES), encoder.queries(QUERIES))
    for options in ({"encoder": Encoder(32)}, {"token_bits": 4}, {"encoding": "float"}):
        with pytest.raises(ValueError, match="leave it out"):
            Index(tmp_path, **options)
