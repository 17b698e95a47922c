"""From texts and pages to documents: check them, drop those that are stored already, and encode the rest."""

import json
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from ..core.batches import batched, check_id, metadata_json
from ..core.documents import Document, Metadata, Passage
from ..core.extras import require
from ..core.text import check_text, is_blank
from ..index import LOOKUP, Index
from ..models import ImageModel, TextModel
from ..readers import Record, images
from . import pooling
from .previews import Preview, digest
from .splitting import split

# Text is encoded this many characters at a time: enough to sort into even batches, in bounded memory.
_BUFFER = 200_000

Progress = Callable[[int], None] | None
Page = tuple[str, Any, str | None, Metadata]  # an id, a flattened Pillow image, its text and its metadata


def _with_stored(index: Index, rows: Iterable[Any], ahead: int) -> Iterator[tuple[Any, ...]]:
    """Each (id, ..., metadata) row, followed by the stored document if that has the same metadata.

    The document comes without its vectors. Rows are read and looked up `ahead` at a time.
    """
    seen: set[str] = set()
    spelling = partial(json.dumps, sort_keys=True)  # to Python alone, 1 equals True
    # Metadata is copied, as a generator may write the next document's into the same dictionary.
    copies = ((check_id(id), *rest, json.loads(metadata_json(id, metadata))) for id, *rest, metadata in rows)
    for batch in batched(copies, ahead):
        for row, stored in zip(batch, index.get_many([id for id, *_ in batch], vectors=False), strict=True):
            if row[0] in seen:
                raise ValueError(f"the id {row[0]!r} is given twice in one call")
            seen.add(row[0])
            yield *row, stored if stored and spelling(stored.metadata) == spelling(row[-1]) else None


def changed_documents(index: Index, documents: Iterable[Document], progress: Progress) -> Iterator[Document]:
    """The new or changed ones among documents that have vectors, judged by their metadata and text."""
    rows = ((each.id, each, each.metadata) for each in documents)
    for _, document, _, stored in _with_stored(index, rows, LOOKUP):
        if progress:
            progress(sum(len(passage.vectors) for passage in document.passages))
        if document.passages and (stored is None or stored.text != document.text):
            yield document


def changed_texts(index: Index, rows: Iterable[Any], progress: Progress) -> Iterator[Record]:
    for id, text, metadata, stored in _with_stored(index, rows, LOOKUP):
        check_text(text, f"document {id!r}")
        if stored is None or stored.text != text:
            yield Record(id, text, metadata)
        elif progress:
            progress(len(text))


def changed_pages(index: Index, rows: Iterable[Any], progress: Progress) -> Iterator[Page]:
    # One at a time: pictures are large, and the frames of a TIFF are all one object.
    for id, picture, text, metadata, stored in _with_stored(index, rows, 1):
        if not isinstance(picture, require("PIL.Image", extra="images").Image) or 0 in picture.size:
            raise ValueError(f"page {id!r} is {picture!r:.60}: give a Pillow image, or call add_file")
        page, preview = images.flatten(picture), Preview.of(stored)
        text = None if isinstance(text, str) and is_blank(text) else text
        if preview is None or stored.text != text or preview.digest != digest(page):
            yield id, page, text, metadata
        elif progress:
            progress(1)


def encode_texts(
    model: TextModel, records: Iterable[Record], progress: Progress, unreadable: list[str]
) -> Generator[Document, None, None]:
    """Split and encode texts. The model may work on one group while the next is read and the last is stored.

    `unreadable` gathers the ids of the documents with a passage that the model cannot read.
    """
    waiting: deque[list[tuple[Record, list[str]]]] = deque()

    def groups() -> Iterator[list[str]]:
        for batch in batched_by_size(records, _BUFFER):
            waiting.append([(record, list(split(record.text, model.max_prefix))) for record in batch])
            yield [text for _, texts in waiting[-1] for text in texts]

    with closing(model.stream(groups(), progress)) as encoded:
        for vectors in map(iter, encoded):
            for record, texts in waiting.popleft():
                if not all(map(model.can_read, texts)):
                    unreadable.append(record.id)
                yield Document(record.id, [Passage(next(vectors), text) for text in texts], record.metadata)


def encode_pages(
    model: ImageModel, pages: Iterable[Page], pool: int, progress: Progress
) -> Iterator[Document]:
    for batch in batched(pages, model.batch_size):
        encoded = model.pages([page for _, page, _, _ in batch])
        for (id, page, text, metadata), (vectors, grid) in zip(batch, encoded, strict=True):
            pooled, assignments = pooling.pool(vectors, pool)
            yield Document(
                id, [Passage(pooled, text, Preview.make(page, assignments[grid]).pack())], metadata
            )
        if progress:
            progress(len(batch))


def batched_by_size(records: Iterable[Record], characters: int) -> Iterator[list[Record]]:
    """Lists that each hold about this much text."""
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record.text) + 50  # even the shortest text costs a few vectors
        if size >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
