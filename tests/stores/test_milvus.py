"""Milvus's real client, against Milvus Lite's service behind the limits and checks that only a server has."""

import json
import subprocess
import tempfile
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from shutil import which
from threading import RLock

import numpy as np
import pytest

pytest.importorskip("milvus_lite")
import grpc
from milvus_lite import MilvusLite
from milvus_lite.adapter.grpc.servicer import MilvusServicer
from pymilvus import MilvusClient
from pymilvus.grpc_gen import common_pb2, milvus_pb2, milvus_pb2_grpc
from test_embedded import check_filters

from latefold import Index
from latefold.stores import disk
from latefold.stores.remote.driver import Row, Unavailable
from latefold.stores.remote.milvus import client, connect
from latefold.stores.remote.urls import Url

A = "0123abcd"


class Server:
    """It runs one call at a time, so racing writers interleave between their calls."""

    def __init__(self, database):
        self.lite, self.lock, self.seen = MilvusServicer(database), RLock(), []
        self.token, self.drops, self.most_output = None, None, 100 << 20

    def __getattr__(self, name):
        def call(request, context):
            expected = self.token and b64encode(self.token.encode()).decode()
            if dict(context.invocation_metadata()).get("authorization") != expected:
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "auth check failure")
            with self.lock:
                self.seen.append((name, request))
                if name == "CreateIndex" and request.field_name == "terms":  # Lite cannot index an array
                    return common_pb2.Status()
                if name == "DescribeIndex" and request.index_name == "terms":
                    done = milvus_pb2.IndexDescription(index_name="terms", state=common_pb2.Finished)
                    return milvus_pb2.DescribeIndexResponse(index_descriptions=[done])
                if name == "CreateCollection" and self.lite.HasCollection(request, context).value:
                    return common_pb2.Status()  # on a server, making the same thing twice is no error
                if name == "CreateIndex" and self.lite.DescribeIndex(request, context).index_descriptions:
                    return common_pb2.Status()
                loaded = [each.collection_name for each in self.requests("LoadCollection")]
                if name == "GetLoadState" and request.collection_name not in loaded:  # Lite loads unasked
                    return milvus_pb2.GetLoadStateResponse(state=common_pb2.LoadStateNotLoad)
                reply = getattr(self.lite, name)(request, context)
            if self.drops and self.drops(name):  # applied, but never answered
                context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "no answer")
            if name == "Query" and reply.ByteSize() > self.most_output:
                reason = f"query results exceed the maxOutputSize Limit {self.most_output}"
                return milvus_pb2.QueryResults(status=common_pb2.Status(code=65535, reason=reason))
            return reply

        return call

    def requests(self, name):
        return [request for each, request in self.seen if each == name]


@contextmanager
def serving(folder, credentials=None):
    with closing(MilvusLite(str(folder / "lite"))) as database:
        server = Server(database)
        rpc = grpc.server(ThreadPoolExecutor(8), options=[("grpc.max_receive_message_length", 64 << 20)])
        milvus_pb2_grpc.add_MilvusServiceServicer_to_server(server, rpc)
        port = rpc.add_secure_port("127.0.0.1:0", credentials or grpc.insecure_server_credentials())
        server.url = f"milvus://127.0.0.1:{port}"
        rpc.start()
        yield server
        rpc.stop(None).wait()


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("MILVUS_TOKEN", raising=False)


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as running:
        yield running


@pytest.fixture
def driver(server):
    with closing(connect(Url.parse(server.url))) as connected:
        yield connected


def documents(count):
    return [str(n) for n in range(count)], np.random.default_rng(0).standard_normal(
        (count, 4, 16), np.float32
    )


def rows(count, record=b""):
    return [Row(f"{n:032x}", [1], np.ones(2, np.float32), record, b"", b"") for n in range(count)]


def pairs(listed):
    return {pair.key: pair.value for pair in listed}


def test_reads_are_strong_indexed_and_deep_enough(server):
    ids, vectors = documents(150)
    with Index(f"{server.url}?shards=3&replicas=2") as index:
        index.add(ids, vectors, metadata=[{"even": n % 2 == 0} for n in range(150)])
        assert index.search(vectors[8], k=1, where={"even": True}, candidates=20)[0].id == "8"
    assert [request.shards_num for request in server.requests("CreateCollection")] == [1, 3]
    assert {request.replica_number for request in server.requests("LoadCollection")} == {2}
    assert "terms" in [request.field_name for request in server.requests("CreateIndex")]
    [search] = server.requests("Search")
    levels = {
        each.consistency_level
        for each in [search, *server.requests("Query"), *server.requests("CreateCollection")]
    }
    assert levels == {common_pb2.Strong}
    options = pairs(search.search_params)
    assert json.loads(options["params"])["ef"] >= int(options["topk"])


def test_filter_expressions_match_an_oracle(server):
    check_filters(server.url)


def test_requests_strings_and_responses_stay_within_the_limits(server, driver):
    record = np.random.default_rng(0).bytes(3 << 20)
    driver.create(A, 2, record)
    driver.write(A, batch := rows(17, record), [])
    for request in server.requests("Upsert"):
        for field in request.fields_data:
            for strings in [field.scalars, *field.scalars.array_data.data]:
                assert max(map(len, strings.string_data.data), default=0) <= 65535
    server.most_output = 20 << 20
    keys = [row.key for row in batch[:7]]
    assert dict(driver.fetch(A, keys, ["record"])) == {key: [record] for key in keys}


def test_a_scan_goes_in_pages_within_the_query_window(server, driver, monkeypatch):
    assert client._PAGE <= 16384
    monkeypatch.setattr(client, "_PAGE", 16)
    driver.create(A, 2, b"")
    driver.write(A, batch := rows(100), [])
    assert sorted(key for key, _ in driver.scan(A, None, [])) == [row.key for row in batch]
    scans = [request for request in server.requests("Query") if request.collection_name.endswith(A)]
    assert all(int(pairs(request.query_params)["limit"]) <= 16 for request in scans)


def test_a_swap_cut_off_at_any_step_leaves_one_state_and_blocks_nobody(server, driver):
    assert driver.swap(0, "start")
    for steps in range(8):
        revision, calls = driver.state()[0], count()
        server.drops = lambda _, steps=steps, calls=calls: next(calls) == steps
        with pytest.raises(Unavailable):
            driver.swap(revision, "cut off")
        server.drops = None
        won = driver.swap(revision, "next")
        assert driver.state() == (revision + 1, "next" if won else "cut off")
        assert won == (steps < 3)  # its vote, the fourth call, is binding


def test_racing_writers_lose_no_increment(server, driver):
    def increment(_):
        with closing(connect(Url.parse(server.url))) as own:
            for _ in range(3):
                while not own.swap((now := own.state() or (0, "0"))[0], str(int(now[1]) + 1)):
                    pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(4)))
    assert driver.state() == (12, "12")


def test_credentials_come_from_the_url_or_the_environment_and_are_never_shown(server, monkeypatch):
    server.token = "root:p@ss"
    Index(server.url.replace("//", "//root:p%40ss@")).close()
    Index(f"{server.url}?token=root:p%40ss").close()
    monkeypatch.setenv("MILVUS_TOKEN", server.token)
    Index(server.url).close()
    with pytest.raises(PermissionError, match="check the user or the token") as caught:
        Index(server.url.replace("//", "//root:wrong@"))
    assert "wrong" not in str(caught.value)


@pytest.mark.skipif(not which("openssl"), reason="needs openssl")
def test_tls_checks_the_certificate(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", "key", "-out", "cert"], cwd=tmp_path, check=True)
    pair = (tmp_path / "key").read_bytes(), (tmp_path / "cert").read_bytes()
    with serving(tmp_path, grpc.ssl_server_credentials([pair])) as server:
        with pytest.raises(Unavailable):
            Index(f"{server.url}?secure=true&timeout=0.5")
        with Index(f"{server.url}?server_pem_path={tmp_path / 'cert'}") as index:
            assert len(index) == 0


def test_milvus_lite_is_private_to_its_user_and_syncs_each_write(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(sockets := Path(tempfile.mkdtemp())))
    synced, sync = [], disk.sync
    monkeypatch.setattr(disk, "sync", lambda path: (synced.append(path), sync(path)))
    ids, vectors = documents(2)
    with Index(f"milvus://{tmp_path}/lite.db") as index:
        [socket] = sockets.glob("*/*")
        assert socket.is_socket() and socket.parent.stat().st_mode & 0o077 == 0
        index.add(ids[:1], vectors[:1])
        for change in (lambda: index.add(ids[1:], vectors[1:]), lambda: index.delete(ids[:1])):
            synced.clear()
            change()
            assert any(path.parent.name == "wal" for path in synced)
    sockets.rmdir()


def test_other_collections_are_never_altered(server):
    names = ["latefold", f"latefold_{A}", "taken_state"]
    with closing(MilvusClient(server.url.replace("milvus", "http"), dedicated=True)) as client:
        for name in names:
            client.create_collection(name, dimension=2)
    server.seen.clear()
    with pytest.raises(ValueError, match="'taken_state' that latefold did not make"):
        Index(f"{server.url}?table=taken")
    with Index(server.url) as index:
        index.add(*documents(3))
        index.optimize()
    touched = {name for name, request in server.seen if getattr(request, "collection_name", "") in names}
    assert touched == {"DescribeCollection"}
