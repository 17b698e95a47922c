"""Qdrant's own client, opened from a URL, with its errors translated to latefold's."""

import math
import os
import ssl
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from qdrant_client import QdrantClient
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from ... import disk
from .. import embedded
from ..driver import Gone
from ..urls import Url

_MARK = {"owner": "latefold"}
_OLDEST = (1, 16)  # earlier servers silently ignore a write's condition


class Client:
    def __init__(self, url: Url) -> None:
        self.url, self._stack = url, ExitStack()
        self._lock: AbstractContextManager[Any] = nullcontext()
        self.layout: dict[str, Any] = {}
        self._path = path = embedded.folder(url)
        self.embedded = path is not None
        if path is None:
            self._native = self._stack.enter_context(closing(self._server()))
        else:
            database = self._stack.enter_context(embedded.shared(path, self._start))
            self._native, self._lock = database.client, database.lock

    def _server(self) -> QdrantClient:
        parts = urlsplit(self.url.rest)
        options = self.url.options(api_key=str, https=bool, ca=str, shards=int, replicas=int)
        login = unquote(parts.password or parts.username or "")
        key = (options.get("api_key") or login or os.environ.get("QDRANT_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("the API key for Qdrant has a character that is not printable ASCII")
        self.url = self.url.with_secret(key)
        self.layout = {"shard_number": options.get("shards"), "replication_factor": options.get("replicas")}
        return QdrantClient(
            host=parts.hostname,
            port=parts.port or 6333,
            prefix=parts.path.rstrip("/") + "/" if parts.path.strip("/") else None,
            api_key=key or None,
            https=options.get("https", bool(key) or "ca" in options),
            timeout=math.ceil(self.url.timeout),
            check_compatibility=False,
            verify=ssl.create_default_context(cafile=options["ca"]) if "ca" in options else True,
        )

    def _start(self, path: str) -> embedded.Database:
        embedded.check_folder(path, "meta.json", "Qdrant")
        try:
            client = QdrantClient(path=path, force_disable_check_same_thread=True)
        except RuntimeError as error:  # another process has it
            raise self.url.unavailable(error) from None
        return embedded.Database(client, client.close)

    @contextmanager
    def __call__(self, collection: str | None = None) -> Iterator[QdrantClient]:
        """Lend Qdrant's client. Calls on it raise `Gone` if `collection` does not exist."""
        try:
            with self._lock:
                if self.embedded and collection and not self._native.collection_exists(collection):
                    raise Gone(collection)
                yield self._native
        except (ResponseHandlingException, ResourceExhaustedResponse) as error:
            raise self.url.unavailable(error) from None
        except UnexpectedResponse as error:
            status = error.status_code or 500
            message = self.url.hide(f"{status}: {error.content.decode(errors='replace')}")[:400]
            if status in (401, 403):
                raise PermissionError(f"{self.url.shown} refused ({message}): check the API key") from None
            if collection and (status == 404 or (status == 500 and not self.exists(collection))):
                raise Gone(collection) from None
            if status in (408, 429) or status >= 500:
                raise self.url.unavailable(message) from None
            raise ValueError(f"{self.url.shown} refused the request ({message})") from None

    def exists(self, collection: str) -> bool:
        with self() as client:
            return client.collection_exists(collection)

    def metadata(self, collection: str) -> dict[str, Any]:
        with self(collection) as client:
            return client.get_collection(collection).config.metadata or {}

    def owns(self, collection: str) -> bool | None:
        """Whether latefold made it, or None if it does not exist."""
        try:
            return _MARK.items() <= self.metadata(collection).items()
        except Gone:
            return None

    def create(
        self, collection: str, indexes: dict[str, Any], metadata: dict[str, Any], **config: Any
    ) -> None:
        """Make a collection and its payload indexes, or finish one that another writer began."""
        if self.owns(collection) is None:
            with self() as client:
                version = client.info().version
            if tuple(map(int, version.split(".")[:2])) < _OLDEST:
                raise ValueError(f"{self.url.shown} runs Qdrant {version}: upgrade it to 1.16 or later")
            try:
                with self() as client:
                    client.create_collection(collection, metadata=_MARK | metadata, **self.layout | config)
            except ValueError:
                if not self.exists(collection):
                    raise
        if not self.owns(collection):
            raise self.url.name_taken(f"collection {collection!r}")
        for name, schema in {} if self.embedded else indexes.items():
            with self(collection) as client:
                client.create_payload_index(collection, name, schema, wait=True)

    def size(self, collection: str) -> int | None:
        """Bytes on disk, which only the embedded form can tell."""
        return disk.size(Path(self._path, "collection", collection)) if self._path else None

    def close(self) -> None:
        self._stack.close()
