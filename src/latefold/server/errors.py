"""Every failure as `{"detail": "one sentence"}`."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from ..core.errors import DamagedIndexError
from . import privacy
from .wire import refusal


def install(app: FastAPI, places: dict[str, str]) -> None:
    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        return refusal(422, "; ".join(map(_describe, error.errors()[:3])))

    @app.exception_handler(ValueError)
    async def refused(_: Request, error: ValueError) -> Response:
        return refusal(400, privacy.message(error, places))

    @app.exception_handler(ImportError)
    async def incomplete(_: Request, error: ImportError) -> Response:
        logging.getLogger("latefold").error("latefold: %s", error)
        return refusal(503, "the server lacks a package that this index needs: its log says which")

    @app.exception_handler(OSError)
    @app.exception_handler(DamagedIndexError)
    async def unavailable(_: Request, error: Exception) -> Response:
        logging.getLogger("latefold").error("latefold: %s", error)  # it names paths and hosts
        return refusal(503, "the index's store failed: the server's log says why")

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        return refusal(500, "the server failed: its log says why")


def _describe(fault: Mapping[str, Any]) -> str:
    """Where and what, without FastAPI's echo of the input, which may be megabytes."""
    parts = [part for part in fault["loc"][1:] if not str(part).startswith("as ")]
    where = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in parts)
    return f"{where.removeprefix('.') or 'the body'}: {fault['msg'].removeprefix('Value error, ')}"
