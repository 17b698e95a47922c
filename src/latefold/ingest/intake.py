"""From texts and pages to documents: check them, drop the unchanged ones, and encode what is new."""

import json
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from ..core.batches import batched, check_id, metadata_json
from ..core.documents import Document, Metadata, Passage
from ..core.extras import require
from ..core.text import check_text, is_blank
from ..index import LOOKUP, Index
from ..models import ImageModel, TextModel
from ..readers import PlainText, Record, images
from . import pooling
from .file_keys import note_of
from .previews import Preview, digest
from .splitting import split_with_headings

# Text is encoded this many characters at a time: enough to sort into even batches, in bounded memory.
_BUFFER = 200_000

Progress = Callable[[int], None] | None


class Change(NamedTuple):
    """A text or a page that differs from what is stored under its id."""

    id: str
    text: Any  # a string, or None for a page without one
    metadata: Metadata
    is_stored: bool = False
    same_content: bool = False  # the model would read what it read for the stored document
    page: Any = None  # a flattened Pillow image


T = TypeVar("T", Record, Change)


def _with_stored(index: Index, rows: Iterable[Any], ahead: int) -> Iterator[tuple[Any, ...]]:
    """Each (id, ..., metadata) row, followed by the stored document and whether that has the same metadata.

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
            yield *row, stored, stored is not None and spelling(stored.metadata) == spelling(row[-1])


def changed_texts(index: Index, rows: Iterable[Any], progress: Progress) -> Iterator[Change]:
    for id, text, metadata, stored, same_metadata in _with_stored(index, rows, LOOKUP):
        check_text(text, f"document {id!r}")
        same_text = stored is not None and stored.text == text
        if not (same_text and same_metadata):
            yield Change(id, text, metadata, stored is not None, same_text)
        elif progress:
            progress(len(text))


def changed_pages(index: Index, rows: Iterable[Any], progress: Progress) -> Iterator[Change]:
    # One at a time: pictures are large, and the frames of a TIFF are all one object.
    for id, picture, text, metadata, stored, same_metadata in _with_stored(index, rows, 1):
        if not isinstance(picture, require("PIL.Image", extra="images").Image) or 0 in picture.size:
            raise ValueError(f"page {id!r} is {picture!r:.60}: give a Pillow image, or call add_file")
        page = images.flatten(picture)
        text = None if isinstance(text, str) and is_blank(text) else text
        same_page = _shows(stored, page)
        if not (same_page and same_metadata and stored.text == text):
            yield Change(id, text, metadata, stored is not None, same_page, page)
        elif progress:
            progress(1)


def _shows(stored: Document | None, page: Any) -> bool:
    preview = Preview.of(stored)
    return preview is not None and preview.digest == digest(page)


def _with_tokens(index: Index, changes: list[Change]) -> Iterator[tuple[Change, Document | None]]:
    """Each change and its stored document, with vectors. Another writer may have replaced that meanwhile."""
    stored = index.get_many([change.id for change in changes if change.is_stored])
    return ((change, next(stored) if change.is_stored else None) for change in changes)


def text_documents(
    index: Index,
    load_model: Callable[[], TextModel],
    changes: Iterable[Change],
    pool: int,
    progress: Progress,
    unreadable: list[str],
) -> Generator[Document, None, None]:
    """`encode_texts`, which loads the model only on reaching a text that is new or has changed."""
    batches = batched_by_size(changes, _BUFFER)
    for batch in batches:
        for position, (change, stored) in enumerate(_with_tokens(index, batch)):
            if stored is None or stored.text != change.text:
                rest = chain(batch[position:], chain.from_iterable(batches))
                yield from encode_texts(index, load_model(), rest, pool, progress, unreadable)
                return
            yield Document(change.id, stored.passages, change.metadata)
            if progress:
                progress(len(change.text))


def encode_texts(
    index: Index,
    model: TextModel,
    changes: Iterable[Change],
    pool: int,
    progress: Progress,
    unreadable: list[str],
) -> Generator[Document, None, None]:
    """Split, encode and pool texts.

    The model may work on one group while the next is read and the last is stored.
    `unreadable` gathers the ids of the documents with a new passage that the model cannot read.
    """
    waiting: deque[list[tuple[Change, list[Passage]]]] = deque()

    def groups() -> Iterator[list[str]]:
        for batch in batched_by_size(changes, _BUFFER):
            group = [
                (change, _passages(model, change, stored)) for change, stored in _with_tokens(index, batch)
            ]
            waiting.append(group)
            new = [each.text or "" for _, passages in group for each in passages if each.vectors is None]
            if progress and (reused := sum(len(change.text) for change in batch) - sum(map(len, new))):
                progress(reused)
            yield new

    with closing(model.stream(groups(), progress)) as encoded:
        for vectors in map(iter, encoded):
            for change, passages in waiting.popleft():
                if not all(model.can_read(each.text or "") for each in passages if each.vectors is None):
                    unreadable.append(change.id)
                filled = [
                    pooling.pool_passage(each._replace(vectors=next(vectors)), pool)
                    if each.vectors is None
                    else each
                    for each in passages
                ]
                yield Document(change.id, filled, change.metadata)


def _passages(model: TextModel, change: Change, stored: Document | None) -> list[Passage]:
    """A text's passages. Those that the stored document also has come with its vectors and attachments."""
    if stored and stored.text == change.text:
        return list(stored.passages)
    known = {passage.text: passage for passage in stored.passages} if stored else {}
    whole = PlainText(change.text) if note_of(change.metadata).get("plain") else change.text
    return [
        known.get(text, Passage(None, text))._replace(headings=headings)
        for text, headings in split_with_headings(whole, model.max_prefix)
    ]


def page_documents(
    index: Index,
    load_model: Callable[[], ImageModel],
    changes: Iterable[Change],
    pool: int,
    progress: Progress,
) -> Iterator[Document]:
    """Encode pages. One with the stored pixels keeps its vectors, and the model is not loaded for it."""
    waiting: list[Change] = []
    for change in changes:
        stored = index.get(change.id) if change.same_content else None
        if stored and _shows(stored, change.page):
            yield Document(change.id, [stored.passages[0]._replace(text=change.text)], change.metadata)
            if progress:
                progress(1)
            continue
        waiting.append(change)
        if len(waiting) == (model := load_model()).batch_size:
            yield from _encode_pages(model, waiting, pool, progress)
            waiting = []
    if waiting:
        yield from _encode_pages(load_model(), waiting, pool, progress)


def _encode_pages(
    model: ImageModel, changes: list[Change], pool: int, progress: Progress
) -> Iterator[Document]:
    for change, (vectors, grid) in zip(changes, model.pages([each.page for each in changes]), strict=True):
        pooled, assignments = pooling.pool(vectors, pool)
        preview = Preview.make(change.page, assignments[grid])
        yield Document(change.id, [Passage(pooled, change.text, preview.pack())], change.metadata)
    if progress:
        progress(len(changes))


def batched_by_size(records: Iterable[T], characters: int) -> Iterator[list[T]]:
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
