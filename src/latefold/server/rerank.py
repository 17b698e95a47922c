"""Reranking, in the shape that Cohere's and Jina's clients send and parse."""

import uuid
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..core.text import check_text, is_blank
from ..ingest.intake import batched_by_size
from ..readers import Record
from ..retriever import Retriever
from .schemas import MAX_DOCUMENTS, MAX_QUERY_CHARACTERS

MAX_CHARACTERS = 1_000_000
MAX_DOCUMENT_CHARACTERS = 100_000
MAX_FIELDS = 32
_SLICE = 20_000  # characters that are encoded between two checks that the client is still there


class Rerank(BaseModel):
    """Other fields, such as `model` and `max_tokens_per_doc`, are accepted and have no effect."""

    model_config = ConfigDict(strict=True)

    query: str = Field(max_length=MAX_QUERY_CHARACTERS)
    documents: list[Any] = Field(max_length=MAX_DOCUMENTS, description="Strings, or objects with a `text`")
    top_n: int | None = Field(None, ge=1, description="How many results (default: all)")
    return_documents: bool | None = Field(None, description="True by default")
    rank_fields: Annotated[list[str], Field(max_length=MAX_FIELDS, fail_fast=True)] | None = Field(
        None, description="The fields of an object to read, in place of `text`"
    )

    def text(self, position: int) -> str:
        document, fields = self.documents[position], dict.fromkeys(self.rank_fields or ["text"])
        if isinstance(document, str):
            return document
        parts = [document[each] for each in fields if each in document] if isinstance(document, dict) else []
        if not parts or not all(isinstance(part, str) for part in parts):
            raise ValueError(
                f"document {position} must be a string, or an object with a string in `text` or `rank_fields`"
            )
        return "\n\n".join(parts)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        total = 0
        for position in range(len(self.documents)):
            total += (size := len(self.text(position)))
            if size > MAX_DOCUMENT_CHARACTERS or total > MAX_CHARACTERS:
                raise ValueError(
                    f"document {position} is past the limit of {MAX_DOCUMENT_CHARACTERS:,} characters each "
                    f"and {MAX_CHARACTERS:,} in all: send fewer or shorter ones"
                )
        return self


class Ranked(BaseModel):
    index: int = Field(description="Its position in the request's `documents`")
    relevance_score: float = Field(description="From 0 to 1: MaxSim over the number of the query's vectors")
    document: dict[str, Any] | None = None


class Reranked(BaseModel):
    id: str
    model: str
    results: list[Ranked]
    usage: dict[str, int] = Field(description="Jina's clients expect it. Nothing is billed, so it counts 0")


def rerank(retriever: Retriever, model: str, request: Rerank, check: Callable[..., None]) -> dict[str, Any]:
    """The reply. `check` is called between slices, and raises to end the work."""
    check_text(request.query, "the query")
    texts = list(map(request.text, range(len(request.documents))))
    # An empty candidate comes last, and does not fail the others.
    records = (Record(str(position), text, {}) for position, text in enumerate(texts) if not is_blank(text))
    scores: dict[int, float] = {}
    for some in batched_by_size(records, _SLICE):
        check()
        for at, score in retriever.rerank(request.query, [each.text for each in some]):
            scores[int(some[at].id)] = score
    # Only vectors that are longer than 1 can score more than the query has vectors.
    perfect = max([len(retriever.load_model().queries([request.query])[0]), *scores.values()])
    order = sorted(range(len(texts)), key=lambda position: (position not in scores, -scores.get(position, 0)))

    def result(position: int) -> dict[str, Any]:
        row: dict[str, Any] = {
            "index": position,
            "relevance_score": max(scores.get(position, 0), 0) / perfect,
        }
        if request.return_documents is not False:
            given = request.documents[position]
            row["document"] = {"text": texts[position]} | (given if isinstance(given, dict) else {})
        return row

    results = list(map(result, order[: request.top_n]))
    return {"id": str(uuid.uuid4()), "model": model, "results": results, "usage": {"total_tokens": 0}}
