"""Parse requests' JSON, and write replies'."""

import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

from fastapi import Request, Response
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from .spool import Spool

MAX_BODY = 32 << 20


class SpooledRequest(Request):
    """Parses with pydantic's reader, which is several times faster on floats than Python's."""

    def __init__(self, scope: Scope, body: Spool) -> None:
        super().__init__(scope)
        self._body = body.read()

    async def json(self) -> Any:
        try:
            return from_json(self._body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
        except ValueError as error:
            raise HTTPException(400, f"the body is not valid JSON in UTF-8: {error}") from None


class Reply(Response):
    """JSON that is complete before its status is sent, and goes out as fast as the client reads."""

    def __init__(self, pieces: Iterable[bytes], headers: dict[str, str] | None = None) -> None:
        self._spool = spool = Spool()
        try:
            for piece in pieces:
                spool.write(piece)
        except BaseException:
            spool.close()
            raise
        super().__init__(
            None, 200, {"content-length": str(spool.size), **(headers or {})}, "application/json"
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._spool as spool:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            left = spool.size
            for chunk in spool.chunks():
                left -= len(chunk)
                await send({"type": "http.response.body", "body": chunk, "more_body": left > 0})


def encode(content: Any) -> bytes:
    """JSON in ASCII, since an id that came from a file's name need not be valid Unicode."""
    return json.dumps(content, separators=(",", ":")).encode()


def reply(content: Any, headers: dict[str, str] | None = None) -> Response:
    return Reply([encode(content)], headers)


def list_reply(key: str, items: Iterable[Any]) -> Response:
    """`{key: [items]}`, with only one item in memory at a time."""
    pieces = (b"," * (position > 0) + encode(item) for position, item in enumerate(items))
    return Reply(chain([b"{%s:[" % encode(key)], pieces, [b"]}"]))


def error_reply(status: int, message: str) -> Response:
    headers = {"www-authenticate": "Bearer"} if status == 401 else None
    return Response(encode({"detail": message}), status, headers, "application/json")
