"""What a request must pass before any route sees it: Host, Origin, the API key and the body's size."""

import hmac
import ipaddress
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .wire import MAX_BODY, error_reply

KEY_VARIABLE = "LATEFOLD_API_KEY"

_PUBLIC = re.compile(r"/(health|static/[\w.]+)?")  # these need no key, as they reveal nothing of the index
_TOO_LARGE = f"the body is past the limit of {MAX_BODY >> 20} MiB: send it in parts"
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def check_key(api_key: str | None) -> None:
    if api_key is not None and not re.fullmatch("[!-~]{16,}", api_key):
        raise ValueError(
            "the API key must be 16 or more ASCII characters, with no spaces: try `openssl rand -hex 24`"
        )


class Guard:
    def __init__(self, app: ASGIApp, api_key: str | None) -> None:
        self._app, self._key = app, api_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        size = 0

        async def counting_receive() -> Message:  # a chunked body states no length
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        error = self._check(scope["method"], scope["path"], Headers(scope=scope))
        await (error_reply(*error) if error else self._app)(scope, counting_receive, send_with_headers)

    def _check(self, method: str, path: str, headers: Headers) -> tuple[int, str] | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # A site can point its own name at 127.0.0.1, and so become the same origin. It cannot know a key.
        if self._key is None and not _is_loopback(host):
            return 403, f"without an API key, the Host must be localhost: set {KEY_VARIABLE} to use another"
        # Images and scripts are fetched with no Origin, but browsers still say who asked.
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and path != "/"
        if foreign or origin not in (None, f"http://{host}", f"https://{host}"):
            return 403, "pages of other origins may not call this server: call it from your back end"
        if self._key is not None and not _PUBLIC.fullmatch(path):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), self._key.encode()):
                return 401, "the API key is missing or wrong: send the header 'Authorization: Bearer KEY'"
        if int(headers.get("content-length", 0)) > MAX_BODY:
            return 413, _TOO_LARGE
        kind = headers.get("content-type", "").partition(";")[0].strip().lower()
        if method == "POST" and kind != "application/json":
            return 415, "the body must be JSON: send the header 'Content-Type: application/json'"
        return None


def _is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
