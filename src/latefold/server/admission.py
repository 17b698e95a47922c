"""Admission control. Requests wait in queues unparsed, since parsing takes many times a body's size."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from .spool import IN_MEMORY, Spool, busy
from .wire import SpooledRequest

T = TypeVar("T")
Handler = Callable[[Request], Coroutine[Any, Any, Response]]

MAX_WAITING = 512  # in each queue
IDLE_TIMEOUT = 20.0  # seconds for which a client may send or read nothing
MIN_RATE = 8 << 10  # bytes a second that an upload must average

_WRITES = {"add", "update", "delete"}
_BULK = {"search_batch", "ids", "facets", "rerank", "rerank_v1", "rerank_v2"}
_cancelled: ContextVar[threading.Event] = ContextVar("cancelled")


class RequestQueue:
    """A queue of bounded length, of which `workers` requests run at a time."""

    def __init__(self, workers: int) -> None:
        self.worker = asyncio.Semaphore(workers)
        self.threads = ThreadPoolExecutor(workers)  # few and reused, as malloc keeps a heap for each
        self._workers, self._taken = workers, 0

    @contextmanager
    def reserve(self) -> Iterator[None]:
        if self._taken >= self._workers + MAX_WAITING:
            raise busy()
        self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1


class Admission:
    """Writes and bulky reads have queues of their own, so that they never hold up a search."""

    def __init__(self) -> None:
        self._writes, self._bulk = RequestQueue(1), RequestQueue(2)
        self._reads = RequestQueue(max(4, os.cpu_count() or 1))
        self._queue: ContextVar[RequestQueue] = ContextVar("queue")

    def route_class(self) -> type[APIRoute]:
        admit = self._admit

        class Route(APIRoute):
            def get_route_handler(self) -> Handler:
                return partial(admit, self.name, super().get_route_handler())

        return Route

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a blocking function on a thread of the current request's queue."""
        return await asyncio.wrap_future(self._queue.get().threads.submit(function, *arguments))

    async def _admit(self, route: str, handler: Handler, request: Request) -> Response:
        queue = self._writes if route in _WRITES else self._bulk if route in _BULK else self._reads
        _cancelled.set(cancelled := threading.Event())
        try:
            with queue.reserve(), Spool() as body:
                await _receive(request, body)
                if queue is self._reads and body.size > IN_MEMORY:
                    queue = self._bulk
                self._queue.set(queue)
                # After the body, the only message is a disconnect. That cancels a read, but not a write.
                leaving = asyncio.ensure_future(request.receive())
                if queue is not self._writes:
                    leaving.add_done_callback(lambda _: cancelled.set())
                try:
                    async with queue.worker:
                        cancellation_check()()  # the client may have left while it waited
                        return await handler(SpooledRequest(request.scope, body))
                finally:
                    leaving.cancel()
        except ClientDisconnect:
            raise HTTPException(499, "the client left") from None
        except asyncio.CancelledError:
            cancelled.set()
            raise HTTPException(503, "the server is stopping: repeat the request later") from None


def cancellation_check() -> Callable[..., None]:
    """A function for long work to call between its steps. It raises once the request has been cancelled."""
    cancelled = _cancelled.get()

    def check(*_: object) -> None:
        if cancelled.is_set():
            raise ClientDisconnect

    return check


async def _receive(request: Request, body: Spool) -> None:
    now = asyncio.get_running_loop().time
    try:
        async with asyncio.timeout(IDLE_TIMEOUT) as limit:
            async for chunk in request.stream():
                body.write(chunk)
                limit.reschedule(min((limit.when() or 0) + len(chunk) / MIN_RATE, now() + IDLE_TIMEOUT))
    except TimeoutError:
        raise HTTPException(408, "the upload stalled: send it again", {"connection": "close"}) from None
