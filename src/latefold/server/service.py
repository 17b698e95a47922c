"""The server's verbs on a retriever. They block, and know nothing of HTTP."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import __version__
from ..records import Document, Hit, Passage
from ..retriever import Retriever
from ..stores import scheme
from . import privacy, schemas

Json = dict[str, Any]

_ATTEMPTS = 3


class Service:
    """The model is loaded here or never, so that no request can cause a download or a long wait."""

    def __init__(self, retriever: Retriever, *, text: bool, read_only: bool) -> None:
        self._retriever, self._index, self.read_only = retriever, retriever.index, read_only
        self._model = retriever.load_model().name if text else None
        location = self._index.info()["location"] or ""
        self._local = scheme(location) is None
        names = filter(None, [self._model, (self._index.model or {}).get("name")])
        self.places = [(name, privacy.name(name)) for name in names]
        for place in (location, location.partition("://")[2].partition("?")[0]):
            if "/" in place:
                self.places.append((place, "the index"))
        if dim := self._index.store.dim:
            self._index.search(np.ones((32, dim), np.float32))  # loads the kernels before a client waits

    def ping(self) -> object:
        """A read that costs the same however large the index is."""
        return self._index.model

    def info(self) -> Json:
        return {
            "documents": len(self._index),
            "dim": self._index.store.dim,
            "model": self._model and privacy.name(self._model),
            "hybrid": bool(self._model) and self._local,
            "read_only": self.read_only,
            "version": __version__,
        }

    def search(self, request: schemas.Search, attempts: int = _ATTEMPTS) -> tuple[Json, dict[str, float]]:
        """The reply, and the seconds that each stage took."""
        start = time.perf_counter()
        searcher, options = self._searcher([request.query], request)
        hits = searcher.search(request.query, **options)
        rows, seconds = _rows(hits), {"search": time.perf_counter() - start}
        if hits and request.explain and isinstance(request.query, str):
            try:
                self._explain(request.query, hits, rows)
            except ValueError:  # a writer took a hit away after the search
                if attempts == 1:
                    raise
                return self.search(request, attempts - 1)
            seconds["explain"] = time.perf_counter() - start - seconds["search"]
        return {"hits": rows}, seconds

    def search_many(self, request: schemas.Batch) -> Json:
        searcher, options = self._searcher(request.queries, request)
        return {
            "results": [{"hits": _rows(hits)} for hits in searcher.search_many(request.queries, **options)]
        }

    def add(self, documents: list[schemas.NewDocument]) -> Json:
        for each in documents:
            if each.text is None and each.vectors is None:
                raise ValueError(f"document {each.id!r} has neither text nor vectors: give one of them")
            if privacy.is_path((each.metadata or {}).get("source")):
                raise ValueError(
                    f"document {each.id!r} has an absolute path as its source, which only files that were "
                    "indexed on the server may have: use another key, a relative path or a URL"
                )
        if self._is_text([each.vectors is None for each in documents], "documents"):
            ids, texts = [each.id for each in documents], [each.text or "" for each in documents]
            return {"added": self._retriever.add(ids, texts, metadata=[each.metadata for each in documents])}
        added = self._index.put(
            Document(each.id, [Passage(each.vectors, each.text)], each.metadata or {}) for each in documents
        )
        return {"added": added}

    def get(self, id: str, vectors: bool) -> Json | None:
        if (document := self._index.get(id, vectors=vectors)) is None:
            return None
        row = {"id": id, "text": document.text, "metadata": privacy.metadata(id, document.metadata)}
        return row | {"vectors": schemas.Packed.of(document.vectors).model_dump()} if vectors else row

    def thumbnail(self, id: str) -> bytes | None:
        return self._retriever.thumbnail(id)

    def delete(self, request: schemas.Deletion) -> Json:
        return {"deleted": self._index.delete(request.ids, where=privacy.checked(request.where))}

    def _explain(self, query: str, hits: list[Hit], rows: list[Json]) -> None:
        alignments, heatmaps = self._retriever.explain(query, hits), self._retriever.heatmaps(query, hits)
        for row, alignment, heatmap in zip(rows, alignments, heatmaps, strict=True):
            row["explanation"] = [each._asdict() for each in alignment]
            row["heatmap"] = None if heatmap is None else heatmap.astype(float).round(3).tolist()

    def _searcher(self, queries: Sequence[Any], request: schemas.Options) -> tuple[Any, Json]:
        where = privacy.checked(request.where)
        options = {"k": request.k, "recall": request.recall, "where": where, "subset": request.subset}
        if self._is_text([isinstance(query, str) for query in queries], "queries"):
            return self._retriever, options | ({"hybrid": True} if request.hybrid else {})
        if request.hybrid and queries:
            raise ValueError("hybrid needs a text query")
        return self._index, options

    def _is_text(self, textual: list[bool], items: str) -> bool:
        if any(textual) and self._model is None:
            raise ValueError("this server has no model: send vectors, or start it with --model")
        if any(textual) and not all(textual):
            raise ValueError(f"some {items} are text and some are vectors: send each kind on its own")
        return any(textual)


def _rows(hits: list[Hit]) -> list[Json]:
    return [
        {
            "id": hit.id,
            "score": hit.score,
            "text": hit.text,
            "metadata": privacy.metadata(hit.id, hit.metadata),
        }
        for hit in hits
    ]
