import base64
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from test_retriever import TEXTS, save_tiny

from latefold import Index, Retriever
from latefold.cli import main
from latefold.core.documents import Document, Passage
from latefold.ingest.previews import Preview
from latefold.server import create_app, listen, listening, schemas, url, wire

KEY = "correct-horse-battery"
DOCUMENTS = np.random.default_rng(0).standard_normal((40, 6, 16)).astype(np.float32)
QUERY = DOCUMENTS[7].tolist()
JSON = {"content-type": "application/json"}


@contextmanager
def serving(retriever, **options):
    """A client of a real server on a free loopback port."""
    with listen("127.0.0.1", 0, None) as listener:
        server = listening.server(create_app(retriever, **options))
        thread = threading.Thread(target=server.run, args=([listener],))
        address = url(listener)
        thread.start()
        try:
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def fill(index):
    index.add(map(str, range(40)), DOCUMENTS, metadata=[{"n": n} for n in range(40)])


def packed(array):
    return {"base64": base64.b64encode(array.tobytes()).decode(), "dim": array.shape[1]}


@pytest.fixture(scope="module")
def vectors(tmp_path_factory):
    with Retriever(tmp_path_factory.mktemp("private") / "index", token_bits=32) as retriever:
        fill(retriever.index)
        yield retriever


@pytest.fixture(scope="module")
def client(vectors):
    with serving(vectors) as client:
        yield client
    assert len(vectors) == 40


@pytest.mark.parametrize("form", [np.ndarray.tolist, packed])
def test_hits_are_exact_maxsims(client, form):
    queries = np.random.default_rng(1).standard_normal((3, 5, 16)).astype(np.float32)
    options = {"k": 4, "recall": 1, "where": {"n": {"$lt": 30}}}
    results = client.post("/search/batch", json={"queries": list(map(form, queries)), **options}).json()
    for query, result in zip(queries, results["results"], strict=True):
        scores = (DOCUMENTS[:30] @ query.T).max(axis=1).sum(axis=1)
        expected = [
            {"id": str(n), "score": pytest.approx(scores[n], rel=1e-4), "text": None, "metadata": {"n": n}}
            | {"passage": 0, "headings": [], "context": None}
            for n in np.argsort(-scores)[:4]
        ]
        assert result == {"hits": expected}
        assert client.post("/search", json={"query": form(query), **options}).json() == {"hits": expected}


@pytest.mark.parametrize("id", ["a/b/../c", "..", "7\n", "ü #?&=+%2F"])
def test_add_get_and_delete(client, id):
    document = {"id": id, "vectors": packed(DOCUMENTS[0]), "text": "kept", "metadata": {"big": 2**70}}
    assert client.post("/documents", json={"documents": [document]}).json() == {"added": 1}
    assert client.get("/documents", params={"id": id, "vectors": True}).json() == document
    assert client.post("/documents/delete", json={"ids": [id, "absent"]}).json() == {"deleted": 1}
    assert client.get("/documents", params={"id": id}).status_code == 404


PAGE = Preview(bytes(16), np.arange(6).reshape(2, 3), b"a picture").pack()


@pytest.mark.parametrize(
    "document",
    [
        Document("long", [Passage(DOCUMENTS[n][: n % 6 + 1], f"part {n} 😀 ") for n in range(7)], {"a": [1]}),
        Document("gaps", [Passage(DOCUMENTS[0], text, b"\xff") for text in (None, "", "words", None)]),
        Document("/files/a.pdf#1", [Passage(DOCUMENTS[0], None, PAGE)], {"source": "/files/a.pdf"}),
        Document("row", [Passage(DOCUMENTS[0], "words")], {"source": "/files/table.csv"}),
    ],
    ids=lambda document: document.id,
)
def test_a_document_that_is_fetched_and_posted_back_is_the_same(client, vectors, document):
    def parts(each):
        return each.metadata, [(x.vectors.tolist(), x.text, x.attachment) for x in each.passages]

    vectors.index.put([document])
    stored = parts(vectors.get(document.id))
    fetched = client.get("/documents", params={"id": document.id, "vectors": True}).json()
    if document.id != "row":  # only the index knows the path of its source
        vectors.delete([document.id])
    assert client.post("/documents", json={"documents": [fetched]}).json() == {"added": 1}
    again = parts(vectors.get(document.id))
    vectors.delete([document.id])
    assert again == stored


def cut(attachment=b"", **fields):
    passage = {"tokens": 6, "attachment": base64.b64encode(attachment).decode(), **fields}
    return {"documents": [GOOD | {"passages": [passage]}]}


GOOD = {"id": "good", "vectors": QUERY}


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/search", {"query": "words"}, "no model: send vectors"),
        ("/search", {"query": QUERY, "model": "other"}, "model: Extra inputs"),
        (
            "/search",
            {"query": QUERY, "k": schemas.MAX_K + 1},
            "k: Input should be less than or equal to 1000",
        ),
        ("/search", {"query": QUERY, "k": True}, "k: Input should be a valid integer"),
        ("/search", {"query": [[1, 2]]}, "width 2, but this index holds width 16"),
        ("/search", {"query": [[1, "2"]]}, "query[0][1]: Input should be a valid number"),
        ("/search", {"query": [[1, 2], [3]]}, "rows of different widths"),
        ("/search", {"query": [[1, 2]] * 2049}, "past the limit of 2,048"),
        ("/search", {"query": {"base64": "AAAA", "dim": 16}}, "query: is not the base64 of float32"),
        ("/search", {"query": packed(DOCUMENTS[0] * np.nan)}, "NaN"),
        ("/search", {"query": QUERY, "where": {"n": {"$like": 1}}}, "unknown filter operator"),
        ("/search", {"query": QUERY, "explain": True}, "explain needs a text query"),
        ("/search", {"query": QUERY, "hybrid": True}, "hybrid needs a text query"),
        ("/rerank", {"query": "a", "documents": ["b"]}, "no model to rerank with"),
        ("/search/batch", {"queries": [QUERY] * 257}, "at most 256"),
        ("/documents", {"documents": [GOOD] * 1001}, "at most 1000"),
        ("/documents", {"documents": [GOOD, {"id": "a", "vectors": [[1, 2]]}]}, "document 'a' has vectors"),
        ("/documents", {"documents": [GOOD, {"id": "a"}]}, "neither text nor vectors"),
        ("/documents", {"documents": [{"id": "a", "text": "words"}]}, "no model"),
        ("/documents", {"documents": [{"id": "a", "vectors": "a.npz"}]}, "should be lists"),
        ("/documents", {"documents": [GOOD | {"metadata": {"source": __file__}}]}, "absolute path"),
        ("/documents", cut(tokens=5), "add up to 5 and 0"),
        ("/documents", cut(characters=3), "add up to 6 and 3"),
        ("/documents", cut(PAGE[:12]), "does not fit its vectors"),
        ("/documents", cut(PAGE.replace(b"\5", b"\6")), "does not fit its vectors"),
        ("/documents", {"documents": [{"id": "a", "text": "a", "passages": []}]}, "passages but no vectors"),
        ("/documents/delete", {"where": {"$not": {"source": {"$lt": "/home/m"}}}}, "range of paths"),
        ("/documents/delete", {}, "nothing says what to delete"),
        ("/documents/delete", {"where": {}}, "nothing says what to delete"),
        ("/documents/delete", {"ids": ["1"], "filter": {"n": 2}}, "filter: Extra inputs"),
    ],
)
def test_a_bad_request_is_explained_and_changes_nothing(client, vectors, path, body, message):
    response = client.post(path, json=body)
    assert response.status_code in (400, 422)
    assert message in response.json()["detail"]
    assert len(vectors) == 40


def test_bodies(client):
    def status(content, headers=JSON):
        return client.post("/search", content=content, headers=headers).status_code

    good = json.dumps({"query": QUERY})
    assert status(good.encode("utf-8-sig")) == 200
    assert status(good, {"content-type": "text/plain"}) == 415
    assert {status(bad) for bad in (b"{", b"\xff", b"[" * 100_000, b'{"query": [[NaN, 1]]}')} == {400}
    spaces = b" " * wire.MAX_BODY
    assert status(spaces + good.encode()) == status(iter([spaces, good.encode()])) == 413


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.test"},
        {"host": "localhost.rebound.test", "origin": "http://localhost.rebound.test"},
        {"origin": "http://other.test"},
        {"origin": "http://127.0.0.1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_other_origins_can_neither_read_nor_write(client, headers):
    assert client.get("/documents?id=1", headers=headers).status_code == 403
    assert client.post("/documents/delete", json={"ids": ["1"]}, headers=headers).status_code == 403


def test_a_key_guards_all_that_tells_of_the_index(vectors):
    with serving(vectors, api_key=KEY, read_only=True) as client:
        assert {client.get(path).status_code for path in ("/", "/health", "/static/page.js")} == {200}
        right = {"authorization": f"Bearer {KEY}", "host": "search.test"}
        document = client.get("/openapi.json", headers=right).json()
        assert document["security"] == [{"key": []}]
        assert {"/search", "/search/batch", "/documents", "/metrics"} < set(document["paths"])
        for path in set(document["paths"]) - {"/health"}:
            for wrong in ({}, {"authorization": f"Bearer {KEY}x"}):
                assert {
                    client.request(verb, path, headers=wrong).status_code for verb in ("GET", "POST")
                } == {401}
        assert client.post("/search", json={"query": QUERY}, headers=right).status_code == 200
        refused = client.post("/documents/delete", json={"ids": ["1"]}, headers=right)
        assert (refused.status_code, "read-only" in refused.text) == (403, True)


def test_other_addresses_need_a_good_key(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listened"))
    monkeypatch.delenv("LATEFOLD_API_KEY", raising=False)
    assert main(["serve", str(tmp_path), "--host", "0.0.0.0"]) == 1
    assert "needs an API key" in capsys.readouterr().err
    monkeypatch.setenv("LATEFOLD_API_KEY", "")
    assert main(["serve", str(tmp_path), "--host", "0.0.0.0"]) == 1
    assert "16 or more" in capsys.readouterr().err


def test_metrics(client):
    client.post("/search", json={"query": QUERY})
    client.get("/a-clients-own-words")
    text = client.get("/metrics").text
    assert 'latefold_requests_total{route="search",status="200"}' in text
    assert "latefold_documents 40.0" in text
    assert "own-words" not in text


@pytest.mark.parametrize(("kind", "status"), [(OSError, 503), (ValueError, 400), (RuntimeError, 500)])
def test_errors_tell_no_paths(client, vectors, monkeypatch, kind, status):
    def fail(*_):
        raise kind(f"{vectors.index.store.path} is unwell")

    monkeypatch.setattr(vectors.index.store, "search", fail)
    response = client.post("/search", json={"query": QUERY}, headers={"connection": "close"})
    assert response.status_code == status
    assert "private" not in response.json()["detail"]


def test_searches_go_on_while_writes_wait(client, vectors):
    with ThreadPoolExecutor(50) as pool:
        with vectors.index.store._write_lock:
            writes = [
                pool.submit(client.post, "/documents/delete", json={"ids": ["absent"]}) for _ in range(50)
            ]
            for _ in range(20):
                assert client.post("/search", json={"query": QUERY}).json()["hits"][0]["id"] == "7"
            assert not any(write.done() for write in writes)
        assert {write.result().status_code for write in writes} == {200}


def test_text(tmp_path):
    with Retriever(tmp_path / "index", model=save_tiny(tmp_path / "tiny")) as retriever:
        retriever.add(["a1"], ["From a corpus."], metadata=[{"source": str(tmp_path / "corpus.jsonl")}])
        with serving(retriever) as client:
            documents = [{"id": id, "text": text} for id, text in TEXTS.items()]
            assert client.post("/documents", json={"documents": documents}).json() == {"added": 3}
            for hybrid in (False, True):
                found = client.post("/search", json={"query": "cat", "explain": True, "hybrid": hybrid})
                hits = found.json()["hits"]
                expected = retriever.search("cat", hybrid=hybrid)
                assert [(hit["id"], hit["score"]) for hit in hits] == [
                    (hit.id, hit.score) for hit in expected
                ]
                assert sum(each["share"] for each in hits[0]["explanation"]) == pytest.approx(1)
            assert len(client.post("/search/batch", json={"queries": ["a", "b"]}).json()["results"]) == 2
            assert "own" in client.post("/search/batch", json={"queries": ["a", QUERY]}).json()["detail"]

            stored, info = client.get("/documents?id=a1"), client.get("/info")
            assert (stored.json()["metadata"], info.json()["model"]) == ({"source": "corpus.jsonl"}, "tiny")
            too_long = client.post("/search", json={"query": "a " * 600})
            assert too_long.status_code == 400
            assert not any(str(tmp_path) in each.text for each in (found, stored, info, too_long))


def test_the_command_serves_vectors_without_torch(tmp_path):
    with Index(tmp_path) as index:
        fill(index)
    script = "import sys; sys.modules['torch'] = None; from latefold.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "serve", tmp_path, "--port", "0", "--json"]
    environment = os.environ | {"LATEFOLD_API_KEY": KEY}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            address = json.loads(process.stdout.readline())["url"]
            assert address.startswith("http://127.0.0.1:")
            with httpx.Client(
                headers={"authorization": f"Bearer {KEY}"}, timeout=120, trust_env=False
            ) as client:
                assert client.post(f"{address}/search", json={"query": QUERY}).json()["hits"][0]["id"] == "7"
        finally:
            process.terminate()
    assert process.returncode == 0


def test_the_command_watches_its_folders(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "old.txt").write_text("a cat")
    with Retriever(tmp_path / "index", model=save_tiny(tmp_path / "tiny")) as retriever:
        retriever.sync([folder])
    command = [sys.executable, "-m", "latefold", "serve", tmp_path / "index", "--port", "0", "--json"]
    with subprocess.Popen([*command, "--watch", "--prune"], stdout=subprocess.PIPE) as process:
        try:
            address, deadline = json.loads(process.stdout.readline())["url"], time.monotonic() + 120
            (folder / "new.txt").write_text("a dog")
            (folder / "old.txt").unlink()
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                while client.post("/documents/ids", json={}).json()["ids"] != [str(folder / "new.txt")]:
                    assert time.monotonic() < deadline
                    time.sleep(0.1)
                assert client.post("/search", json={"query": "dog"}).json()["hits"][0]["text"] == "a dog"
        finally:
            process.terminate()
    assert process.returncode == 0


def test_a_database_is_served_without_its_password(postgres):
    with (
        Retriever(f"{postgres.url}&table=served&password=hunter2") as retriever,
        serving(retriever) as client,
    ):
        replies = [
            client.post("/documents", json={"documents": [GOOD]}),
            client.post("/search", json={"query": QUERY}),
            *map(client.get, ["/info", "/health", "/metrics", "/documents?id=good"]),
        ]
    assert replies[1].json()["hits"][0]["id"] == "good"
    assert all(each.status_code == 200 and "hunter2" not in each.text for each in replies)
