"""Milvus's own client, opened from a URL. It makes, indexes and loads collections, and reads from them."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote, urlsplit

import grpc
from pymilvus import CollectionSchema, DataType, FieldSchema, MilvusClient, MilvusException

from ....core.extras import require
from ... import disk
from .. import embedded
from ..driver import Gone
from ..urls import Url
from .clock import STRONG, Clock
from .errors import Failed, Refused, quietly, translated

KEY = "latefold_key"  # the primary key's name marks our collections: Milvus Lite keeps no descriptions
VECTOR, TERMS = "vector", "terms"
MAX_VARCHAR = 65535
_PAGE = 8192
_TLS = ("server_pem_path", "server_name", "ca_pem_path", "client_pem_path", "client_key_path")
_OLDEST = (2, 3, 5)
_STREAMING = (2, 6)  # from here on, a `Strong` read waits only for writes, and not for a time tick
_GRAPH = {"M": 32, "efConstruction": 200}
# The best comes first.
_VECTOR_INDEXES = {"HNSW_SQ": {**_GRAPH, "sq_type": "SQ8"}, "HNSW": _GRAPH, "AUTOINDEX": {}}


class Client:
    def __init__(self, url: Url) -> None:
        self.url, self._stack = url, ExitStack()
        self.lock: AbstractContextManager[Any] = nullcontext()
        self._loaded: set[str | None] = set()
        self.options: dict[str, Any] = {}
        self._path = path = embedded.folder(url)
        self.embedded = path is not None
        # Milvus Lite builds indexes inside a write, which would go on outside our lock if we gave up on it.
        self._timeout = None if self.embedded else url.timeout
        if path is None:
            self._native = self._stack.enter_context(closing(self._server()))
        else:
            database = self._stack.enter_context(embedded.shared(path, self._start))
            self._native, self.lock = database.client, database.lock
        try:
            self.clock = Clock(self.url, self._timestamp if self._version() < _STREAMING else lambda: 0)
        except BaseException:
            self.close()
            raise

    def _server(self) -> MilvusClient:
        parts = urlsplit(self.url.rest)
        self.options = self.url.options(
            token=str, secure=bool, shards=int, replicas=int, **dict.fromkeys(_TLS, str)
        )
        login, _, host = parts.netloc.rpartition("@")
        token = (self.options.get("token") or unquote(login) or os.environ.get("MILVUS_TOKEN", "")).strip()
        self.url = self.url.with_secret(token)
        tls = {name: self.options[name] for name in _TLS if name in self.options}
        secure = self.options.get("secure", bool(tls) or parts.port == 443)
        uri = f"{'https' if secure else 'http'}://{host}{'' if parts.port else ':19530'}"
        with self._translating_errors():
            database = unquote(parts.path.strip("/"))
            return MilvusClient(
                uri, token=token, db_name=database, timeout=self.url.timeout, dedicated=True, **tls
            )

    def _start(self, path: str) -> embedded.Database:
        embedded.check_folder(path, "LOCK", "Milvus Lite")
        lite = require("milvus_lite.adapter.grpc.server", extra="milvus")
        with ExitStack() as stack, self._translating_errors():
            # It has no passwords, so it listens where only this user can reach. The port joins the name.
            socket = f"unix:{stack.enter_context(TemporaryDirectory(prefix='latefold-'))}/milvus"
            try:
                server, database, _ = lite.start_server_in_thread(path, host=socket, port=0)
            except require("milvus_lite.exceptions", extra="milvus").DataDirLockedError as error:
                raise self.url.unavailable(error) from None
            stack.callback(database.close)
            stack.callback(lambda: server.stop(grace=2).wait())
            client = stack.enter_context(closing(MilvusClient(f"{socket}:0", dedicated=True)))
            return embedded.Database(client, stack.pop_all().close)

    def _version(self) -> tuple[float, ...]:
        """Numbers that the server leaves out, as development builds do, count as the latest."""
        with self._translating_errors():
            text = self._native.get_server_version(timeout=self._timeout)
        found = re.search(r"\d+\.\d+(\.\d+)?", text)
        version = (*map(int, found[0].split(".") if found else ()), math.inf)
        if version < _OLDEST:
            oldest = ".".join(map(str, _OLDEST))
            raise Refused(f"{self.url.shown} is Milvus {text}, but latefold needs {oldest}: upgrade it")
        return version

    def _timestamp(self) -> int:
        with self._translating_errors():  # `MilvusClient` has no method for this request
            return self._native._get_connection().alloc_timestamp(timeout=self._timeout)

    @contextmanager
    def _translating_errors(self, collection: str | None = None) -> Iterator[None]:
        try:
            with quietly(), self.lock:
                yield
        except (MilvusException, grpc.RpcError) as error:
            self._loaded.discard(collection)  # it may have been released
            raise translated(error, self.url, collection, self._exists) from None

    def _exists(self, collection: str) -> bool:
        with self._translating_errors():
            return self._native.has_collection(collection, timeout=self._timeout)

    def call(self, method: str, collection: str, *args: Any, **options: Any) -> Any:
        """Call the client on a collection, or raise `Gone` if there is none."""
        writes = self._path and method in ("upsert", "delete", "flush")
        with self._translating_errors(collection), self._synced(collection) if writes else nullcontext():
            return getattr(self._native, method)(collection, *args, timeout=self._timeout, **options)

    @contextmanager
    def _synced(self, collection: str) -> Iterator[None]:
        """Milvus Lite syncs neither its log nor its data files."""
        folder = self._folder(collection)
        before = {(path, stat.st_size) for path, stat in disk.stats(folder)}
        yield
        grown = (path for path, stat in disk.stats(folder) if (path, stat.st_size) not in before)
        disk.sync_all(grown, folder.parent)

    def _folder(self, collection: str) -> Path:
        return Path(self._path or "", "collections", collection)

    def read(self, method: str, collection: str, *, strong: bool = False, **options: Any) -> Any:
        """Like `call`, but it sees every write that has settled, or if `strong`, every one so far."""
        self._load(collection)
        options |= STRONG if strong else self.clock.read_options()
        with suppress(Failed):  # a released collection fails in several ways, so check before trying again
            return self.call(method, collection, **options)
        self._load(collection)
        return self.call(method, collection, **options)

    def count(self, collection: str, expression: str = "", **options: Any) -> int:
        [row] = self.read("query", collection, filter=expression, output_fields=["count(*)"], **options)
        return row["count(*)"]

    def keys(self, collection: str, expression: str) -> Iterator[list[str]]:
        """Pages of keys. A query stops at 16,384 rows, but the iterator makes several `Strong` reads."""
        rows = self.read("query", collection, filter=expression, output_fields=[KEY], limit=_PAGE)
        if 2 * len(rows) < _PAGE:  # a row that is being replaced may count twice towards the limit
            yield [row[KEY] for row in rows]
            return
        pages = self.read(
            "query_iterator",
            collection,
            strong=True,
            batch_size=_PAGE,
            filter=expression,
            output_fields=[KEY],
        )
        with closing(pages):
            while True:
                with self._translating_errors(collection):
                    page = pages.next()
                if not page:
                    return
                yield [row[KEY] for row in page]

    def collections(self) -> list[str]:
        with self._translating_errors():
            return self._native.list_collections(timeout=self._timeout)

    def owns(self, collection: str) -> bool | None:
        """Whether latefold made it, or None if it does not exist."""
        try:
            return any(
                field["name"] == KEY for field in self.call("describe_collection", collection)["fields"]
            )
        except Gone:
            return None

    def create(self, collection: str, fields: list[FieldSchema], size: int, shards: int) -> None:
        """Make a collection, or finish one that another writer began."""
        key = FieldSchema(KEY, DataType.VARCHAR, is_primary=True, max_length=64)
        schema = CollectionSchema([key, FieldSchema(VECTOR, DataType.FLOAT_VECTOR, dim=size), *fields])
        # Creating a collection twice is no error on a server, and Milvus Lite is locked meanwhile.
        with self._translating_errors():
            if not self._exists(collection):
                # The client's iterator ignores the level that it is given, and uses the collection's.
                self._native.create_collection(
                    collection,
                    schema=schema,
                    num_shards=shards,
                    consistency_level="Strong",
                    timeout=self._timeout,
                )
        if self.owns(collection) is False:
            raise self.url.name_taken(f"collection {collection!r}")
        self._load(collection)

    def _load(self, collection: str) -> None:
        """Milvus reads only from a loaded collection, and loads only an indexed one."""
        if collection in self._loaded:
            return
        with self.lock:
            if VECTOR not in self.call("list_indexes", collection):
                self._index(collection)
            if self.call("get_load_state", collection)["state"].name != "Loaded":
                # Without a number, the cluster's own default applies.
                replicas = {"replica_number": self.options["replicas"]} if "replicas" in self.options else {}
                self.call("load_collection", collection, **replicas)
            self._loaded.add(collection)

    def _index(self, collection: str) -> None:
        """Ask for the best indexes that the server has. The vector's comes last, so it marks the end."""

        def create(field: str, kind: str, **options: Any) -> None:
            indexes = MilvusClient.prepare_index_params()
            indexes.add_index(field, kind, index_name=field, **options)
            # The client's wait for a build can outlast the timeout. Its wait for the load cannot.
            self.call("create_index", collection, indexes, sync=False)

        fields = [field["name"] for field in self.call("describe_collection", collection)["fields"]]
        if TERMS in fields and not self.embedded:
            with suppress(Refused):  # filters then test each row
                create(TERMS, "INVERTED")
        refusals = []
        for kind, params in _VECTOR_INDEXES.items():
            try:
                return create(VECTOR, kind, metric_type="IP", params=params)
            except Refused as error:
                refusals.append(f"{kind}: {error}")
        raise Refused(
            f"this Milvus has none of the indexes that latefold can use: upgrade it. {'; '.join(refusals)}"
        )

    def size(self, *collections: str) -> int | None:
        """Bytes on disk, which only Milvus Lite can tell."""
        return sum(disk.size(self._folder(each)) for each in collections) if self._path else None

    def close(self) -> None:
        self._stack.close()


def among(keys: Iterable[str]) -> str:
    """An expression for these keys, which latefold made and need no escaping."""
    return f"{KEY} in {json.dumps(list(keys))}"
