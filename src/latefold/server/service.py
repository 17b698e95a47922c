"""The server's operations on a retriever. They block, and know nothing of HTTP."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import __version__
from ..core import facets, filters
from ..core.documents import Document, Hit
from ..core.text import check_text
from ..core.tokens import token_sets
from ..models import DEFAULT_MODEL
from ..retriever import Retriever
from ..stores import place
from . import document_json, folders, privacy, reading, rerank, schemas

Json = dict[str, Any]

_NO_MODEL = "this server has no model: send vectors, or start it with --model"
_OPTIONS = ("k", "recall", "subset", "per_document", "group_by", "context", "offset", "min_score")
_ATTEMPTS = 3
_SLICE_QUERIES = 32  # a batch is searched in slices of at most this many


class Service:
    """Serves one index with that index's model, which changes only if the index is replaced."""

    def __init__(self, retriever: Retriever, *, text: bool | None, read_only: bool) -> None:
        self._retriever, self._index, self.read_only = retriever, retriever.index, read_only
        self._text, self._folders = text, folders.PublicFolders(self._index)
        location = self._index.info()["location"] or ""
        self.redactions = {each: "the index" for each in (location, place(location)) if "/" in each}
        if self._model() or text:
            retriever.load_model()
        if dim := self._index.dim:
            self._index.search(np.ones((32, dim), np.float32))  # loads the kernels before a client waits

    def _model(self) -> str | None:
        """The name of the model that reads text now, if any does."""
        if self._text is False:
            return None
        name = self._retriever.model_name
        if name is None and self._text and not len(self._index):
            name = DEFAULT_MODEL
        for each in filter(None, [name, (self._index.model or {}).get("name")]):
            self.redactions[each] = privacy.name(each)
        return name

    def ping(self) -> object:
        """A read that costs the same however large the index is."""
        return self._index.model

    def count(self) -> int:
        return len(self._index)

    def info(self) -> Json:
        model = self._model()
        return {
            "documents": len(self._index),
            "dim": self._index.dim,
            "model": model and privacy.name(model),
            "hybrid": bool(model) and self._index.has_words,
            "read_only": self.read_only,
            "version": __version__,
        }

    def search(self, request: schemas.Search, attempts: int = _ATTEMPTS) -> tuple[Json, dict[str, float]]:
        """The reply, and the seconds that each stage took."""
        start = time.perf_counter()
        searcher, options = self._searcher([request.query], request)
        hits = searcher.search(request.query, **options) if searcher is not None else []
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

    def search_many(self, request: schemas.Batch, check: Callable[..., None]) -> Iterator[Json]:
        """Each query's result. `check` is called between slices, and raises to end the work."""
        queries: list[Any] = request.queries
        searcher, options = self._searcher(queries, request)
        # Checked whole, so that an error gives a query's position in the batch, not in its slice.
        if searcher is self._index:
            dim = self._index.dim
            queries = token_sets(queries, "the query", dim=dim, holder="this index holds").arrays
        else:
            for position, query in enumerate(queries):
                check_text(query, f"query {position}")
        size = min(_SLICE_QUERIES, schemas.MAX_PASSAGES // request.passages)
        for start in range(0, len(queries) or 1, size):  # the options of an empty batch are checked too
            check()
            some = queries[start : start + size]
            for hits in [[]] * len(some) if searcher is None else searcher.search_many(some, **options):
                yield {"hits": _rows(hits)}

    def rerank(self, request: rerank.Rerank, check: Callable[..., None]) -> Json:
        if (model := self._model()) is None:
            raise ValueError("this server has no model to rerank with: start it with --model")
        return rerank.rerank(self._retriever, privacy.name(model), request, check)

    def add(self, given: list[schemas.NewDocument], check: Callable[..., None]) -> Json:
        """`check` is called between the model's batches, and raises to cancel the addition."""
        for each in given:
            if each.text is None and each.vectors is None:
                raise ValueError(f"document {each.id!r} has neither text nor vectors: give one of them")
            if each.passages is not None and each.vectors is None:
                raise ValueError(f"document {each.id!r} has passages but no vectors: give both, or only text")
        held = self._index.get_many([each.id for each in given], vectors=False)
        for each, stored in zip(given, held, strict=True):
            each.metadata = privacy.restored(each.id, each.metadata or {}, stored.metadata if stored else {})
        if not _is_text([each.vectors is None for each in given], "documents"):
            return {"added": self._index.put(map(document_json.from_json, given))}
        if self._model() is None:
            raise ValueError(_NO_MODEL)
        notices: list[str] = []
        added = self._retriever.add(
            [each.id for each in given],
            [each.text or "" for each in given],
            metadata=[each.metadata for each in given],
            progress=check,
            notify=notices.append,
        )
        return {"added": added} | ({"notice": privacy.redact(notices[0], self.redactions)} if notices else {})

    def get(self, id: str, vectors: bool) -> Json | None:
        document = self._index.get(id, vectors=vectors)
        return None if document is None else document_json.to_json(document, vectors)

    def read(self, request: schemas.Reading) -> Json | None:
        if request.query and self._model() is None:
            raise ValueError(_NO_MODEL)
        return reading.read(self._retriever, request)

    def facets(self, request: schemas.Faceting) -> Json:
        """Counted from what a client would be shown of each document, so no private path is a value."""
        where = self._checked(request.where)
        sample = facets.survey(self._index.store.sample, None if where is None else filters.parse(where))
        shown = {id: privacy.metadata(id, fields) for id, fields in sample.metadata.items()}
        counted = facets.count(sample._replace(metadata=shown), request.keys, request.limit)
        return {
            "values": {key: _counts(pairs) for key, pairs in counted.values.items()},
            "folders": _counts(folders.choices(sample, request.limit)),
            "documents": len(shown),
            "complete": counted.complete,
        }

    def thumbnail(self, id: str) -> bytes | None:
        return self._retriever.thumbnail(id)

    def ids(self, request: schemas.Listing) -> Json:
        where, limit = self._checked(request.where), request.limit
        ids = self._index.ids(where=where, after=request.after, limit=limit + 1)
        return {"ids": ids[:limit], "next": ids[limit - 1] if len(ids) > limit else None}

    def update(self, request: schemas.Update) -> Json:
        where = self._checked(request.where)
        most = schemas.MAX_UPDATE_BYTES // len(json.dumps(request.set))
        if len(self._index) > most and len(self._selected(request.ids, where)) > most:
            raise ValueError(
                f"a set of this size can go to at most {most:,} documents at once: update them in parts"
            )

        def documents() -> Iterator[Document]:
            yield from filter(None, self._index.get_many(self._selected(request.ids, where), vectors=False))

        privacy.check_update(request.set or {}, request.unset or [], documents())
        return {"updated": self._index.update(request.ids, where=where, set=request.set, unset=request.unset)}

    def _selected(self, ids: list[str] | None, where: Json | None) -> list[str]:
        if where is None:
            return ids or []
        matching = self._index.ids(where=where)
        return matching if ids is None else list(set(ids).intersection(matching))

    def delete(self, request: schemas.Selection) -> Json:
        return {"deleted": self._index.delete(request.ids, where=self._checked(request.where))}

    def _checked(self, where: Json | None) -> Json | None:
        return privacy.check_filter(where, self._folders.is_public)

    def _explain(self, query: str, hits: list[Hit], rows: list[Json]) -> None:
        alignments, heatmaps = self._retriever.explain(query, hits), self._retriever.heatmaps(query, hits)
        for row, alignment, heatmap in zip(rows, alignments, heatmaps, strict=True):
            row["explanation"] = [each._asdict() for each in alignment]
            row["heatmap"] = reading.heatmap_json(heatmap)

    def _searcher(self, queries: Sequence[Any], request: schemas.Options) -> tuple[Any, Json]:
        """The retriever or the index, and its search options. None if the index has no model for text yet."""
        where = self._checked(request.where)
        options = {name: getattr(request, name) for name in _OPTIONS} | {"where": where}
        if _is_text([isinstance(query, str) for query in queries], "queries"):
            if self._model() is None:
                if self._text is False or self._index.dim:
                    raise ValueError(_NO_MODEL)
                return None, options
            return self._retriever, options | ({"hybrid": True} if request.hybrid else {})
        if request.hybrid and queries:
            raise ValueError("hybrid needs a text query")
        return self._index, options


def _is_text(textual: list[bool], items: str) -> bool:
    if any(textual) and not all(textual):
        raise ValueError(f"some {items} are text and some are vectors: send each kind on its own")
    return any(textual)


def _counts(pairs: list[tuple[Any, int]]) -> list[Json]:
    return [{"value": value, "count": count} for value, count in pairs]


def _rows(hits: list[Hit]) -> list[Json]:
    return [
        {
            "id": hit.id,
            "score": hit.score,
            "text": hit.text,
            "metadata": privacy.metadata(hit.id, hit.metadata),
            "passage": hit.passage,
            "headings": hit.headings,
            "context": hit.context,
        }
        for hit in hits
    ]
