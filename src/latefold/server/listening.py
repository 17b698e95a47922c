"""Open the listening socket, and run uvicorn on it."""

import asyncio
import ipaddress
import socket

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from . import admission
from .guard import KEY_VARIABLE, check_key

GRACE = 5  # seconds; Docker kills after 10
MAX_CONNECTIONS = 2048
_MAX_HEAD = 1 << 20
_BUSY = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
)


def listen(host: str, port: int, api_key: str | None) -> socket.socket:
    """A listening socket. Any address but a loopback one needs an API key."""
    check_key(api_key)
    if not 0 <= port <= 65_535:
        raise ValueError(f"the port is {port}, but ports run from 0 to 65535")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if api_key is None and not ipaddress.ip_address(address[0]).is_loopback:
            raise ValueError(f"other machines can reach {host}, so it needs an API key: set {KEY_VARIABLE}")
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise OSError(f"cannot listen on {host}, port {port} ({error.strerror}): choose another") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's body waits 40 ms for an ACK
    return listener


def url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Connection(HttpToolsProtocol):
    """Hangs up on a client that does not finish its headers or read its reply, which uvicorn does not."""

    _idle = False  # the server was waiting for the client at the last check, and has been since
    _head: int | None = None  # the bytes received since a request began, until its headers end

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check_idle()
        if len(self.connections) > MAX_CONNECTIONS:  # uvicorn's own limit would refuse the earlier ones too
            transport.write(_BUSY)
            transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._head is not None:
            self._head += len(data)
            if self._head > _MAX_HEAD:
                self.transport.abort()

    def on_message_begin(self) -> None:
        self._head = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._idle, self._head = False, None
        super().on_headers_complete()

    def resume_writing(self) -> None:
        self._idle = False
        super().resume_writing()

    def _check_idle(self) -> None:
        if self._idle:
            return self.transport.abort()
        self._idle = self.cycle is None or self.cycle.response_complete or self.flow.write_paused
        self._timer: asyncio.TimerHandle = self.loop.call_later(admission.IDLE_TIMEOUT, self._check_idle)


def server(app: ASGIApp) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            timeout_graceful_shutdown=GRACE,
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
        )
    )


def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Answer requests until SIGINT or SIGTERM. Those that have begun then get `GRACE` seconds to finish."""
    server(app).run([listener])
