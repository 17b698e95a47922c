"""`index` with an image model, where PDFs and pictures become pages."""

import argparse
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ..ingest.file_keys import with_user_keys
from ..readers import Record, images

if TYPE_CHECKING:
    from ..retriever import Retriever

COMMIT = 16  # pages: the most that an interrupted run loses


def wanted(args: argparse.Namespace) -> bool:
    """Whether the index's model, or the one named for a new index, reads images."""
    from .. import models
    from ..index import Index

    try:
        with Index(args.index, create=False) as index:
            stored = index.model
    except FileNotFoundError:
        stored = None
    pages = "images" in stored if stored else bool(args.model and models.reads_images(args.model))
    if pages and args.ray:
        raise ValueError("--ray indexes text, and this model reads pages: leave --ray out")
    if not pages and args.pool not in (None, 1):
        raise ValueError("--pool is for an image model's pages: leave it out, or give such a --model")
    return pages


def add(retriever: "Retriever", records: Iterator[Record], progress: Callable[[int], None]) -> int:
    from ..core.batches import batched

    count = 0
    for batch in batched(records, COMMIT):
        ids, texts, fields = zip(*with_user_keys(retriever.index, batch), strict=True)
        pages = map(images.draw, batch)
        count += retriever.add_pages(ids, pages, texts=texts, metadata=fields, progress=progress)
    return count
