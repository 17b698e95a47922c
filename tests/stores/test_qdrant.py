"""The Qdrant driver through its HTTP client, on Qdrant's real engine."""

import json
import ssl
import subprocess
from collections import Counter
from contextlib import closing, contextmanager
from shutil import which
from uuid import UUID

import numpy as np
import pytest

pytest.importorskip("qdrant_client")
pytest.importorskip("qdrant_edge")
from qdrant_client import models as m
from test_embedded import check_filters

from benchmarks.qdrant_server import Handler, Server
from latefold import Index
from latefold.stores.remote.driver import HasAny, Row, Unavailable
from latefold.stores.remote.qdrant import connect
from latefold.stores.remote.qdrant.client import Client
from latefold.stores.remote.qdrant.quantization import Levels
from latefold.stores.remote.urls import Url

pytestmark = pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
A = "0123abcd"


class Watched(Handler):
    """Records requests, checks the API key, and can drop a connection."""

    def answer(self, data):
        server, key = self.server, self.headers.get("api-key")
        server.seen.append((self.command, self.path, json.loads(data or "{}")))
        if key != server.key:
            return 401, {"status": {"error": f"Invalid key {key}"}}
        answer = super().answer(data)
        if server.drops and server.drops(self.command, self.path):  # applied, but never answered
            server.drops = None
            raise ConnectionAbortedError
        return answer


@contextmanager
def serving(folder, context=None):
    server = Server(folder / "qdrant", threshold_kb=100, handler=Watched)
    server.seen, server.key, server.drops = [], None, None
    if context:
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        yield server


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("QDRANT_API_KEY", raising=False)


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as running:
        yield running


def documents(count):
    return [str(n) for n in range(count)], np.random.default_rng(0).standard_normal(
        (count, 4, 16), np.float32
    )


def test_requests_are_synchronous_indexed_and_deep_enough(server):
    ids, vectors = documents(150)
    with Index(f"{server.url}?table=notes") as index:
        index.add(ids, vectors, metadata=[{"even": n % 2 == 0} for n in range(150)])
        assert index.search(vectors[8], k=1, where={"even": True}, candidates=20)[0].id == "8"
        assert index.delete(["8"]) == 1
    [name] = set(server.engine.names()) - {"notes_state"}
    writes = [
        path for verb, path, _ in server.seen if f"{name}/" in path and (verb == "PUT" or "delete" in path)
    ]
    assert all("/index" in path for path in writes[:2]) and "delete" in writes[-1]
    assert all("wait=true" in path and "ordering=strong" in path for path in writes[2:])
    [search] = [body for _, path, body in server.seen if "query" in path]
    assert search["params"]["hnsw_ef"] >= search["limit"] and search["filter"]


def test_shards_and_replicas_are_asked_for_the_rows(server):
    with closing(connect(Url.parse(f"{server.url}?shards=3&replicas=2"))) as driver:
        server.engine.create("latefold_state", {"vectors": {}, "metadata": {"owner": "latefold"}})
        with pytest.raises(ValueError, match="the engine is one shard"):
            driver.create(A, 2, b"")
        driver.drop(A)
        server.engine.drop("latefold_state")
        with pytest.raises(ValueError, match="with no replica"):
            driver.swap(0, "state")
    made = [body for verb, _, body in server.seen if verb == "PUT" and "vectors" in body]
    assert [(body["shard_number"], body["replication_factor"]) for body in made] == [(3, 2), (1, 2)]


@pytest.mark.parametrize(
    "setting",
    [{"wal_config": m.WalConfigDiff(wal_capacity_mb=8)}, {"sharding_method": m.ShardingMethod.CUSTOM}],
)
def test_the_test_server_drops_no_setting(server, setting):
    with (
        closing(Client(Url.parse(server.url))) as client,
        pytest.raises(ValueError, match="unexpected keyword"),
    ):
        client.create("rows", {}, {}, vectors_config={}, **setting)


def test_filters_match_an_oracle(server, monkeypatch):
    monkeypatch.setattr(Levels, "for_size", lambda _: Levels(1))  # its rows are far longer than 1
    check_filters(server.url)


def test_a_tenant_gets_one_graph(server):
    ids, vectors = documents(60)
    tenants = [str(UUID(bytes=np.random.default_rng(n % 3).bytes(16))) for n in range(60)]
    with Index(server.url) as index:
        index.add(ids, vectors, metadata=[{"tenant": tenant} for tenant in tenants])
        for where in (tenants[0], {"$prefix": tenants[0][:5]}):
            assert {hit.id for hit in index.search(vectors[0], k=60, where={"tenant": where})} == {*ids[::3]}
    [name] = set(server.engine.names()) - {"latefold_state"}
    rows = server.engine.collection(name)
    linked = [
        key for key, info in rows.shard.info().payload_schema.items() if info.params.enable_hnsw is not False
    ]
    points = rows.scroll(limit=60, with_payload=linked)["points"]
    graphs = Counter((key, term) for point in points for key in linked for term in point["payload"][key])
    assert [size for size in graphs.values() if size >= 20] == [20, 20, 20]


def rows_and_queries(count, size=512):
    """Rows of length 1, and queries that are mostly zeros, with peaks far past any row's."""
    rng = np.random.default_rng(0)
    rows, queries = rng.standard_normal((count, size)), rng.laplace(size=(10, size))
    queries *= rng.random(queries.shape) < 0.3
    return [
        (each / np.linalg.norm(each, axis=1, keepdims=True)).astype(np.float32) for each in (rows, queries)
    ]


def as_rows(vectors, terms):
    return [Row(f"{n:032x}", terms(n), vector, b"", b"", b"") for n, vector in enumerate(vectors)]


def nearest(driver, query, limit, where=None):
    keys, estimates = driver.nearest(A, query, limit, where)
    return [int(key, 16) for key in keys], estimates


@pytest.mark.parametrize("longest", [1, 100])
def test_the_quantiser_neither_clips_a_query_nor_follows_one_long_row(server, longest):
    vectors, queries = rows_and_queries(300)
    with closing(connect(Url.parse(server.url))) as driver:
        driver.create(A, 512, b"")
        driver.write(A, as_rows([*vectors, longest * vectors[0]], lambda n: [int(n < 300)]), [])
        for query in queries:
            found, estimates = nearest(driver, query, 300, HasAny((1,)))
            exact = vectors[found] @ query
            error = np.std(estimates - exact) / np.std(exact)
            assert 0.01 < error < 0.06  # half floats alone would be closer, and a clipped query is past 0.1
    assert server.engine.collection(f"latefold_{A}").info()["indexed_vectors_count"] == 301


def test_a_range_of_few_rows_is_reached_without_a_graph_of_its_own(server):
    vectors, queries = rows_and_queries(4000, 64)
    server.engine.threshold_kb, few = 1, np.arange(0, 4000, 100)
    with closing(connect(Url.parse(server.url))) as driver:
        driver.create(A, 64, b"")
        driver.write(A, as_rows(vectors, lambda n: [n % 100]), [])
        for query in queries:
            best = few[np.argsort(vectors[few] @ query)[-5:]]
            assert {*best} <= {*nearest(driver, query, 10, HasAny((0,)))[0]}


def test_a_collection_from_the_first_release_is_searched_and_written_as_it_was(server):
    vectors, queries = rows_and_queries(300)
    vectors[0] *= 3
    config = {
        "vectors": {"size": 512, "distance": "Dot", "datatype": "float16", "on_disk": True},
        "quantization_config": {"scalar": {"type": "int8", "always_ram": True}},
        "hnsw_config": {"m": 32, "ef_construct": 200},
        "metadata": {"owner": "latefold"},
    }
    server.engine.create(f"latefold_{A}", config)
    old = server.engine.collection(f"latefold_{A}")
    old.index("terms", {"type": "integer", "lookup": True, "range": False})
    points = [
        {"id": str(UUID(int=n)), "vector": vectors[n].tolist(), "payload": {"terms": [n % 2]}}
        for n in range(300)
    ]
    old.upsert(points[100:])
    with closing(connect(Url.parse(server.url))) as driver:
        driver.write(A, as_rows(vectors[:100], lambda n: [n % 2]), [])
        assert driver.count(A, HasAny((1,))) == 150
        assert nearest(driver, vectors[201], 5, HasAny((1,)))[0][0] == 201
        found, estimates = nearest(driver, vectors[0] / 3, 1)
        assert found == [0] and estimates[0] == pytest.approx(3, abs=0.05)
        nearest(driver, queries[0], 1)
    assert server.seen[-1][2]["query"]["nearest"] == queries[0].tolist()


def test_a_batch_past_the_request_limit_is_split(server):
    rows = [Row(f"{n:032x}", [1], np.ones(2, np.float32), bytes(3 << 20), b"", b"") for n in range(9)]
    with closing(connect(Url.parse(server.url))) as driver:
        driver.create(A, 2, b"")
        driver.write(A, rows, [])
        assert driver.count(A, None) == 9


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
    with serving(tmp_path, context) as server:
        server.key = "s3cret"
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            Index(f"{server.url}?api_key=s3cret")
        with Index(f"{server.url}?api_key=s3cret&ca={tmp_path / 'cert'}") as index:
            assert len(index) == 0


def test_a_server_without_conditional_writes_is_refused(server):
    server.version = "1.15.5"
    with pytest.raises(ValueError, match=r"upgrade it to 1\.16"):
        Index(server.url)
    assert not server.engine.names()


def test_other_collections_are_never_altered(server):
    names = ["latefold", "latefold_0123abcd", "taken_state"]
    for name in names:
        server.engine.create(name, {"vectors": {}})
    with pytest.raises(ValueError, match="'taken_state' that latefold did not make"):
        Index(f"{server.url}?table=taken")
    with Index(server.url) as index:
        index.add(*documents(3))
        index.optimize()
    assert not [path for verb, path, _ in server.seen if verb != "GET" and path.split("/")[2] in names]
    assert set(names) <= set(server.engine.names())
