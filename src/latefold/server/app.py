"""The HTTP routes of the API and of the search page."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from fastapi import FastAPI, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST

from .. import __version__
from ..retriever import Retriever
from . import error_handlers, schemas
from .admission import Admission, cancellation_check
from .guard import Guard, check_key
from .metrics import Metrics
from .rerank import Rerank, Reranked
from .service import Service
from .wire import list_reply, reply

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def create_app(
    retriever: Retriever, *, text: bool | None = None, api_key: str | None = None, read_only: bool = False
) -> FastAPI:
    """An ASGI application. `text` says whether to use a model; by default, whenever one is named."""
    check_key(api_key)
    service, admission = Service(retriever, text=text, read_only=read_only), Admission()
    app = FastAPI(
        title="latefold",
        version=__version__,
        docs_url=None,  # both viewers load their code from a CDN
        redoc_url=None,
        responses={status: {"model": schemas.Refusal} for status in ("4XX", "5XX")},
        generate_unique_id_function=lambda route: route.name,
    )
    app.router.route_class = admission.route_class()
    metrics = Metrics()
    app.add_middleware(Guard, api_key=api_key)
    app.add_middleware(metrics.middleware)
    error_handlers.install(app, service.redactions)
    _add_api(app, service, admission, metrics)
    _add_page(app)
    if api_key:  # FastAPI keeps the document that it returns
        app.openapi()["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        app.openapi()["security"] = [{"key": []}]
    return app


def _add_api(app: FastAPI, service: Service, admission: Admission, metrics: Metrics) -> None:
    read = admission.run

    async def write(function: Callable[..., Any], *arguments: Any) -> Response:
        if service.read_only:
            raise HTTPException(403, "this server is read-only: start it without --read-only to write")
        return reply(await admission.run(function, *arguments))

    @app.post("/search", response_model=schemas.Hits)
    async def search(request: schemas.Search) -> Response:
        """The best documents for a text or for token vectors, best first."""
        result, seconds = await read(service.search, request)
        timing = ", ".join(f"{stage};dur={each * 1000:.2f}" for stage, each in seconds.items())
        return reply(result, headers={"server-timing": timing})

    @app.post("/search/batch", response_model=schemas.Results)
    async def search_batch(request: schemas.Batch) -> Response:
        """Search for each query, in order."""
        return await read(list_reply, "results", service.search_many(request, cancellation_check()))

    @app.post("/v2/rerank", name="rerank_v2", response_model=Reranked)
    @app.post("/v1/rerank", name="rerank_v1", response_model=Reranked)
    @app.post("/rerank", response_model=Reranked)
    async def rerank(request: Rerank) -> Response:
        """Put the given texts in order, best first, as Cohere's and Jina's APIs do."""
        return reply(await read(service.rerank, request, cancellation_check()))

    @app.post("/documents", response_model=schemas.Added)
    async def add(request: schemas.Addition) -> Response:
        """Add or replace documents. They are durable once the reply comes."""
        return await write(service.add, request.documents, cancellation_check())

    @app.get("/documents", response_model=schemas.StoredDocument)
    async def get(id: str, vectors: bool = False) -> Response:
        """One document."""
        if (document := await read(service.get, id, vectors)) is None:
            raise HTTPException(404, f"there is no document {id!r}")
        return reply(document)

    @app.post("/documents/read", name="read", response_model=schemas.Read)
    async def read_around(request: schemas.Reading) -> Response:
        """A document's passages around one of them, and the ids of the pages on either side."""
        if (document := await read(service.read, request)) is None:
            raise HTTPException(404, f"there is no document {request.id!r}")
        return reply(document)

    @app.post("/facets", response_model=schemas.Facets)
    async def facets(request: schemas.Faceting) -> Response:
        """The metadata values and the folders of the matching documents, with their counts."""
        return reply(await read(service.facets, request))

    @app.post("/documents/ids", response_model=schemas.Ids)
    async def ids(request: schemas.Listing) -> Response:
        """A page of ids, in order."""
        return reply(await read(service.ids, request))

    @app.post("/documents/update", response_model=schemas.Updated)
    async def update(request: schemas.Update) -> Response:
        """Set and remove metadata keys, by id or by filter. The model does not run."""
        return await write(service.update, request)

    @app.post("/documents/delete", response_model=schemas.Deleted)
    async def delete(request: schemas.Selection) -> Response:
        """Delete by id or by filter."""
        return await write(service.delete, request)

    @app.get("/thumbnail", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
    async def thumbnail(id: str) -> Response:
        """The picture that is stored with a page."""
        if (picture := await read(service.thumbnail, id)) is None:
            raise HTTPException(404, f"there is no picture of {id!r}")
        return Response(picture, media_type="image/jpeg")

    @app.get("/info", response_model=schemas.Info)
    async def info() -> Response:
        """What the index holds, and what this server can do."""
        return reply(await read(service.info))

    @app.get("/health")
    async def health() -> dict[str, Literal["ok"]]:
        """Whether the server is up and its store answers. Needs no key."""
        await read(service.ping)
        return {"status": "ok"}

    @app.get("/metrics", name="metrics", response_class=Response)
    async def report() -> Response:
        """Prometheus metrics."""
        return Response(metrics.report(await read(service.count)), media_type=CONTENT_TYPE_LATEST)


def _add_page(app: FastAPI) -> None:
    # Read at start-up, so that no request can make the server open a file.
    files = {
        path.name: (path.read_bytes(), _TYPES[path.suffix])
        for path in _STATIC.iterdir()
        if path.suffix in _TYPES
    }

    @app.get("/static/{name}", include_in_schema=False)
    async def static(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        content, kind = files[name]
        return Response(content, media_type=kind)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return await static("index.html")
