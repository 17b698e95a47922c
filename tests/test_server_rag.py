"""Passages, pages, reranking, updates and lists of ids, over HTTP."""

import numpy as np
import pytest
from test_custom_model import Complete, Words
from test_server import serving

from latefold import Document, Passage, Retriever

WORDS = Words()


def document(id, source, *texts):
    passages = [
        Passage(np.array(WORDS.documents([text])[0]), text, headings=("Guide", f"Part {number}"))
        for number, text in enumerate(texts)
    ]
    return Document(id, passages, {"source": source, "tags": ["all", id]})


@pytest.fixture
def retriever():
    with Retriever(model=Complete()) as retriever:
        retriever.add(["note"], ["a bird"], metadata=[{"source": "https://example.org/"}])
        retriever.index.put(
            [
                document("long", "/private/a/rows.csv", "one ", "red cat ", "two ", "cat ", "three"),
                document("same-file", "/private/a/rows.csv", "cat"),
                document("same-name", "/private/b/rows.csv", "red"),
            ]
        )
        yield retriever


@pytest.fixture
def post(retriever):
    """Posts a request, checks its status and that it tells no path, and returns the reply."""

    def post(path, status=200, **body):
        response = client.post(path, json=body)
        assert (response.status_code, "private" in response.text) == (status, False), response.text
        return response.json()

    with serving(retriever) as client:
        yield post


def test_passages_groups_and_pages(post):
    def hits(**options):
        found = post("/search", query="red cat", **options)["hits"]
        assert post("/search/batch", queries=["red cat"], **options)["results"] == [{"hits": found}]
        return found

    first, second = hits(per_document=2, context=1, subset=["long"])
    assert (first["passage"], first["headings"]) == (1, ["Guide", "Part 1"])
    assert (first["context"], second["context"]) == ("one red cat two ", "two cat three")
    assert [hit["id"] for hit in hits(group_by="source")] == ["long", "same-name", "note"]
    assert [(hit["id"], hit["context"]) for hit in hits(min_score=1.8)] == [("long", None)]
    pages = [hits(k=3, offset=offset, per_document=5) for offset in (0, 3, 6)]
    assert len({(hit["id"], hit["passage"]) for page in pages for hit in page}) == sum(map(len, pages)) == 8
    explained = post("/search", query="cat", per_document=2, subset=["long"], explain=True)["hits"]
    assert {hit["text"][slice(*hit["explanation"][0]["text_span"])] for hit in explained} == {"cat"}


def test_limits(post):
    for options, message in [
        ({"offset": 991}, "offset + k is past the limit"),
        ({"k": 101, "group_by": "source"}, "100 with group_by"),
        ({"k": 1000, "context": 2}, "5,000 passages"),
        ({"context": 101}, "context: Input should be less"),
        ({"per_document": 0}, "per_document: Input should be greater"),
        ({"min_score": "1"}, "min_score: Input should be a valid number"),
    ]:
        assert message in post("/search", 422, query="cat", **options)["detail"]
    assert post("/search", query="cat", offset=990)["hits"] == []
    assert len(post("/search/batch", queries=["cat"] * 2, k=800, context=2)["results"]) == 2
    assert "limit" in post("/documents/ids", 422, limit=10_001)["detail"]


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_rerank(post, retriever, path, monkeypatch):
    monkeypatch.setattr("latefold.server.rerank._SLICE", 1)
    documents = ["", "cat", {"text": "many other words come before the red cat", "id": 7}, "dog"]
    reply = post(path, query="red cat", documents=documents, model="rerank-v3.5", max_tokens_per_doc=4096)
    assert [each["index"] for each in reply["results"]] == [2, 1, 3, 0]
    [(_, score)] = retriever.rerank("red cat", ["cat"])
    scores = [each["relevance_score"] for each in reply["results"]]
    assert scores[:2] == pytest.approx([1, score / 2], abs=1e-4) and 1 >= scores[0] >= scores[2] >= 0
    assert [each["document"] for each in reply["results"][:2]] == [documents[2], {"text": "cat"}]
    assert (reply["model"], len(retriever)) == ("words-v1", 4)

    fields = {"documents": [{"a": "dog", "text": "cat"}, {"a": "cat"}], "rank_fields": ["a"]}
    [best] = post(path, query="cat", top_n=1, return_documents=False, **fields)["results"]
    assert best == {"index": 1, "relevance_score": pytest.approx(1)}
    assert post(path, query="cat", documents=[], top_n=None)["results"] == []


def test_what_cannot_be_reranked(post):
    for documents, message in [
        (["a", {"image": "a.png"}], "document 1 must be a string"),
        (["a"] * 1001, "at most 1000"),
        (["a" * 100_001], "document 0 is past the limit"),
        (["a" * 100_000] * 11, "document 10 is past the limit"),
    ]:
        assert message in post("/rerank", 422, query="cat", documents=documents)["detail"]
    assert "the query is empty" in post("/rerank", 400, query=" ", documents=[])["detail"]


def test_ids_come_in_pages(post):
    assert post("/documents/ids", limit=2) == {"ids": ["long", "note"], "next": "note"}
    assert post("/documents/ids", limit=2, after="note") == {"ids": ["same-file", "same-name"], "next": None}
    for where, ids in [
        ({"tags": {"$all": ["all", "long"]}}, ["long"]),
        ({"tags": {"$exists": False}}, ["note"]),
        ({"source": {"$prefix": "https://"}}, ["note"]),
    ]:
        assert post("/documents/ids", where=where)["ids"] == ids


def test_update(post, retriever):
    where = {"tags": "all"}
    assert post("/documents/update", where=where, set={"acl": ["hr"]}, unset=["tags"]) == {"updated": 3}
    assert retriever.get("long").metadata == {"source": "/private/a/rows.csv", "acl": ["hr"]}
    assert post("/documents/update", ids=["note", "absent"], set={"source": "notes.md"}) == {"updated": 1}
    for body in [
        {"set": {"acl": []}},
        {"where": {}, "set": {"acl": []}},
        {"ids": ["note"], "set": {"source": "/files/a.md"}},
        {"ids": ["note", "long"], "set": {"source": "rows.csv"}},
        {"where": {"acl": "hr"}, "unset": ["source"]},
    ]:
        post("/documents/update", 400, **body)
    assert retriever.get("long").metadata == {"source": "/private/a/rows.csv", "acl": ["hr"]}
    assert retriever.get("note").metadata == {"source": "notes.md"}
    with serving(retriever, read_only=True) as client:
        assert client.post("/documents/update", json={"ids": ["note"], "set": {"a": 1}}).status_code == 403


def test_an_update_has_a_limit_on_what_it_writes(post, monkeypatch):
    monkeypatch.setattr("latefold.server.schemas.MAX_UPDATE_BYTES", 250)
    change = {"where": {"tags": "all"}, "set": {"a": "x" * 100}}
    assert "at most 2 documents" in post("/documents/update", 400, **change)["detail"]
    assert post("/documents/update", ids=["long", "note", "same-file"], **change) == {"updated": 2}


def test_no_filter_can_spell_out_a_path(post):
    tests = [{"$prefix": "/"}, {"$prefix": "/p"}, {"$not": {"$prefix": "/p"}}, {"$gte": "/p"}]
    for where in ({"$or": [{"source": test}]} for test in tests):
        for path, body in [
            ("/search", {"query": "cat", "group_by": "source"}),
            ("/search/batch", {"queries": ["cat"]}),
            ("/documents/ids", {}),
            ("/documents/update", {"set": {"a": 1}}),
            ("/documents/delete", {}),
        ]:
            assert "of paths" in post(path, 400, where=where, **body)["detail"]


def test_facets_and_folders_tell_only_the_paths_in_ids(post, retriever):
    retriever.update(["long"], set={"source_folder": "/private/a"})
    paths = ["/open/a/x/1.md", "/open/a/2.md", "/open/ab/3.md", "/open/4.md"]
    retriever.add(paths, ["cat"] * 4, metadata=[{"source": path} for path in paths])
    reply = post("/facets")
    assert reply["values"]["source"][0] == {"value": "rows.csv", "count": 3}
    assert reply["folders"] == [{"value": "/open/a/", "count": 2}, {"value": "/open/ab/", "count": 1}]
    assert post("/facets", keys=["source_folder"])["values"] == {"source_folder": []}
    below = post("/facets", keys=[], where={"source": {"$prefix": "/open/a/"}})
    assert below == {
        "values": {},
        "folders": [{"value": "/open/a/x/", "count": 1}],
        "documents": 2,
        "complete": True,
    }
    for key in ("source", "source_folder"):  # a right guess and a wrong one are refused alike
        right, wrong = (
            post("/facets", 400, where={key: {"$prefix": each}}) for each in ("/private/", "/no/")
        )
        assert right == wrong

    shown = post("/documents/read", id="long")["metadata"]
    post("/documents", documents=[{"id": "long", "text": "new", "metadata": shown}])
    assert retriever.get("long").metadata["source_folder"] == "/private/a"


def test_reading_around_a_passage(post):
    reply = post("/documents/read", id="long", passage=1, context=1, query="cat")
    assert [each["text"] for each in reply["passages"]] == ["one ", "red cat ", "two "]
    assert (reply["length"], reply["passages"][1]["explanation"][0]["text_span"]) == (5, [4, 7])
    assert post("/documents/read", id="long", passage=99, context=0)["passages"] == [
        {"passage": 4, "text": "three"}
    ]
    post("/documents/read", 404, id="absent")
