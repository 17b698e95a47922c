"""Slow clients, many clients, large requests and stopping."""

import http.client
import json
import signal
import socket
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from test_retriever import save_tiny
from test_server import DOCUMENTS, GOOD, QUERY, fill, serving

from latefold import Index, Retriever
from latefold.core.documents import Document, Passage
from latefold.server import admission, listening, spool, wire

LARGE = {"queries": [QUERY] * 64, "k": 40}  # with `wordy`, 50 MB: more than sockets buffer


def wordy(index):
    index.put(Document(str(n), [Passage(each, "word " * 4000)]) for n, each in enumerate(DOCUMENTS))


def begin(client, path, body, missing=0):
    """A connection that has sent a request, but for its last `missing` bytes."""
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=60)
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    connection.sendall(f"{head}content-length: {len(data)}\r\n\r\n".encode() + data[: len(data) - missing])
    return connection


def status(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return response.status


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


@pytest.fixture
def retriever(tmp_path):
    with Retriever(tmp_path) as retriever:
        fill(retriever.index)
        yield retriever
    assert spool.Spool._on_disk == 0


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_ends_the_server_whatever_is_unfinished(tmp_path, stop, code):
    with Index(tmp_path) as index:
        wordy(index)
    script = (
        "import sys; from latefold.server import listening; listening.GRACE = 1;"
        "from latefold.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "serve", tmp_path, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process, ExitStack() as stack:
        stack.callback(process.kill)
        address = json.loads(process.stdout.readline())["url"]
        client = stack.enter_context(httpx.Client(base_url=address, timeout=120, trust_env=False))
        assert client.post("/documents", json={"documents": [GOOD]}).json() == {"added": 1}

        def unfinished():
            """Runs inside this process's write, which keeps the server's next one waiting."""
            stack.enter_context(begin(client, "/documents", {"documents": [GOOD | {"id": "late"}]}))
            stack.enter_context(begin(client, "/documents", {"documents": [GOOD]}, missing=5))
            stack.enter_context(begin(client, "/search/batch", LARGE)).recv(1)
            process.send_signal(stop)
            process.wait(60)
            yield from ()

        with Index(tmp_path) as index:
            index.put(unfinished())
        assert process.returncode == code
    with Index(tmp_path) as index:
        index.check()
        assert "good" in index and "late" not in index


def test_stopping_gives_a_long_add_up_between_its_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(listening, "GRACE", 0)
    begun, stopped = threading.Event(), threading.Event()
    with Retriever(tmp_path / "index", model=save_tiny(tmp_path / "tiny"), threads=1) as retriever:
        backbone = retriever.load_model()._backbone
        encode = backbone.run

        def held(*given, **options):
            begun.set()
            stopped.wait(60)
            return encode(*given, **options)

        monkeypatch.setattr(backbone, "run", held)
        with serving(retriever) as client:
            upload = begin(client, "/documents", {"documents": [{"id": "long", "text": "word " * 2000}]})
            begun.wait(60)
        stopped.set()
        with upload:
            assert status(upload) == 503
    with Index(tmp_path / "index") as index:
        assert len(index) == 0


def test_only_the_connections_past_the_limit_are_refused(retriever, monkeypatch):
    monkeypatch.setattr(listening, "MAX_CONNECTIONS", 1)
    with serving(retriever) as client, begin(client, "/search", {"query": QUERY}, missing=1) as first:
        with socket.create_connection(first.getpeername(), timeout=60) as second:
            assert status(second) == 503
        first.sendall(b"}")
        assert status(first) == 200


def test_headers_have_a_limit(retriever):
    with serving(retriever) as client, pytest.raises(httpx.TransportError):
        client.get("/health", headers={"cookie": "a" * 2**22})


def test_stalled_uploads_hold_up_nobody(retriever):
    with serving(retriever) as client, ExitStack() as stack:
        for path in ["/documents", "/search", "/search/batch"] * 40:
            stack.enter_context(begin(client, path, GOOD, missing=5))
        assert client.post("/documents", json={"documents": [GOOD]}).status_code == 200
        assert client.post("/search", json={"query": QUERY}).status_code == 200
        assert client.post("/search/batch", json={"queries": [QUERY]}).status_code == 200


def test_clients_that_stall_are_cut_off(retriever, monkeypatch):
    monkeypatch.setattr(admission, "IDLE_TIMEOUT", 0.5)
    wordy(retriever.index)
    with serving(retriever) as client:
        with begin(client, "/documents", {"documents": [GOOD]}, missing=5) as upload:
            assert status(upload) == 408
        with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as headless:
            headless.sendall(b"POST /search HT")
            assert headless.recv(1) == b""
        with begin(client, "/search/batch", LARGE) as deaf:
            deaf.recv(1)
            until(lambda: spool.Spool._on_disk == 0)


def test_a_full_queue_refuses_and_only_its_head_is_parsed(retriever, monkeypatch):
    monkeypatch.setattr(admission, "MAX_WAITING", 3)
    parsed, parse = [], wire.from_json
    monkeypatch.setattr(wire, "from_json", lambda *given, **more: parsed.append(1) or parse(*given, **more))
    with serving(retriever) as client, ThreadPoolExecutor(8) as pool:
        with retriever.index.store._write_lock:
            bodies = [{"documents": [GOOD | {"id": f"new{n}"}]} for n in range(8)]
            replies = as_completed([pool.submit(client.post, "/documents", json=body) for body in bodies])
            refused = [next(replies).result() for _ in range(4)]
            assert {(each.status_code, each.headers["retry-after"]) for each in refused} == {(503, "1")}
            assert client.post("/search", json={"query": QUERY}).status_code == 200
            assert len(parsed) == 2
        assert [each.result().status_code for each in replies] == [200] * 4
    assert len(retriever) == 44


def test_the_temporary_files_have_a_limit(retriever, monkeypatch):
    monkeypatch.setattr(spool, "MAX_ON_DISK", 1 << 20)
    wordy(retriever.index)
    with serving(retriever) as client:
        assert client.post("/search/batch", json=LARGE).status_code == 503
        assert (
            client.post("/documents", json={"documents": [GOOD | {"text": "a" * 2**21}]}).status_code == 503
        )
        assert client.post("/search", json={"query": QUERY}).status_code == 200


def test_a_large_reply_is_never_whole_in_memory(retriever):
    wordy(retriever.index)
    with serving(retriever) as client:
        tracemalloc.start()
        try:
            with client.stream("POST", "/search/batch", json={"queries": [QUERY] * 256, "k": 1000}) as reply:
                size = sum(map(len, reply.iter_bytes()))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert size > 200e6 and peak < size / 10


def test_a_batch_keeps_its_order_and_positions_across_slices(retriever):
    queries = DOCUMENTS.tolist()
    with serving(retriever) as client:
        results = client.post("/search/batch", json={"queries": queries, "k": 1000}).json()["results"]
        expected = retriever.index.search_many(DOCUMENTS, 1000)
        assert [each["hits"][0]["id"] for each in results] == [hits[0].id for hits in expected]
        refused = client.post("/search/batch", json={"queries": [*queries, np.ones((2, 3)).tolist()]})
        assert refused.status_code == 400 and "position 40" in refused.text
        assert client.post("/search/batch", json={"queries": []}).json() == {"results": []}


def test_searches_of_clients_that_left_are_dropped(retriever, monkeypatch):
    calls, go, search = [], threading.Event(), retriever.index.store.search

    def held(*given):
        calls.append(1)
        go.wait(60)
        return search(*given)

    with serving(retriever) as client:
        monkeypatch.setattr(retriever.index.store, "search", held)
        with ExitStack() as stack:
            for _ in range(6):
                stack.enter_context(begin(client, "/search/batch", {"queries": [QUERY] * 100}))
            until(lambda: len(calls) == 2)
        client.get("/info")  # by its reply, the server has seen them leave
        go.set()
        until(lambda: 'route="search_batch",status="499"} 6' in client.get("/metrics").text)
    assert len(calls) == 2  # the first slices of the two that had begun
