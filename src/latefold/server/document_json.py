"""Convert a document to JSON and back, keeping its passages."""

import base64
import struct
from typing import Any

from ..core.documents import Document, Passage
from ..ingest.previews import Preview
from . import privacy, schemas


def to_json(document: Document, vectors: bool) -> dict[str, Any]:
    metadata = privacy.metadata(document.id, document.metadata)
    row: dict[str, Any] = {"id": document.id, "text": document.text, "metadata": metadata}
    if vectors:
        row["vectors"] = schemas.Packed.of(document.vectors).model_dump()
        if len(document.passages) > 1 or document.passages[0].attachment or document.passages[0].headings:
            row["passages"] = [
                {
                    "tokens": len(each.vectors),
                    "characters": None if each.text is None else len(each.text),
                    "attachment": base64.b64encode(each.attachment).decode(),
                    "headings": list(each.headings),
                }
                for each in document.passages
            ]
    return row


def from_json(given: schemas.NewDocument) -> Document:
    """The document that a client has sent with its vectors."""
    vectors: Any = given.vectors
    if given.passages is None:
        return Document(given.id, [Passage(vectors, given.text)], given.metadata or {})
    text, passages, token, character = given.text or "", [], 0, 0
    for each in given.passages:
        words = None if each.characters is None else text[character : character + each.characters]
        extra = _attachment(given.id, each), tuple(each.headings)
        passages.append(Passage(vectors[token : token + each.tokens], words, *extra))
        token, character = token + each.tokens, character + (each.characters or 0)
    if (token, character) != (len(vectors), len(text)):
        raise ValueError(
            f"document {given.id!r} has {len(vectors):,} vectors and {len(text):,} characters, but its "
            f"passages add up to {token:,} and {character:,}: correct them, or leave passages out"
        )
    document = Document(given.id, passages, given.metadata or {})
    _check_preview(document)
    return document


def _attachment(id: str, passage: schemas.Cut) -> bytes:
    try:
        return base64.b64decode(passage.attachment, validate=True)
    except ValueError:
        raise ValueError(f"document {id!r} has an attachment that is not base64") from None


def _check_preview(document: Document) -> None:
    """Refuse a broken page preview, which would fail every search that explains this hit."""
    try:
        preview = Preview.of(document)
        sound = preview is None or preview.grid.max() < len(document.passages[0].vectors)
    except (ValueError, struct.error):
        sound = False
    if not sound:
        raise ValueError(f"document {document.id!r} has a page's attachment that does not fit its vectors")
