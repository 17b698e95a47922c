"""Requests and replies, with their limits. They are also the OpenAPI document."""

import base64
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from ..core import facets
from ..index import MAX_CONTEXT

MAX_K = 1000  # with the offset
MAX_GROUPED = 100  # likewise
MAX_PASSAGES = 4000  # in one query's hits, with their context
MAX_EXPLAINED = 100
MAX_QUERIES = 256
MAX_QUERY_VECTORS = 2048
MAX_QUERY_CHARACTERS = 10_000
MAX_DOCUMENTS = 1000
MAX_IDS = 100_000
MAX_LISTED = 10_000
MAX_UPDATE_BYTES = 256 << 20  # the size of `set`, times the documents that get it
MAX_KEYS = 1000
MAX_VALUES = 1000  # of one facet
MAX_KEY_CHARACTERS = 1000


class _Strict(BaseModel):
    # A misspelt `where` must not become a search, or a deletion, with no filter.
    model_config = ConfigDict(extra="forbid", strict=True)


class Packed(_Strict):
    """Token vectors as little-endian float32, row after row."""

    base64: str
    dim: int = Field(ge=1, description="The width of a vector")

    @classmethod
    def of(cls, vectors: np.ndarray) -> Self:
        return cls(base64=base64.b64encode(vectors.astype("<f4").tobytes()).decode(), dim=vectors.shape[1])

    def array(self) -> np.ndarray:
        try:
            data = bytearray(base64.b64decode(self.base64, validate=True))
            return np.frombuffer(data, "<f4").reshape(-1, self.dim)
        except ValueError:
            raise ValueError(f"is not the base64 of float32 rows of width {self.dim}") from None


def _form(value: Any) -> str:
    return "as text" if isinstance(value, str) else "as base64" if isinstance(value, dict) else "as lists"


def _check_length(query: Any) -> Any:
    if not isinstance(query, str) and len(query) > MAX_QUERY_VECTORS:
        raise ValueError(f"has {len(query):,} vectors, past the limit of {MAX_QUERY_VECTORS:,}")
    return query


_Row = Annotated[list[float], Field(fail_fast=True)]
_Lists = Annotated[list[_Row], Field(fail_fast=True), Tag("as lists")]
_Base64 = Annotated[Packed, AfterValidator(Packed.array), Tag("as base64")]
_Text = Annotated[str, Field(max_length=MAX_QUERY_CHARACTERS), Tag("as text")]
_Vectors = Annotated[
    _Lists | _Base64,
    Discriminator(
        _form, custom_error_type="vectors", custom_error_message="Input should be lists, or {base64, dim}"
    ),
]
_Query = Annotated[_Text | _Lists | _Base64, Discriminator(_form), AfterValidator(_check_length)]
_Ids = Annotated[list[str], Field(max_length=MAX_IDS, fail_fast=True)]
_Where = Annotated[dict[str, Any] | None, Field(description="A metadata filter")]


class Options(_Strict):
    k: int = Field(10, ge=1, le=MAX_K)
    recall: float = Field(0.95, gt=0, le=1, description="The share of the exact best hits to find")
    where: _Where = None
    subset: _Ids | None = Field(None, description="Search only these ids")
    hybrid: bool = Field(False, description="Fuse with BM25. Needs a text query")
    per_document: int = Field(1, ge=1, le=MAX_K, description="How many passages of a document may be hits")
    group_by: str | None = Field(
        None, max_length=MAX_KEY_CHARACTERS, description="Apply `per_document` to each value of this key"
    )
    context: int = Field(0, ge=0, le=MAX_CONTEXT, description="Passages on each side of a hit")
    offset: int = Field(0, ge=0, description="Skip the hits of earlier pages of the same `k`")
    min_score: float | None = Field(None, allow_inf_nan=False, description="Drop the hits that score less")

    @property
    def passages(self) -> int:
        """About how many passages one query holds in memory."""
        return max(self.offset + self.k, self.k * (2 * self.context + 1))

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if self.offset + self.k > (MAX_GROUPED if self.group_by else MAX_K):
            raise ValueError(
                f"offset + k is past the limit of {MAX_K:,}, or {MAX_GROUPED} with group_by: "
                "narrow the search with a filter"
            )
        if self.passages > MAX_PASSAGES:
            raise ValueError(
                f"k hits with their context are {self.passages:,} passages, past the limit of "
                f"{MAX_PASSAGES:,}: lower k or context"
            )
        return self


class Search(Options):
    query: _Query
    explain: bool = Field(False, description=f"Say what earned each score. Needs text; k <= {MAX_EXPLAINED}")

    @model_validator(mode="after")
    def _check_explain(self) -> Self:
        if self.explain and not (isinstance(self.query, str) and self.k <= MAX_EXPLAINED):
            raise ValueError(f"explain needs a text query, and a k of at most {MAX_EXPLAINED}")
        return self


class Batch(Options):
    queries: list[_Query] = Field(max_length=MAX_QUERIES, fail_fast=True)


class Cut(_Strict):
    """A passage, as the next so many of its document's vectors and characters."""

    tokens: int = Field(ge=1)
    characters: int | None = Field(None, ge=0, description="Code points. Null if the passage has no text")
    attachment: str = Field("", description="In base64")
    headings: list[str] = Field([], description="Of the sections that it lies in, outermost first")


class NewDocument(_Strict):
    """Text for the model to encode, or vectors. Text beside vectors is only stored."""

    id: str
    text: str | None = None
    vectors: _Vectors | None = None
    passages: list[Cut] | None = Field(None, description="Splits `vectors` and `text` (default: one passage)")
    metadata: dict[str, Any] | None = None


class Addition(_Strict):
    documents: list[NewDocument] = Field(max_length=MAX_DOCUMENTS, fail_fast=True)


class Selection(_Strict):
    """The documents that are among `ids` and match `where`. At least one must be given."""

    ids: _Ids | None = None
    where: _Where = None


class Update(Selection):
    """A change to the metadata of the documents that are among `ids` and match `where`."""

    set: dict[str, Any] | None = Field(None, max_length=MAX_KEYS, description="Keys and their new values")
    unset: list[str] | None = Field(None, max_length=MAX_KEYS, description="Keys to remove")


class Listing(_Strict):
    where: _Where = None
    after: str | None = Field(None, description="The previous page's `next`")
    limit: int = Field(1000, ge=1, le=MAX_LISTED)


class Reading(_Strict):
    id: str
    passage: int = Field(0, ge=0, description="The passage to read around")
    context: int = Field(MAX_CONTEXT, ge=0, le=MAX_CONTEXT, description="Passages on each side of it")
    query: str | None = Field(None, max_length=MAX_QUERY_CHARACTERS, description="To explain the nearest by")


class Faceting(_Strict):
    keys: list[Annotated[str, Field(max_length=MAX_KEY_CHARACTERS)]] | None = Field(
        None, max_length=facets.MAX_KEYS, description="By default, the commonest"
    )
    where: _Where = None
    limit: int = Field(20, ge=1, le=MAX_VALUES, description="Values of each key")


class Alignment(BaseModel):
    """A query token and its best match. Spans count code points; a token that the model added has none."""

    query_span: tuple[int, int] | None
    text_span: tuple[int, int] | None
    score: float
    share: float


class Hit(BaseModel):
    id: str
    score: float
    text: str | None = Field(description="The passage that earned the score")
    metadata: dict[str, Any]
    passage: int = Field(description="Its number in the document, from 0")
    headings: list[str] = Field(description="Of the sections that it lies in, outermost first")
    context: str | None = Field(description="Its text with its neighbours', if that was asked for")
    explanation: list[Alignment] | None = None
    heatmap: list[list[float]] | None = Field(None, description="Rows of a page's patches, from 0 to 1")


class Hits(BaseModel):
    hits: list[Hit]


class Results(BaseModel):
    results: list[Hits]


class StoredDocument(BaseModel):
    id: str
    text: str | None
    metadata: dict[str, Any]
    vectors: Packed | None = None
    passages: list[Cut] | None = Field(None, description="With vectors, unless there is one plain passage")


class ReadPassage(BaseModel):
    passage: int
    text: str | None
    explanation: list[Alignment] | None = None


class Read(BaseModel):
    id: str
    metadata: dict[str, Any]
    passages: list[ReadPassage]
    length: int = Field(description="How many passages the document has")
    picture: bool = Field(description="Whether it has a thumbnail")
    heatmap: list[list[float]] | None
    previous: str | None = Field(description="The id of the page, slide or row before it in its file")
    next: str | None


class Count(BaseModel):
    value: Any
    count: int


class Facets(BaseModel):
    values: dict[str, list[Count]]
    folders: list[Count] = Field(description='Narrow to one with {"source": {"$prefix": value}}')
    documents: int = Field(description="How many were counted")
    complete: bool = Field(description="If not, a sample was counted, and the counts are lower bounds")


class Added(BaseModel):
    added: int = Field(description="How many were written. Unchanged text is skipped")
    notice: str | None = Field(None, description="Only if the model cannot read some of the documents")


class Deleted(BaseModel):
    deleted: int


class Updated(BaseModel):
    updated: int


class Ids(BaseModel):
    ids: list[str]
    next: str | None = Field(description="The `after` of the next page. Null on the last one")


class Info(BaseModel):
    documents: int
    dim: int | None
    model: str | None = Field(description="Null if the server takes only vectors")
    hybrid: bool
    read_only: bool
    version: str


class Refusal(BaseModel):
    detail: str
