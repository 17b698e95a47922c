"""What a Retriever does for a RAG application: reranking, search options, and adds that reuse their work."""

import re
import zlib

import numpy as np
import pytest

from latefold import Document, Passage, Retriever
from latefold.models.custom import CustomModel


class Words:
    """A vector for each word, and 24 words to a passage. It notes the passages that it encodes."""

    def __init__(self):
        self.encoded = []

    def queries(self, texts):
        return [[self.vector(word) for word in re.findall(r"\w+|$", text.lower())] for text in texts]

    def documents(self, texts):
        self.encoded += texts
        return self.queries(texts)

    def vector(self, word):
        vector = np.random.default_rng(zlib.crc32(word.encode())).normal(size=32)
        return vector / np.linalg.norm(vector)

    def max_prefix(self, text):
        starts = [match.start() for match in re.finditer(r"\S+", text)]
        return starts[24] if len(starts) > 24 else len(text)


LONG = "".join(f"Line {n} tells of thing{n}.\n" for n in range(100))


@pytest.fixture
def model():
    return Words()


@pytest.fixture
def retriever(model):
    with Retriever(model=model) as retriever:
        yield retriever


def test_rerank_scores_a_text_by_its_best_passage_and_stores_nothing(retriever):
    texts = ["red herring", LONG + "A blue whale.", "blue " + LONG + "whale", "red herring"]
    ranked = retriever.rerank("blue whale", iter(texts))
    assert [position for position, _ in ranked] == [1, 2, 0, 3]
    assert ranked[0][1] == pytest.approx(3) and ranked[1][1] < 2.9
    assert retriever.rerank("blue whale", texts, 2) == ranked[:2]
    assert retriever.rerank("blue whale", []) == []
    assert (len(retriever), retriever.index.model, retriever.index.dim) == (0, None, None)
    retriever.add(list("0123"), texts)
    scores = {int(hit.id): hit.score for hit in retriever.search("blue whale")}
    assert scores == pytest.approx(dict(ranked), rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("", ["a"]), "the query is empty"),
        (("a", "text"), "list of strings"),
        (("a", None), "list of strings"),
        (("a", ["b", None]), "text 1 is NoneType"),
        (("a", ["b", " "]), "text 1 is empty"),
        (("a", ["b"], 0), "k is 0"),
    ],
)
def test_rerank_refuses_bad_input_before_it_encodes(retriever, model, arguments, message):
    with pytest.raises(ValueError, match=message):
        retriever.rerank(*arguments)
    assert not model.encoded


def test_update_changes_metadata_without_the_model(retriever, model):
    retriever.add(["a", "b"], ["One.", "Two."], metadata=[{"n": 1, "old": 1}, {"n": 2}])
    model.encoded.clear()
    assert retriever.update(where={"n": 1}, set={"acl": ["x"]}, unset=["old"]) == 1
    assert retriever.get("a").metadata == {"n": 1, "acl": ["x"]} and not model.encoded


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"per_document": 3}, {"group_by": "half"}, {"context": 1}, {"offset": 4}, {"min_score": 2.9}],
    ids=lambda options: next(iter(options)),
)
def test_search_options_reach_the_index(retriever, model, options, hybrid):
    ids = list(map(str, range(8)))
    texts = ["tells thing20. " * 40, *(LONG[n * 300 :][:300] for n in range(1, 8))]
    retriever.add(ids, texts, metadata=[{"half": n % 2} for n in range(8)])
    query = "tells thing20"
    expected = retriever.index.search(model.queries([query])[0], 4, text=query if hybrid else None, **options)
    assert retriever.search(query, 4, hybrid=hybrid, **options) == expected
    assert retriever.search_many([query], 4, hybrid=hybrid, **options) == [expected]
    assert hybrid or expected != retriever.search(query, 4)


def test_an_unreadable_query_is_paged_by_its_words_and_leaves_the_others_alone(retriever, monkeypatch):
    monkeypatch.setattr(CustomModel, "can_read", lambda _, text: text != "東京")
    texts = [f"{'東京' if n % 2 else 'plain'} note{n}" for n in range(260)]
    retriever.add(map(str, range(260)), texts, metadata=[{"n": n} for n in range(260)])
    pages = [retriever.search("東京", 10, hybrid=True, offset=offset) for offset in range(0, 140, 10)]
    assert sorted(int(hit.id) for page in pages for hit in page) == list(range(1, 260, 2))
    both = retriever.search_many(["plain", "東京"], 10, hybrid=True, offset=10)
    assert both == [retriever.search("plain", 10, hybrid=True, offset=10), pages[1]]
    where = {"$and": [{"n": {"$nin": (n for n in range(258))}}]}
    both = retriever.search_many(["plain", "東京"], hybrid=True, where=where)
    assert [{hit.id for hit in hits} for hits in both] == [{"258", "259"}, {"259"}]


def test_hits_carry_their_headings(retriever):
    retriever.add(["a"], [f"# Manual\n\n## Lines\n\n{LONG}\n## Whales\n\nThey are blue.\n"])
    assert retriever.search("blue")[0].headings == ("Manual", "Whales")
    assert retriever.search("thing70")[0].headings == ("Manual", "Lines")


def test_an_edit_encodes_only_the_passages_that_it_changes(retriever, model):
    retriever.add(["a"], ["# Old\n\n" + LONG])
    for text in ("# Old\n\n" + LONG + "One more line.\n", "# New\n\n" + LONG + "One more line.\n"):
        model.encoded.clear()
        done = []
        assert retriever.add(["a"], [text], progress=done.append) == 1
        assert 1 <= len(model.encoded) <= 2 and sum(done) == len(text)
        document = retriever.get("a")
        assert document.text == text
        for passage in document.passages:
            assert passage.headings == (text[2:5],)
            np.testing.assert_allclose(passage.vectors, model.queries([passage.text])[0], atol=0.02)


@pytest.mark.parametrize("beside", [[], ["new"]])
def test_new_metadata_keeps_the_stored_passages_however_they_were_cut(retriever, model, beside):
    retriever.add(["first"], ["Binds the model."])
    cut = [LONG[:7], LONG[7:]]
    retriever.index.put([Document("a", list(map(Passage, model.queries(cut), cut)))])
    before = retriever.get("a")
    model.encoded.clear()
    assert retriever.add(["a"], [LONG]) == 0
    retriever.add([*beside, "a"], [*beside, LONG], metadata=[{"acl": "x"}] * (len(beside) + 1))
    after = retriever.get("a")
    assert [passage.text for passage in after.passages] == cut and after.metadata == {"acl": "x"}
    np.testing.assert_array_equal(after.vectors, before.vectors)
    assert model.encoded == beside


def test_an_add_of_metadata_and_text_is_all_or_none(retriever, model, monkeypatch):
    retriever.add(["a", "b"], ["One.", "Two."])
    given = (["a", "b"], ["One.", "Changed."])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(model, "documents", lambda texts: 1 / 0)
        retriever.add(*given, metadata=[{"n": 1}, {"n": 2}])
    assert [(each.text, each.metadata) for each in map(retriever.get, "ab")] == [("One.", {}), ("Two.", {})]
    assert retriever.add(*given, metadata=[{"n": 1}, {"n": 2}]) == 2
    assert [each.metadata["n"] for each in map(retriever.get, "ab")] == [1, 2]
