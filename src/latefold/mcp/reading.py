"""A stored document in pieces. A piece is a range of characters, since a passage may be of any length."""

import itertools

from ..core.documents import Document
from ..index import Index
from .replies import Json


def piece(document: Document, passage: int | None, offset: int | None, limit: int) -> tuple[Json, str]:
    """At most `limit` characters, around the passage or from the offset, and where they lie."""
    text = document.text or ""
    ends = list(itertools.accumulate(len(each.text or "") for each in document.passages))
    start = offset or 0
    if passage is not None:
        if offset is not None:
            raise ValueError("give passage or offset, not both")
        if passage >= len(ends):
            raise ValueError(
                f"document {document.id!r} has passages 0 to {len(ends) - 1}, not {passage}: "
                "it may have changed, so search again"
            )
        size = len(document.passages[passage].text or "")
        lead = max(limit - size, 0) // 2
        start = max(min(ends[passage] - size - lead, len(text) - limit), 0)
    elif start and start >= len(text):
        raise ValueError(f"document {document.id!r} has {len(text):,} characters: give a lower offset")
    end = min(start + limit, len(text))
    place: Json = {"offset": start, "end": end, "length": len(text)}
    first = next((each for each, stop in zip(document.passages, ends, strict=True) if stop > start), None)
    if first and first.headings:
        place["headings"] = first.headings
    if start:
        place["previous"] = {"id": document.id, "offset": max(start - limit, 0), "limit": min(start, limit)}
    if end < len(text):
        place["next"] = {"id": document.id, "offset": end, "limit": limit}
    return place, text[start:end]


def missing(index: Index, id: str) -> ValueError:
    """The error for an unknown id, which is often the path of a file that was stored in parts."""
    if parts := index.ids(where={"source": id}, limit=1):
        return ValueError(
            f"the file {id!r} is stored under other ids, such as {parts[0]!r}: read that, or give the file "
            "as the path of list_documents"
        )
    return ValueError(
        f"there is no document {id!r:.300} in this index: take an id from search or list_documents"
    )
