"""Turn every failure into a reply like `{"detail": "one sentence"}`."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from ..core.errors import DamagedIndexError
from . import privacy
from .wire import error_reply


def install(app: FastAPI, redactions: dict[str, str]) -> None:
    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        return error_reply(422, "; ".join(map(_describe, error.errors()[:3])))

    @app.exception_handler(ValueError)
    async def refused(_: Request, error: ValueError) -> Response:
        return error_reply(400, privacy.redact(error, redactions))

    @app.exception_handler(ImportError)
    async def incomplete(_: Request, error: ImportError) -> Response:
        logging.getLogger("latefold").error("latefold: %s", error)
        return error_reply(503, "the server lacks a package that this index needs: its log says which")

    @app.exception_handler(OSError)
    @app.exception_handler(DamagedIndexError)
    async def unavailable(_: Request, error: Exception) -> Response:
        logging.getLogger("latefold").error("latefold: %s", error)  # it names paths and hosts
        return error_reply(503, "the index's store failed: the server's log says why")

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        return error_reply(500, "the server failed: its log says why")


def _describe(error: Mapping[str, Any]) -> str:
    """A field's name and what is wrong with it. FastAPI would also echo the input, which may be megabytes."""
    parts = [part for part in error["loc"][1:] if not str(part).startswith("as ")]
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in parts)
    return f"{where.removeprefix('.') or 'the body'}: {error['msg'].removeprefix('Value error, ')}"
