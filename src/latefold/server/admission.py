"""When a request gets its turn. Only then is its body parsed, which takes many times the body's size."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from .spool import IN_MEMORY, Spool, busy
from .wire import SpooledRequest

T = TypeVar("T")
Handler = Callable[[Request], Coroutine[Any, Any, Response]]

MAX_WAITING = 512  # in each lane
PATIENCE = 20.0  # seconds for which a client may send or read nothing
MIN_RATE = 8 << 10  # bytes a second, of an upload

_WRITES, _BATCHES = {"add", "delete"}, {"search_batch"}
_dropped: ContextVar[threading.Event] = ContextVar("dropped")


class Lane:
    """A queue of bounded length, of which `turns` requests run at a time."""

    def __init__(self, turns: int) -> None:
        self.turn = asyncio.Semaphore(turns)
        self.turns, self._taken = turns, 0

    @contextmanager
    def place(self) -> Iterator[None]:
        if self._taken >= self.turns + MAX_WAITING:
            raise busy()
        self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1


class Admission:
    """Writes and bulky reads have lanes of their own, so that however many wait, they hold up no search."""

    def __init__(self) -> None:
        self._writes, self._bulk, self._reads = lanes = Lane(1), Lane(2), Lane(max(4, os.cpu_count() or 1))
        # A thread for each lane's turns, and the same ones each time: malloc keeps a heap for each thread.
        self._threads = {lane: ThreadPoolExecutor(lane.turns) for lane in lanes}
        self._lane: ContextVar[Lane] = ContextVar("lane")

    def route_class(self) -> type[APIRoute]:
        admit = self._admit

        class Route(APIRoute):
            def get_route_handler(self) -> Handler:
                handler = super().get_route_handler()

                async def handle(request: Request) -> Response:
                    return await admit(self.name, handler, request)

                return handle

        return Route

    async def run(self, verb: Callable[..., T], *arguments: Any) -> T:
        """Call a blocking function for the request whose turn it is."""
        return await asyncio.wrap_future(self._threads[self._lane.get()].submit(verb, *arguments))

    async def _admit(self, route: str, handler: Handler, request: Request) -> Response:
        lane = self._writes if route in _WRITES else self._bulk if route in _BATCHES else self._reads
        _dropped.set(dropped := threading.Event())
        try:
            with lane.place(), Spool() as body:
                await _receive(request, body)
                if lane is self._reads and body.size > IN_MEMORY:
                    lane = self._bulk
                self._lane.set(lane)
                # All that can follow the body is the news that the client has left. Its write still counts.
                leaving = asyncio.ensure_future(request.receive())
                if lane is not self._writes:
                    leaving.add_done_callback(lambda _: dropped.set())
                try:
                    async with lane.turn:
                        checkpoint()()
                        return await handler(SpooledRequest(request.scope, body))
                finally:
                    leaving.cancel()
        except ClientDisconnect:
            raise HTTPException(499, "the client left") from None
        except asyncio.CancelledError:
            dropped.set()
            raise HTTPException(503, "the server is stopping: repeat the request later") from None


def checkpoint() -> Callable[..., None]:
    """A function for long work to call between its steps. It raises once the request has been dropped."""
    dropped = _dropped.get()

    def check(*_: object) -> None:
        if dropped.is_set():
            raise ClientDisconnect

    return check


async def _receive(request: Request, body: Spool) -> None:
    now = asyncio.get_running_loop().time
    try:
        async with asyncio.timeout(PATIENCE) as limit:
            async for chunk in request.stream():
                body.write(chunk)
                limit.reschedule(min((limit.when() or 0) + len(chunk) / MIN_RATE, now() + PATIENCE))
    except TimeoutError:
        raise HTTPException(408, "the upload stalled: send it again", {"connection": "close"}) from None
