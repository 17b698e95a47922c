"""Validate documents as they arrive, and group them into batches of bounded size."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from .documents import Document
from .metadata import plain
from .tokens import TokenSets, token_sets

T = TypeVar("T")
MAX_ID_LENGTH = 4096
MAX_METADATA_BYTES = 1 << 20
MAX_ATTACHMENT_BYTES = 1 << 20
MAX_HEADINGS_LENGTH = 4096
BATCH_BYTES = 1 << 26
_BATCH_ROWS = 8192


@dataclass
class StoredFields:
    """What is stored beside each passage's tokens. A document's passages are adjacent and in order."""

    ids: list[str] = field(default_factory=list)
    passages: list[int] = field(default_factory=list)  # each one's number within its document
    texts: list[str | None] = field(default_factory=list)
    metadata: list[str] = field(default_factory=list)  # JSON; "{}" for all but a first passage
    attachments: list[bytes] = field(default_factory=list)
    headings: list[str] = field(default_factory=list)  # as `join_headings` gives them

    def take(self, rows: Iterable[int]) -> "StoredFields":
        chosen = list(rows)
        return StoredFields(*([column[row] for row in chosen] for column in vars(self).values()))

    def extend(self, more: "StoredFields") -> None:
        for column, rest in zip(vars(self).values(), vars(more).values(), strict=True):
            column += rest


@dataclass
class Batch:
    """Whole documents, a row for each passage."""

    fields: StoredFields
    sets: TokenSets


def batches(documents: Iterable[Document], dim: int | None) -> Iterator[Batch]:
    seen: set[str] = set()
    fields, arrays, size, holder = StoredFields(), [], 0, "this index holds"
    for document in documents:
        id = check_id(document.id)
        if id in seen:
            raise ValueError(f"id {id!r} is given twice in one call: give each document its own")
        seen.add(id)
        if not document.passages:
            raise ValueError(f"document {id!r} has no tokens: give it at least one passage")
        vectors = [passage.vectors for passage in document.passages]
        sets = token_sets(vectors, "document", dim=dim, holder=holder, names=[id] * len(vectors))
        if dim is None:
            dim, holder = sets.dim, f"document {id!r} has"
        metadata = metadata_json(id, document.metadata)
        for number, (passage, tokens) in enumerate(zip(document.passages, sets.arrays, strict=True)):
            if not isinstance(passage.text, str | None):
                raise ValueError(
                    f"document {id!r} has text of type {type(passage.text).__name__}: give a string"
                )
            if not isinstance(extra := passage.attachment, bytes) or len(extra) > MAX_ATTACHMENT_BYTES:
                raise ValueError(f"document {id!r} has an attachment that is not bytes, or is past 1 MiB")
            own, headings = "{}" if number else metadata, join_headings(id, passage.headings)
            fields.extend(StoredFields([id], [number], [passage.text], [own], [extra], [headings]))
            arrays.append(tokens.copy())  # a generator may write its next document into the same array
            size += tokens.nbytes + len(passage.text or "") + len(extra) + len(headings)
        size += len(metadata)
        if size >= BATCH_BYTES or len(arrays) >= _BATCH_ROWS:
            yield Batch(fields, TokenSets.trusted(arrays, dim))
            fields, arrays, size = StoredFields(), [], 0
    if dim and arrays:
        yield Batch(fields, TokenSets.trusted(arrays, dim))


def join_headings(id: str, headings: Any) -> str:
    """A passage's headings as they are stored: each one followed by a line break."""
    if not isinstance(headings, tuple | list) or not all(
        isinstance(each, str) and "\n" not in each for each in headings
    ):
        raise ValueError(
            f"document {id!r} has the headings {headings!r:.60}: give a tuple of one-line strings"
        )
    if len(joined := "".join(f"{each}\n" for each in headings)) > MAX_HEADINGS_LENGTH:
        raise ValueError(
            f"document {id!r} has a passage whose headings are past {MAX_HEADINGS_LENGTH:,} characters"
        )
    return joined


def split_headings(joined: str) -> tuple[str, ...]:
    return tuple(joined.split("\n")[:-1])


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while group := list(islice(remaining, size)):
        yield group


def check_id(id: Any) -> str:
    if not isinstance(id, str):
        raise ValueError(f"id {id!r:.60} is of type {type(id).__name__}: ids are strings, so pass str(id)")
    if not 1 <= len(id) <= MAX_ID_LENGTH:
        raise ValueError(f"id {id[:60]!r} has {len(id):,} characters, but ids have 1 to {MAX_ID_LENGTH:,}")
    return str(id)


def id_list(ids: Iterable[str], name: str) -> list[str]:
    """Ids to look up, which need not exist."""
    if isinstance(ids, str | bytes):
        raise ValueError(f"{name} is a single string: give a list of ids")
    found = list(ids)
    return found if set(map(type, found)) <= {str} else list(map(check_id, found))


def metadata_json(id: str, metadata: Any) -> str:
    if metadata is None or (isinstance(metadata, dict) and not metadata):
        return "{}"
    try:
        text = json.dumps(plain(metadata), ensure_ascii=False, separators=(",", ":"))
    except ValueError as error:
        raise ValueError(f"document {id!r} has metadata that cannot be stored as JSON: {error}") from None
    if len(text.encode(errors="surrogatepass")) > MAX_METADATA_BYTES:
        raise ValueError(f"document {id!r} has metadata past the limit of 1 MiB: store a reference instead")
    return text
