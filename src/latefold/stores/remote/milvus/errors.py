"""Milvus's errors as latefold's. Only what a repeat may cure becomes `Unavailable`."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import grpc

from ..driver import Gone, Unavailable
from ..urls import Url

_MISSING = 100
# Not implemented, too many collections, no such database, and bad input.
_FINAL_CODES = {10, 102, 800, *range(1100, 1200)}
# Servers give many refusals only their catch-all code.
_FINAL_WORDS = re.compile(
    r"invalid index|is invalid|not support|should be|autoindex|limit number|database\S* not found",
    re.IGNORECASE,
)
_DENIED = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)

_calling = ContextVar("calling", default=False)
for _logger in ("pymilvus.decorators", "pymilvus.client.iterator.query_iterator"):
    logging.getLogger(_logger).addFilter(lambda _: not _calling.get())


class Refused(ValueError):
    """The server would refuse the request again."""


class TooLarge(Refused):
    """The answer is past the server's limit on one response."""


class Failed(Unavailable):
    """The server is up, but could not do it just now."""


@contextmanager
def quietly() -> Iterator[None]:
    """The client logs a traceback for each failure. We raise our own, so silence it during our calls."""
    before = _calling.set(True)
    try:
        yield
    finally:
        _calling.reset(before)


def translated(error: Any, url: Url, collection: str | None, exists: Callable[[str], bool]) -> Exception:
    rpc = error
    while rpc is not None and not isinstance(rpc, grpc.RpcError):
        rpc = rpc.__context__
    message = url.hide(error.message if rpc is None else rpc.details())[:400]
    refusal = f"{url.shown} refused the request ({message})"
    if rpc is not None and rpc.code() in _DENIED:
        return PermissionError(f"{url.shown} refused ({message}): check the user or the token")
    if "results exceed" in message or "larger than max" in message:
        return TooLarge(refusal)
    if rpc is not None:
        if rpc.code() == grpc.StatusCode.UNIMPLEMENTED:
            return Refused(f"{refusal}: check that it is Milvus, or upgrade it")
        return url.unavailable(message)
    if collection and (error.code == _MISSING or not exists(collection)):
        return Gone(collection)
    if error.code in _FINAL_CODES or _FINAL_WORDS.search(message):
        return Refused(refusal)
    return Failed(*url.unavailable(message).args)
