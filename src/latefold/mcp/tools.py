"""The tools. Their docstrings and their arguments' descriptions are what the agent reads."""

import threading
from collections.abc import Callable
from typing import Annotated

from mcp.server.mcpserver import Image
from pydantic import Field

from ..core import facets
from ..index import Index, Where
from ..ingest.parts import neighbors
from ..ingest.previews import Preview
from ..models import reads_pages
from ..retriever import Retriever
from . import reading, replies
from .arguments import After, Before, Conditions, InPath, Types, combined
from .replies import Json, encode

_READ_METADATA = 4_000  # characters


class Tools:
    """Each call sees the index's latest commit, and none opens a source file."""

    def __init__(self, open: Callable[[], Retriever]) -> None:
        self._open, self._opening = open, threading.Lock()
        self._opened: Retriever | None = None

    @property
    def _retriever(self) -> Retriever:
        with self._opening:
            if self._opened is None:
                self._opened = self._open()
            return self._opened

    def warm_up(self) -> None:
        """Load the model and the kernels."""
        self.search("warm up")

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()

    def search(
        self,
        query: Annotated[str, Field(description="A short question or phrase, in plain words")],
        k: Annotated[int, Field(ge=1, le=20, description="How many hits")] = 5,
        path: InPath = None,
        types: Types = None,
        modified_after: After = None,
        modified_before: Before = None,
        where: Conditions = None,
        hybrid: Annotated[
            bool | None, Field(description="Also count exact words. On by default where the index has them")
        ] = None,
        per_document: Annotated[int, Field(ge=1, le=20, description="The most hits from one document")] = 1,
        offset: Annotated[int, Field(ge=0, le=1_000, description="Hits to skip, to get further ones")] = 0,
    ) -> list[str | Image]:
        """Find the passages that best answer a question, best first.

        A hit has its text, its headings, its source file (unless that is its id), and its page, slide or row.
        Give its id and passage to read for what surrounds it. The nearest passages come back even if none
        is relevant, and scores compare only within one search, so judge by the text.
        """
        retriever = self._retriever
        index, test = retriever.index, combined(path, types, modified_after, modified_before, where)
        if not len(index):
            return [encode({"hits": [], "note": _why_none(index, test)})]
        hits = retriever.search(
            query,
            k,
            hybrid=index.has_words if hybrid is None else hybrid,
            where=test,
            per_document=per_document,
            offset=offset,
        )
        reply: Json = {"hits": list(map(replies.hit, hits))}
        if not hits:
            reply["note"] = _why_none(index, test)
        content: list[str | Image] = [encode(reply)]
        for hit in hits if _holds_pages(index) else []:
            if thumbnail := retriever.thumbnail(hit.id):
                content += [encode({"image_of": hit.id}), Image(data=thumbnail, format="jpeg")]
        return content

    def read(
        self,
        id: Annotated[str, Field(description="A document's id, from search or list_documents")],
        passage: Annotated[int | None, Field(ge=0, description="A hit's passage, to read around it")] = None,
        offset: Annotated[int | None, Field(ge=0, description="Or the character to start at")] = None,
        limit: Annotated[int, Field(ge=1, le=40_000, description="The most characters to return")] = 6_000,
    ) -> list[str | Image]:
        """Read a document as it was indexed: from its start, from an offset, or around a passage.

        The reply says where the piece lies, and then gives its text, and a page's picture if there is one.
        To go on, call read with the arguments under next or previous. They lead to the other pages too.
        """
        index = self._retriever.index
        if (document := index.get(id, vectors=False)) is None:
            raise reading.missing(index, id)
        place, text = reading.piece(document, passage, offset, limit)
        cited = replies.citation(id, document.metadata, _READ_METADATA)
        near = {way: {"id": other} for way, other in neighbors(index, document.id).items() if other}
        content: list[str | Image] = [encode(cited | near | place)]
        if text:
            content.append(text)
        if preview := Preview.of(document):
            content.append(Image(data=preview.thumbnail, format="jpeg"))
        return content

    def list_documents(
        self,
        path: InPath = None,
        types: Types = None,
        modified_after: After = None,
        modified_before: Before = None,
        where: Conditions = None,
        after: Annotated[str | None, Field(description="The last reply's next, to go on")] = None,
        limit: Annotated[int, Field(ge=1, le=200, description="The most ids to return")] = 50,
    ) -> str:
        """List the ids of the documents that pass a filter, in order. A page, slide or row is a document."""
        index, test = self._retriever.index, combined(path, types, modified_after, modified_before, where)
        ids = index.ids(where=test, after=after, limit=limit + 1)
        reply: Json = {"ids": ids[:limit]}
        if len(ids) > limit:
            reply["next"] = ids[limit - 1]
        elif not ids:
            reply["note"] = _why_none(index, test)
        return encode(reply)

    def info(self) -> str:
        """Tell what the index holds: its size, its folders and file types, and the metadata to filter by.

        A key's commonest values come as [value, documents]. In a large index, they are counted in a sample.
        """
        retriever = self._retriever
        index = retriever.index
        sample = facets.survey(index.store.sample, None)
        return encode(
            {
                "documents": len(index),
                "model": retriever.model_name,
                "page_images": _holds_pages(index),
                "hybrid": index.has_words,
                **({} if sample.complete else {"sampled": len(sample.metadata)}),
                "folder": replies.common_folder(sample.metadata.values()),
                "metadata": replies.metadata_keys(sample),
            }
        )


def _holds_pages(index: Index) -> bool:
    return reads_pages(index.model, None)


def _why_none(index: Index, test: Where) -> str:
    if not len(index):
        return "the index is empty: `latefold index` fills it"
    if not index.ids(where=test, limit=1):
        return "no document passes the filter: info lists the folders, types and values that there are"
    return "there are no more"
