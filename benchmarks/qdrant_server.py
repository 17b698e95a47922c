"""A private Qdrant for tests and benchmarks: its real engine, behind the REST calls that latefold makes.

`qdrant-edge-py` is one shard of Qdrant, with the server's segments, HNSW, quantisers and payload indexes.
Every field of a request becomes an argument of the engine's, so one that it lacks is refused, never dropped.

It listens on loopback, and differs from a Qdrant server in three ways: a collection has one shard and one
replica, requests take turns, and segments are optimised before the first search that follows a write.
"""

import multiprocessing
import shutil
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import qdrant_edge as edge
from pydantic_core import from_json, to_json

THRESHOLD_KB = 10_000  # a server's default `indexing_threshold` and `full_scan_threshold`
MAX_REQUEST = 32 << 20  # and its default `max_request_size_mb`
Json = dict[str, Any]

# What one shard gives to every write, whether it is asked for or not.
_GIVEN = {("wait", "true"), ("ordering", "strong")}
_COMPLETED = {"status": "completed"}


def _member(enum: type, name: str) -> Any:
    return getattr(enum, name.capitalize())


def _condition(body: Json | None) -> Any:
    if body is None:
        return None
    if "key" not in body:
        return edge.Filter(**{clause: list(map(_condition, parts)) for clause, parts in body.items()})
    match = edge.MatchAny if "any" in body["match"] else edge.MatchValue
    return edge.FieldCondition(**body | {"match": match(**body["match"])})


def _vectors(distance: str, datatype: str = "float32", **rest: Any) -> edge.EdgeVectorParams:
    return edge.EdgeVectorParams(
        distance=_member(edge.Distance, distance),
        datatype=_member(edge.VectorStorageDatatype, datatype),
        **rest,
    )


def _quantization(scalar: Json) -> edge.ScalarQuantizationConfig:
    return edge.ScalarQuantizationConfig(**scalar | {"type": _member(edge.ScalarType, scalar["type"])})


def _schema(type: str, **rest: Any) -> Any:
    return {"integer": edge.IntegerIndexParams, "keyword": edge.KeywordIndexParams}[type](**rest)


def _query(nearest: list[float]) -> edge.Query:
    return edge.Query.Nearest(nearest)


def _search_params(**body: Any) -> edge.SearchParams:
    parts = {"quantization": edge.QuantizationSearchParams, "acorn": edge.AcornSearchParams}
    return edge.SearchParams(**body | {name: parts[name](**body[name]) for name in parts.keys() & body})


def _record(point: Any) -> Json:
    return {"id": point.id, "payload": point.payload, "vector": point.vector}


class Collection:
    """A shard in `folder`, made or reopened. The arguments are the fields of the request that made it."""

    def __init__(
        self,
        folder: Path,
        threshold_kb: int,
        *,
        vectors: Json,
        hnsw_config: Json | None = None,
        quantization_config: Json | None = None,
        metadata: Json | None = None,
        shard_number: int = 1,
        replication_factor: int = 1,
    ) -> None:
        if (shard_number, replication_factor) != (1, 1):
            raise ValueError("the engine is one shard, with no replica")
        hnsw = {"m": 16, "ef_construct": 100, "full_scan_threshold": threshold_kb} | (hnsw_config or {})
        config = edge.EdgeConfig(
            vectors=_vectors(**vectors) if vectors else None,
            sparse_vectors=None if vectors else {"unused": edge.EdgeSparseVectorParams()},  # it needs one
            on_disk_payload=True,
            hnsw_config=edge.HnswIndexConfig(**hnsw),
            quantization_config=_quantization(**quantization_config) if quantization_config else None,
            optimizers=edge.EdgeOptimizersConfig(indexing_threshold=threshold_kb),
        )
        self._config = {
            "params": {"vectors": vectors},
            "hnsw_config": hnsw,
            "optimizer_config": {"default_segment_number": 0, "flush_interval_sec": 5},
            "quantization_config": quantization_config,
            "metadata": metadata,
        }
        start = edge.EdgeShard.load if folder.exists() else edge.EdgeShard.create
        folder.mkdir(exist_ok=True)
        self.shard, self._written = start(str(folder), config), True

    def info(self) -> Json:
        info = self.shard.info()
        names = "segments_count", "points_count", "indexed_vectors_count"
        counts = {name: getattr(info, name) for name in names}
        return counts | {
            "status": "green",
            "optimizer_status": "ok",
            "config": self._config,
            "payload_schema": {},
        }

    def _update(self, operation: edge.UpdateOperation) -> Json:
        self.shard.update(operation)
        self._written = True
        return _COMPLETED

    def index(self, field_name: str, field_schema: Json | str) -> Json:
        schema = _schema(field_schema) if isinstance(field_schema, str) else _schema(**field_schema)
        return self._update(edge.UpdateOperation.create_field_index(field_name, schema))

    def upsert(self, points: list[Json], update_filter: Json | None = None) -> Json:
        made = [edge.Point(**point) for point in points]
        return self._update(edge.UpdateOperation.upsert_points(made, _condition(update_filter)))

    def delete(self, points: list[int | str] | None = None, filter: Json | None = None) -> Json:
        if points is None:
            return self._update(edge.UpdateOperation.delete_points_by_filter(_condition(filter)))
        return self._update(edge.UpdateOperation.delete_points(points))

    def retrieve(self, ids: list[int | str], **rest: Any) -> list[Json]:
        return list(map(_record, self.shard.retrieve(ids, **rest)))

    def count(self, filter: Json | None = None, **rest: Any) -> Json:
        return {"count": self.shard.count(edge.CountRequest(filter=_condition(filter), **rest))}

    def scroll(self, filter: Json | None = None, **rest: Any) -> Json:
        points, offset = self.shard.scroll(edge.ScrollRequest(filter=_condition(filter), **rest))
        return {"points": list(map(_record, points)), "next_page_offset": offset}

    def query(self, query: Json, filter: Json | None = None, params: Json | None = None, **rest: Any) -> Json:
        if self._written:
            if self.shard.optimize():
                self.shard.flush()  # which lets go of the replaced segments
            self._written = False
        request = edge.QueryRequest(
            query=_query(**query),
            filter=_condition(filter),
            params=_search_params(**params or {}),
            **rest,
        )
        found = self.shard.query(request)
        return {"points": [_record(each) | {"version": each.version, "score": each.score} for each in found]}


_ROUTES = {
    ("GET", ""): Collection.info,
    ("PUT", "index"): Collection.index,
    ("PUT", "points"): Collection.upsert,
    ("POST", "points"): Collection.retrieve,
    ("POST", "points/delete"): Collection.delete,
    ("POST", "points/count"): Collection.count,
    ("POST", "points/scroll"): Collection.scroll,
    ("POST", "points/query"): Collection.query,
}


class _Refusal(Exception):
    """An HTTP status, and its reason."""


class Engine:
    """The collections in `folder`. Each is a folder, beside a file with the request that made it."""

    def __init__(self, folder: Path, threshold_kb: int) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.threshold_kb = folder, threshold_kb
        self._open: dict[str, Collection] = {}

    def names(self) -> list[str]:
        return sorted(file.stem for file in self.folder.glob("*.json"))

    def collection(self, name: str) -> Collection:
        if name not in self._open:
            if name not in self.names():
                raise _Refusal(404, f"Not found: Collection `{name}` doesn't exist!")
            body = from_json((self.folder / f"{name}.json").read_bytes())
            self._open[name] = Collection(self.folder / name, self.threshold_kb, **body)
        return self._open[name]

    def create(self, name: str, body: Json) -> bool:
        if name in self.names():
            raise _Refusal(409, f"Wrong input: Collection `{name}` already exists!")
        self._open[name] = Collection(self.folder / name, self.threshold_kb, **body)
        (self.folder / f"{name}.json").write_bytes(to_json(body))
        return True

    def drop(self, name: str) -> bool:
        if name not in self.names():
            return False
        self.collection(name).shard.close()
        del self._open[name]
        (self.folder / f"{name}.json").unlink()
        shutil.rmtree(self.folder / name)
        return True

    def call(self, method: str, path: list[str], body: Json) -> Any:
        match method, path:
            case "GET", ["collections"]:
                return {"collections": [{"name": name} for name in self.names()]}
            case "GET", ["collections", name, "exists"]:
                return {"exists": name in self.names()}
            case "PUT", ["collections", name]:
                return self.create(name, body)
            case "DELETE", ["collections", name]:
                return self.drop(name)
            case _, ["collections", name, *rest]:
                return _ROUTES[method, "/".join(rest)](self.collection(name), **body)
        raise ValueError("there is no such call")

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].shard.close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def answer(self, data: bytes) -> tuple[int, Json]:
        path, _, options = self.path.partition("?")
        if path == "/":
            return 200, {"title": "qdrant", "version": self.server.version}
        try:
            if len(data) > MAX_REQUEST:
                raise _Refusal(400, "JSON payload is larger than allowed")
            if unknown := set(parse_qsl(options)) - _GIVEN:
                raise ValueError(f"unknown options {unknown}")
            body = from_json(data or "{}")
            with self.server.lock:
                return 200, {"result": self.server.engine.call(self.command, path.split("/")[1:], body)}
        except _Refusal as refusal:
            status, reason = refusal.args
        except Exception as error:
            traceback.print_exc()
            status, reason = 400, f"cannot pass {self.command} {path} to the engine: {error!r}"
        return status, {"status": {"error": reason}}

    def respond(self) -> None:
        status, reply = self.answer(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        data = to_json(reply)
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_POST = do_DELETE = respond

    def log_message(self, *_: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    """Serves from a thread while it is entered. A lower `threshold_kb` gives small collections a graph."""

    version = "1.17.0"  # what it reports: the engine has a numbering of its own
    request_queue_size = 128

    def __init__(self, folder: Path, threshold_kb: int = THRESHOLD_KB, handler: type = Handler) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.engine, self.lock = Engine(folder, threshold_kb), threading.Lock()
        self.url = f"qdrant://127.0.0.1:{self.server_port}"

    def __enter__(self) -> "Server":
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
        with self.lock:
            self.engine.close()


def _serve(folder: Path, threshold_kb: int, pipe: Any) -> None:
    with Server(folder, threshold_kb) as server, suppress(EOFError, KeyboardInterrupt):
        pipe.send(server.url)
        pipe.recv()


@contextmanager
def server_process(folder: Path, threshold_kb: int = THRESHOLD_KB) -> Iterator[str]:
    """The URL of a server in a process of its own, which ends when this one does."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with theirs:
        (process := context.Process(target=_serve, args=(folder, threshold_kb, theirs))).start()
    try:
        with ours:
            yield ours.recv()
    finally:
        process.join()
