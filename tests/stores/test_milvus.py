"""Milvus's real client, against Milvus Lite's service behind the limits and checks that only a server has.

Tests that take `any_server` run on the real one in LATEFOLD_TEST_MILVUS instead, if there is one.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from shutil import which
from threading import RLock
from urllib.parse import urlsplit

import numpy as np
import pytest

pytest.importorskip("milvus_lite")
import grpc
from milvus_lite import MilvusLite
from milvus_lite.adapter.grpc.servicer import MilvusServicer
from pymilvus import MilvusClient
from pymilvus.grpc_gen import common_pb2, milvus_pb2, milvus_pb2_grpc
from test_embedded import check_filters

from benchmarks.recall import scratch_table
from latefold import Document, Index, Passage
from latefold.stores import disk
from latefold.stores.remote.driver import Gone, HasAny, Row, Unavailable
from latefold.stores.remote.milvus import client, clock, connect, entities, sealing
from latefold.stores.remote.urls import Url

A = "0123abcd"
REAL = os.environ.get("LATEFOLD_TEST_MILVUS")


def failure(reason, code=65535):
    return common_pb2.Status(code=code, reason=reason)


class Server:
    """It runs one call at a time, so racing writers interleave between their calls."""

    def __init__(self, database):
        self.lite, self.lock, self.seen = MilvusServicer(database), RLock(), []
        self.token, self.drops, self.most_output = None, None, 100 << 20
        self.version, self.top_k, self.builds, self.loaded = "v2.6.0", 16384, True, set()
        self.seals, self.indexes = True, {"HNSW_SQ", "HNSW", "AUTOINDEX", "INVERTED"}

    def now(self):
        """A hundred times as fast as a real clock, and with an origin of its own."""
        return time.monotonic_ns() // 10_000 << 18

    def answer(self, name, request, context):
        """What a server would say where Lite differs."""
        collection = getattr(request, "collection_name", None)
        match name:
            case "GetVersion":
                return milvus_pb2.GetVersionResponse(version=self.version)
            case "AllocTimestamp":
                return milvus_pb2.AllocTimestampResponse(timestamp=self.now())
            case "CreateIndex" if (kind := pairs(request.extra_params)["index_type"]) not in self.indexes:
                return failure(f"invalid index type: {kind}")
            case "CreateIndex" if request.field_name == "terms":  # Lite cannot index an array
                return common_pb2.Status()
            case "CreateIndex" if self.lite.DescribeIndex(request, context).index_descriptions:
                return common_pb2.Status()  # on a server, making the same thing twice is no error
            case "CreateCollection" if self.lite.HasCollection(request, context).value:
                return common_pb2.Status()
            case "DescribeIndex" if request.index_name and not self.builds:
                building = milvus_pb2.IndexDescription(index_name="vector", state=common_pb2.InProgress)
                return milvus_pb2.DescribeIndexResponse(index_descriptions=[building])
            case "GetLoadingProgress" if not self.builds:
                return milvus_pb2.GetLoadingProgressResponse(progress=0)
            case "LoadCollection" if self.builds:
                self.loaded.add(collection)
            case "Flush" if not self.seals:
                return milvus_pb2.FlushResponse(status=failure("rate limit exceeded", 8))
            case "ReleaseCollection":
                self.loaded.discard(collection)
            case "GetLoadState" if collection not in self.loaded:  # Lite loads unasked
                return milvus_pb2.GetLoadStateResponse(state=common_pb2.LoadStateNotLoad)
            case "Query" if collection not in self.loaded:
                return milvus_pb2.QueryResults(status=failure("collection not loaded", 101))
            case "Search" if collection not in self.loaded:
                return milvus_pb2.SearchResults(status=failure("collection not loaded", 101))
            case "Search" if (k := int(pairs(request.search_params)["topk"])) > self.top_k:
                reason = f"topk [{k}] is invalid, top k should be in range [1, {self.top_k}], but got {k}"
                return milvus_pb2.SearchResults(status=failure(reason))
        return getattr(self.lite, name)(request, context)

    def __getattr__(self, name):
        def call(request, context):
            expected = self.token and b64encode(self.token.encode()).decode()
            if dict(context.invocation_metadata()).get("authorization") != expected:
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "auth check failure")
            with self.lock:
                self.seen.append((name, request))
                reply = self.answer(name, request, context)
            if self.drops and self.drops(name):  # applied, but never answered
                context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "no answer")
            if name == "Query" and reply.ByteSize() > self.most_output:
                reason = f"query results exceed the maxOutputSize Limit {self.most_output}"
                return milvus_pb2.QueryResults(status=failure(reason))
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
def any_server(request):
    url = REAL or request.getfixturevalue("server").url
    return scratch_table(url)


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


def test_before_2_6_no_read_is_strong_and_each_covers_the_writes_that_have_returned(server, monkeypatch):
    server.version, written = "v2.5.12", []
    monkeypatch.setattr(clock, "LAG", clock.LAG * 20)
    monkeypatch.setattr(clock, "_SECOND", clock._SECOND * 100)
    server.drops = lambda name: name == "Upsert" and written.append(server.now())
    with closing(connect(url := Url.parse(server.url))) as writer, closing(connect(url)) as reader:
        for write, read in [
            (lambda: writer.swap(0, "state"), reader.state),
            (lambda: writer.create(A, 2, b"trained"), lambda: reader.trained(A)),
            (
                lambda: writer.write(A, rows(1), []),
                lambda: reader.nearest(A, np.ones(2, np.float32), 1, None),
            ),
            (lambda: writer.write(A, rows(2), []), lambda: list(reader.scan(A, None, ["label"]))),
        ]:
            write()
            began = len(server.seen)
            assert read()
            reads = [request for name, request in server.seen[began:] if name in ("Query", "Search")]
            assert {(each.consistency_level, each.use_default_consistency) for each in reads} == {
                (common_pb2.Customized, False)
            }
            assert all(written[-1] <= each.guarantee_timestamp <= server.now() - clock.LAG for each in reads)


def test_a_write_gives_up_if_the_servers_clock_stops(monkeypatch):
    monkeypatch.setattr(clock, "LAG", 1)
    with pytest.raises(Unavailable, match="clock has stopped"):
        clock.Clock(Url.parse("milvus://host?timeout=0.05"), lambda: 7).settle()


def test_segments_are_sealed_in_time_and_a_refusal_stops_no_write(server, driver, monkeypatch):
    monkeypatch.setattr(sealing, "ROWS", 10)
    driver.create(A, 2, b"")
    for refusing, flushes in [(False, 0), (False, 0), (False, 1), (True, 1), (True, 2), (True, 3)]:
        server.seals = not refusing
        driver.write(A, rows(4), [])
        assert len(server.requests("Flush")) == flushes
    server.drops = lambda name: name == "Flush" and setattr(server, "seals", True)
    for _ in range(2):
        driver.compact(A, everything=False)
        assert len(server.requests("Flush")) == 5  # it was refused once more, and asked again


WRITER = """
import sys, numpy as np, latefold
from latefold.stores.remote.driver import Row
with latefold.Index(sys.argv[1]) as index:
    for line in sys.stdin:
        print(bool(eval(line)), flush=True)
"""


@pytest.mark.skipif(not REAL, reason="needs a real server, whose reads lag: see make engines")
def test_a_call_sees_what_another_process_has_just_written(any_server):
    ids, vectors = documents(150)
    command, pipes = [sys.executable, "-c", WRITER, any_server], {"stdin": -1, "stdout": -1, "text": True}
    with Index(any_server) as index, subprocess.Popen(command, **pipes) as writer:

        def write(code):
            print(code, file=writer.stdin, flush=True)
            assert writer.stdout.readline()

        index.add(ids, vectors)
        for n in range(5):
            write(f"index.add(['new'], [9 * np.eye(16)[[{n}]]], metadata=[{{'n': {n}}}])")
            [hit] = index.search(np.eye(16)[[n]], 1, where={"n": n})
            assert (hit.id, hit.metadata) == ("new", {"n": n})
            write("index.delete(['new'])")
            assert index.get("new") is None
        driver, key = index.store.driver, A * 4
        [name], size = driver.generations(), index.info()["encoding_size"]

        def is_seen(n):
            row = f"Row('{key}', [{n}], np.ones({size}, np.float32), b'', b'', b'')"
            write(f"index.store.driver.write('{name}', [{row}], [])")
            return driver.count(name, HasAny((n,)))

        assert all(map(is_seen, range(1, 21)))
        write("setattr(latefold.stores.remote.milvus.clock, 'LAG', 0)")
        assert not all(map(is_seen, range(21, 41)))  # so this test can fail


def test_filter_expressions_match_an_oracle(any_server):
    check_filters(any_server)


@pytest.mark.parametrize(
    ("version", "indexes", "cause"),
    [("v2.2.16", {"HNSW"}, "is Milvus v2.2.16"), ("v2.4.0", {"FLAT"}, "invalid index type: HNSW_SQ")],
)
def test_a_milvus_that_is_too_old_gives_the_cause_and_is_not_retried(server, version, indexes, cause):
    server.version, server.indexes = version, indexes
    with pytest.raises(ValueError, match=cause) as caught:
        Index(server.url)
    assert "upgrade" in str(caught.value) and not isinstance(caught.value, OSError)
    kinds = [pairs(request.extra_params)["index_type"] for request in server.requests("CreateIndex")]
    assert len(kinds) == len(set(kinds))


@pytest.mark.skipif(not REAL, reason="needs a real server: see make engines")
def test_an_unknown_database_is_named():
    with pytest.raises(ValueError, match="nowhere"):
        Index(urlsplit(REAL)._replace(path="/nowhere").geturl())


@pytest.mark.parametrize("only", ["HNSW", "AUTOINDEX"])
def test_a_small_plan_is_searched_within_its_limits(server, driver, only):
    server.version, server.indexes, server.top_k = "Zilliz Cloud (Compatible with Milvus 2.6)", {only}, 16
    vectors = np.random.default_rng(0).standard_normal((60, 8), np.float32)
    driver.create(A, 8, b"")
    driver.write(A, [row._replace(vector=vectors[n], terms=[n % 2]) for n, row in enumerate(rows(60))], [])
    products = vectors @ vectors[0]
    for limit, where, step in [(40, None, 1), (32, None, 1), (40, HasAny((0,)), 2)]:
        keys, estimates = driver.nearest(A, vectors[0], limit, where)
        best = (np.argsort(-products[::step])[:limit] * step).tolist()
        assert [int(key, 16) for key in keys] == best
        np.testing.assert_allclose(estimates, products[best], atol=1e-4)
    asked = [int(pairs(request.search_params)["topk"]) for request in server.requests("Search")]
    assert asked == [40, 16, 16, 8, 16, 16, 16, 16]


@pytest.mark.skipif(not REAL, reason="needs a real server: see make engines")
def test_every_row_is_reached_past_a_real_servers_limits_and_its_interim_index(any_server):
    vectors = np.random.default_rng(0).standard_normal((17_000, 16), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    with closing(connect(Url.parse(any_server))) as driver:
        driver.create(A, 16, b"")
        driver.write(A, batch := [row._replace(vector=vectors[n]) for n, row in enumerate(rows(17_000))], [])
        keys, estimates = driver.nearest(A, vectors[0], 16_500, None)
        assert len(set(keys)) == 16_500 and (np.diff(estimates) <= 0).all()
        assert sorted(key for key, _ in driver.scan(A, None, [])) == [row.key for row in batch]
        driver.drop(A)


def test_the_first_search_works_after_the_collections_are_released(any_server):
    ids, vectors = documents(3)
    with Index(any_server) as index, closing(client.Client(url := Url.parse(any_server))) as admin:
        index.add(ids, vectors)
        assert index.search(vectors[1])[0].id == "1"
        for name in admin.collections():
            if name.startswith(url.table):
                admin.call("release_collection", name)
        assert index.search(vectors[2])[0].id == "2"


def test_an_index_build_that_never_ends_times_out(server):
    server.builds = False
    with pytest.raises(Unavailable, match="timeout"):
        Index(f"{server.url}?timeout=0.5")
    server.builds = True
    with Index(server.url) as index:
        assert len(index) == 0


def pieces(url):
    """How many the state collection holds for large rows."""
    with closing(client.Client(url := Url.parse(url))) as admin:
        found = admin.read(
            "query", f"{url.table}_state", strong=True, filter="number > 0", output_fields=["kind"]
        )
    return sum(row[client.KEY].count("/") == 3 for row in found)


def large(id, seed):
    text = np.random.default_rng(seed).bytes(2_100_000).hex()  # over 5 MiB as base64
    return Document(id, [Passage(np.eye(16, dtype=np.float32)[[seed]], text, b"attached")], {"n": seed})


def test_a_large_passage_is_stored_in_pieces_that_go_with_it(any_server):
    with Index(any_server) as index:
        index.put([large("a", 0)])
        held = pieces(any_server)
        index.put([new := large("a", 1)])
        assert index.get("a").passages[0][1:3] == new.passages[0][1:3] and pieces(any_server) == held > 80
        assert [hit.text for hit in index.search(np.eye(16), where={"n": 1})] == [new.text]
        assert index.delete(["a"]) == 1 and pieces(any_server) == 0


def test_a_large_row_of_the_first_release_survives_and_none_is_sent_again(server, monkeypatch):
    with monkeypatch.context() as patch, Index(server.url) as index:
        patch.setattr(entities, "_MAX_BLOBS", 1 << 30)
        index.put([old := large("a", 0)])
    assert max(request.ByteSize() for request in server.requests("Upsert")) > 5 << 20
    server.seen.clear()
    with Index(server.url) as index:
        assert index.get("a").passages[0][1:3] == old.passages[0][1:3]
        index.optimize()
        index.update(["a"], set={"n": 2})
        assert index.get("a").passages[0][1:3] == old.passages[0][1:3] and index.ids(where={"n": 2}) == ["a"]
    assert all(request.ByteSize() / request.num_rows < 1 << 20 for request in server.requests("Upsert"))


def test_the_largest_entity_is_under_5_mib(server, driver):
    driver.create(A, driver.max_size, b"")
    terms, vector = [2**63 - 1 - n for n in range(4096)], np.ones(driver.max_size, np.float32)
    driver.write(A, [Row(A * 4, terms, vector, bytes(entities._MAX_BLOBS), b"", b"")], [])
    assert 4 << 20 < server.requests("Upsert")[-1].ByteSize() < 4.5 * 2**20


def test_a_reader_follows_a_large_row_that_is_replaced_under_it(server, driver, monkeypatch):
    monkeypatch.setattr(entities, "_MAX_BLOBS", 2)
    driver.create(A, 2, b"")
    driver.write(A, [row := rows(1, b"old")[0]], [])
    state, replacements = driver._state_collection, [rows(1, b"new")]
    blob = state.blob
    monkeypatch.setattr(
        state,
        "blob",
        lambda name, **_: (replacements and driver.write(A, replacements.pop(), [])) or blob(name),
    )
    assert driver.fetch(A, [row.key], ["record"]) == [(row.key, [b"new"])]
    state.drop_blobs(A)
    with pytest.raises(Gone):
        driver.fetch(A, [row.key], ["record"])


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
    server.seen.clear()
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
