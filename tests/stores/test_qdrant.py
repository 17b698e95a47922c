"""Qdrant's real HTTP client, against a stand-in server with the limits that the embedded form lacks."""

import json
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from shutil import which

import numpy as np
import pytest

qdrant_client = pytest.importorskip("qdrant_client")
from qdrant_client import models as m  # noqa: E402
from test_embedded import check_filters  # noqa: E402

from latefold import Index  # noqa: E402
from latefold.stores.remote.driver import Row, Unavailable  # noqa: E402
from latefold.stores.remote.qdrant import connect  # noqa: E402
from latefold.stores.remote.urls import Url  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")


def answer(engine, method, path, body):
    """The REST calls that latefold makes, on the embedded engine."""
    if not path:
        return engine.get_collections()
    name, route = path[0], (method, "/".join(path[1:]))
    match route:
        case "GET", "exists":
            return {"exists": engine.collection_exists(name)}
        case "PUT", "":
            return engine.create_collection(
                name, m.CreateCollection(**body).vectors, metadata=body["metadata"]
            )
        case "DELETE", "":
            return engine.delete_collection(name)
        case "GET", "":
            return engine.get_collection(name)
        case "PUT", "index":
            return {"status": "completed"}
        case "PUT", "points":
            request = m.PointsList(**body)
            return engine.upsert(name, request.points, update_filter=request.update_filter)
        case "POST", "points":
            return engine.retrieve(name, body["ids"], body["with_payload"])
        case "POST", "points/delete":
            return engine.delete(name, body["points"] if "points" in body else m.Filter(**body["filter"]))
    where = m.Filter(**body["filter"]) if body.get("filter") else None
    match path[-1]:
        case "count":
            return engine.count(name, where)
        case "scroll":
            options = {key: body.get(key) for key in ("limit", "offset", "with_payload")}
            return dict(
                zip(["points", "next_page_offset"], engine.scroll(name, where, **options), strict=True)
            )
        case "query":
            return engine.query_points(
                name, body["query"]["nearest"], query_filter=where, limit=body["limit"]
            )


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        server, data = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, body = self.path.partition("?")[0].strip("/").split("/"), json.loads(data or "{}")
        server.seen.append((self.command, self.path, body))
        status, reply = 200, {"title": "qdrant", "version": server.version}
        if self.headers.get("api-key") != server.key:
            status, reply = 401, {"status": {"error": f"Invalid key {self.headers.get('api-key')}"}}
        elif len(data) > 32 << 20:
            status, reply = 400, {"status": {"error": "JSON payload is larger than allowed"}}
        elif path[0]:
            try:
                reply = {"result": answer(server.engine, self.command, path[1:], body)}
            except ValueError as error:
                status, reply = 404, {"status": {"error": str(error)}}
        if server.drops and server.drops(self.command, self.path):  # applied, but never answered
            server.drops = None
            return
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply, default=lambda model: model.model_dump(mode="json")).encode())

    do_GET = do_PUT = do_POST = do_DELETE = handle_any

    def log_message(self, *_):
        pass


@contextmanager
def serving(context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.engine, server.seen = qdrant_client.QdrantClient(":memory:"), []
        server.key, server.version, server.drops = None, "1.16.0", None
        server.url = f"qdrant://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("QDRANT_API_KEY", raising=False)


@pytest.fixture
def server():
    with serving() as running:
        yield running


def documents(count):
    return [str(n) for n in range(count)], np.random.default_rng(0).standard_normal(
        (count, 4, 16), np.float32
    )


def test_requests_are_synchronous_indexed_and_deep_enough(server):
    ids, vectors = documents(150)
    with Index(f"{server.url}?table=notes&shards=3&replicas=2") as index:
        index.add(ids, vectors, metadata=[{"even": n % 2 == 0} for n in range(150)])
        assert index.search(vectors[8], k=1, where={"even": True}, candidates=20)[0].id == "8"
        assert index.delete(["8"]) == 1
    made = {
        path.split("/")[2]: body for verb, path, body in server.seen if verb == "PUT" and "vectors" in body
    }
    assert made.pop("notes_state")["shard_number"] == 1
    [(name, config)] = made.items()
    assert (config["shard_number"], config["replication_factor"]) == (3, 2)
    writes = [
        path for verb, path, _ in server.seen if f"{name}/" in path and (verb == "PUT" or "delete" in path)
    ]
    assert "/index" in writes[0] and "delete" in writes[-1]
    assert all("wait=true" in path and "ordering=strong" in path for path in writes[1:])
    [search] = [body for _, path, body in server.seen if "query" in path]
    assert search["params"]["hnsw_ef"] >= search["limit"] and search["filter"]


def test_filters_match_an_oracle(server):
    check_filters(server.url)


def test_a_batch_past_the_request_limit_is_split(server):
    rows = [Row(f"{n:032x}", [1], np.ones(2, np.float32), bytes(3 << 20), b"", b"") for n in range(9)]
    with closing(connect(Url.parse(server.url))) as driver:
        driver.create("0123abcd", 2, b"")
        driver.write("0123abcd", rows, [])
        assert driver.count("0123abcd", None) == 9


def test_an_add_can_be_repeated_after_a_dropped_connection(server):
    ids, vectors = documents(6)
    with Index(server.url) as index:
        index.add(ids[:3], vectors[:3])
        server.drops = lambda verb, path: verb == "PUT" and "state" not in path
        with pytest.raises(Unavailable, match="repeat the call"):
            index.add(ids[3:], vectors[3:])
        index.add(ids[3:], vectors[3:])
        assert sorted(index.ids()) == ids


def test_keys_come_from_the_url_or_the_environment_and_are_never_shown(server, monkeypatch):
    server.key = "right+key="
    Index(f"{server.url}?https=false&api_key=right+key=").close()
    monkeypatch.setenv("QDRANT_API_KEY", server.key)
    Index(f"{server.url}?https=false").close()
    monkeypatch.setenv("QDRANT_API_KEY", "wrong-key")
    with pytest.raises(PermissionError, match=r"Invalid key \*\*\*.*check the API key"):
        Index(f"{server.url}?https=false")


@pytest.mark.skipif(not which("openssl"), reason="needs openssl")
def test_a_key_turns_on_tls_and_the_certificate_is_checked(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", "key", "-out", "cert"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with serving(context) as server:
        server.key = "s3cret"
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            Index(f"{server.url}?api_key=s3cret")
        with Index(f"{server.url}?api_key=s3cret&ca={tmp_path / 'cert'}") as index:
            assert len(index) == 0


def test_a_server_without_conditional_writes_is_refused(server):
    server.version = "1.15.5"
    with pytest.raises(ValueError, match=r"upgrade it to 1\.16"):
        Index(server.url)
    assert not server.engine.get_collections().collections


def test_other_collections_are_never_altered(server):
    names = ["latefold", "latefold_0123abcd", "taken_state"]
    for name in names:
        server.engine.create_collection(name, {})
    with pytest.raises(ValueError, match="'taken_state' that latefold did not make"):
        Index(f"{server.url}?table=taken")
    with Index(server.url) as index:
        index.add(*documents(3))
        index.optimize()
    assert not [path for verb, path, _ in server.seen if verb != "GET" and path.split("/")[2] in names]
    assert all(map(server.engine.collection_exists, names))
