"""Prometheus metrics."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("latefold_requests", "Requests", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "latefold_request_seconds", "Time to answer", ["route"], registry=registry, buckets=_BUCKETS
        )
        self._documents = Gauge("latefold_documents", "Documents in the index", registry=registry)

    def report(self, documents: int) -> bytes:
        self._documents.set(documents)
        return generate_latest(self._registry)

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def measured(scope: Scope, receive: Receive, send: Send) -> None:
            start, status = time.perf_counter(), 500

            async def send_noting_status(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, send_noting_status)
            finally:
                if scope["type"] == "http":
                    route = getattr(scope.get("route"), "name", None) or "other"  # a path could be anything
                    self._requests.labels(route, status).inc()
                    self._seconds.labels(route).observe(time.perf_counter() - start)

        return measured
