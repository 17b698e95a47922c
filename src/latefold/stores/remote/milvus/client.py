"""Milvus's own client, opened from a URL, with its errors translated to latefold's."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from contextvars import ContextVar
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

KEY = "latefold_key"  # the primary key's name marks our collections: Milvus Lite keeps no descriptions
VECTOR, TERMS = "vector", "terms"
MAX_VARCHAR = 65535
_PAGE = 8192
_MISSING, _BAD_REQUEST = 100, range(1100, 1200)  # the server's error codes
_TLS = ("server_pem_path", "server_name", "ca_pem_path", "client_pem_path", "client_key_path")
_REFUSED = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)

# The client logs a traceback for each failure. We raise our own, so silence it during our calls alone.
_calling = ContextVar("calling", default=False)
logging.getLogger("pymilvus.decorators").addFilter(lambda _: not _calling.get())


class TooLarge(ValueError):
    """The answer is past the server's limit on one response."""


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

    @contextmanager
    def _translating_errors(self, collection: str | None = None) -> Iterator[None]:
        before = _calling.set(True)
        try:
            with self.lock:
                yield
        except (MilvusException, grpc.RpcError) as error:
            self._loaded.discard(collection)  # it may have been released
            raise self._translated(error, collection) from None
        finally:
            _calling.reset(before)

    def _translated(self, error: Any, collection: str | None) -> Exception:
        rpc = error
        while rpc is not None and not isinstance(rpc, grpc.RpcError):
            rpc = rpc.__context__
        message = self.url.hide(error.message if rpc is None else rpc.details())[:400]
        if rpc is not None and rpc.code() in _REFUSED:
            return PermissionError(f"{self.url.shown} refused ({message}): check the user or the token")
        if "results exceed" in message or "larger than max" in message:
            return TooLarge(f"{self.url.shown} refused the request ({message})")
        if rpc is None and collection and (error.code == _MISSING or not self._exists(collection)):
            return Gone(collection)
        if rpc is None and error.code in _BAD_REQUEST:
            return ValueError(f"{self.url.shown} refused the request ({message})")
        return self.url.unavailable(message)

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

    def read(self, method: str, collection: str, **options: Any) -> Any:
        """Like `call`, but it sees every write that has returned."""
        self._load(collection)
        return self.call(method, collection, consistency_level="Strong", **options)

    def keys(self, collection: str, expression: str) -> Iterator[list[str]]:
        """Pages of keys. A plain query stops at 16,384 rows."""
        pages = self.read(
            "query_iterator", collection, batch_size=_PAGE, filter=expression, output_fields=[KEY]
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
            indexed = self.call("list_indexes", collection)
            for field in self.call("describe_collection", collection)["fields"]:
                if field["name"] not in indexed and (index := self._index(field)):
                    indexes = MilvusClient.prepare_index_params()
                    indexes.add_index(field["name"], index_name=field["name"], **index)
                    self.call("create_index", collection, indexes)
            if self.call("get_load_state", collection)["state"].name != "Loaded":
                # Without a number, the cluster's own default applies.
                replicas = {"replica_number": self.options["replicas"]} if "replicas" in self.options else {}
                self.call("load_collection", collection, **replicas)
            self._loaded.add(collection)

    def _index(self, field: dict[str, Any]) -> dict[str, Any] | None:
        if field["name"] == VECTOR:
            params = {"M": 32, "efConstruction": 200, "sq_type": "SQ8"}
            return {"index_type": "HNSW_SQ", "metric_type": "IP", "params": params}
        return {"index_type": "INVERTED"} if field["name"] == TERMS and not self.embedded else None

    def size(self, collection: str) -> int | None:
        """Bytes on disk, which only Milvus Lite can tell."""
        return disk.size(self._folder(collection)) if self._path else None

    def close(self) -> None:
        self._stack.close()


def among(keys: Iterable[str]) -> str:
    """An expression for these keys, which latefold made and need no escaping."""
    return f"{KEY} in {json.dumps(list(keys))}"
