"""An index and the model that fills it: text or pages in, ranked hits out."""

import functools
import os
import threading
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from . import intake, models, pooling
from .index import Index
from .passages import check_text
from .previews import Preview
from .readers import images, locate
from .records import Document, Hit, Metadata
from .tokens import aligned


class Alignment(NamedTuple):
    """A query token and its best match, as (start, end) in the query and in the hit's text.

    A span is None for a token that the model added, such as the query's padding.
    """

    query_span: models.Span | None
    text_span: models.Span | None
    score: float
    share: float


class Retriever:
    """Search text or pages. The model loads on first need; the index remembers it and refuses another.

    `model` is a name on the Hugging Face Hub or a folder. It defaults to the index's, or to ColBERTv2
    for a new index. With an image model, a `pool` of 2 or 3 stores a half or a third of a page's vectors,
    and is fixed by the first add. The other options are `Index`'s.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] | None = None,
        *,
        model: str | os.PathLike[str] | None = None,
        pool: int | None = None,
        **options: Any,
    ) -> None:
        if pool not in (None, *pooling.FACTORS):
            raise ValueError(f"pool is {pool!r}, but must be 1, 2 or 3")
        self._pool = pool and int(pool)
        self.index = Index(location, **options)
        self._name = None if model is None else os.fspath(model)
        self._loaded: models.TextModel | models.ImageModel | None = None
        self._loading = threading.Lock()
        self._last: tuple[str, Any] = "", None
        try:
            stored = self.index.model
            if stored and self._name not in (None, stored.get("name")):
                # Only its vectors can tell whether a folder holds a copy of the index's model.
                if not Path(str(self._name)).is_dir():
                    raise _mismatch(stored, str(self._name))
                self.load_model()
        except BaseException:
            self.close()
            raise

    def load_model(self) -> models.TextModel | models.ImageModel:
        """The model, loaded now if it was not yet, and checked against the index's."""
        stored = self.index.model
        with self._loading:
            if self._loaded is None:
                if not (stored or self._name) and len(self.index):
                    raise ValueError("this index was filled with vectors; name the model that made them")
                settings = stored or {}
                self._loaded = models.load(
                    self._name or settings.get("name", models.DEFAULT_MODEL),
                    settings.get("revision"),
                    settings.get("document_length", models.DOCUMENT_LENGTH),
                )
        if stored and not self._loaded.matches(stored):
            raise _mismatch(stored, self._loaded.name)
        return self._loaded

    def add(
        self,
        ids: Iterable[str],
        texts: Iterable[str],
        *,
        metadata: Iterable[Metadata | None] | None = None,
        progress: intake.Progress = None,
    ) -> int:
        """Add or replace documents, all or none, and return how many were new or changed.

        `progress` is called with the number of characters dealt with since its last call.
        """
        rows = intake.changed_texts(self.index, aligned(ids, texts=texts, metadata=metadata), progress)
        if (first := next(rows, None)) is None:
            return 0
        model = models.for_text(self.load_model())
        if self._pool not in (None, 1):
            raise ValueError(f"pool is for pages, and {model.name!r} reads text: leave it out")
        self._bind(model.settings)
        return self.index.put(intake.encode_texts(model, chain([first], rows), progress))

    def add_pages(
        self,
        ids: Iterable[str],
        pages: Iterable[Any],
        *,
        texts: Iterable[str | None] | None = None,
        metadata: Iterable[Metadata | None] | None = None,
        progress: intake.Progress = None,
    ) -> int:
        """`add`, for Pillow images and an image model. `texts` serve hybrid search and come back with hits.

        `progress` is called with the number of pages dealt with since its last call.
        """
        given = aligned(ids, pages=pages, texts=texts, metadata=metadata)
        rows = intake.changed_pages(self.index, given, progress)
        if (first := next(rows, None)) is None:
            return 0
        if not isinstance(model := self.load_model(), models.ImageModel):
            raise ValueError(f"{model.name!r} reads text, not pages: use an image model, in a new index")
        factor = self._bind({**model.settings, "pool": self._pool or 1}).get("pool", 1)
        if self._pool not in (None, factor):
            raise ValueError(f"this index was built with pool {factor}, not {self._pool}; leave pool out")
        return self.index.put(intake.encode_pages(model, chain([first], rows), factor, progress))

    def add_file(self, path: str | os.PathLike[str]) -> int:
        """`add_pages` for a PDF or a picture, under the command line's ids. Pages that it has lost go."""
        records = images.read(path := locate(path))
        ids, texts, metadata = zip(*records, strict=True)
        count = self.add_pages(ids, map(images.draw, records), texts=texts, metadata=metadata)
        lost = set(self.index.ids(where={"source": str(path)})).difference(ids)
        self.delete([id for id in lost if id.startswith(str(path))])
        return count

    def search(self, query: str, k: int = 10, *, hybrid: bool = False, **options: Any) -> list[Hit]:
        """The `k` best documents, each by its best passage. The options are `Index.search`'s.

        `hybrid` also ranks by the query's words (BM25). A score then comes from the two ranks, not MaxSim.
        """
        check_text(query, "the query")
        if hybrid:
            options["text"] = query
        return self.index.search(self._encoded(query), k, **options)

    def _encoded(self, query: str) -> np.ndarray:
        """The last query's vectors are kept, since explaining its hits comes next."""
        model, last = self.load_model(), self._last
        if last[0] != query:
            last = self._last = query, model.queries([query])[0]
        return last[1]

    def search_many(
        self, queries: Iterable[str], k: int = 10, *, hybrid: bool = False, **options: Any
    ) -> list[list[Hit]]:
        """`search` for each query, encoded in batches."""
        if isinstance(queries, str):
            raise ValueError("queries is one string; pass a list of strings, or call search")
        texts = list(queries)
        for position, text in enumerate(texts):
            check_text(text, f"query {position}")
        if hybrid:
            options["texts"] = texts
        return self.index.search_many(self.load_model().queries(texts), k, **options)

    def explain(self, query: str, hits: Iterable[Hit]) -> list[list[Alignment]]:
        """Why each hit scored as it did: one `Alignment` for each query token, with shares that sum to 1."""
        check_text(query, "the query")
        model = self.load_model()
        vectors, query_spans = self._encoded(query), model.spans(query, "query")

        def align(hit: Hit) -> list[Alignment]:
            text_spans = dict(enumerate(model.spans(hit.text, "document"))) if hit.text else {}
            return [
                Alignment(query_spans[query_token], text_spans.get(document_token), score, share)
                for query_token, document_token, score, share in self.index.explain(
                    vectors, hit.id, passage=hit.passage
                )
            ]

        return [align(hit) for hit in hits]

    def heatmaps(self, query: str, hits: Iterable[Hit]) -> list[np.ndarray | None]:
        """Where each page answers the query: (rows, columns) of 0 to 1 over its thumbnail. None for text."""
        check_text(query, "the query")

        @functools.cache
        def words() -> np.ndarray:
            # The model's own tokens match the same patches whatever is asked.
            model = self.load_model()
            vectors, own = self._encoded(query), list(map(bool, model.spans(query, "query")))
            return vectors[own] if any(own) else vectors

        def heatmap(hit: Hit) -> np.ndarray | None:
            page = self.get(hit.id) if Preview.of(self.index.get(hit.id, vectors=False)) else None
            preview = Preview.of(page)
            return preview.heatmap(words(), page.vectors) if page and preview else None

        return [heatmap(hit) for hit in hits]

    def thumbnail(self, id: str) -> bytes | None:
        """A page's picture as a small JPEG, from the index itself. None for text, or an unknown id."""
        preview = Preview.of(self.index.get(id, vectors=False))
        return preview.thumbnail if preview else None

    def get(self, id: str) -> Document | None:
        """The document with this id, or None."""
        return self.index.get(id)

    def delete(self, ids: Iterable[str] | None = None, *, where: dict[str, Any] | None = None) -> int:
        """Remove documents, with all their passages, and return how many there were."""
        return self.index.delete(ids, where=where)

    def close(self) -> None:
        self.index.close()

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, id: object) -> bool:
        return id in self.index

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _bind(self, settings: dict[str, Any]) -> dict[str, Any]:
        bound = self.index.bind_model(settings)
        self.load_model()  # checks again: another process may have bound its model first
        return bound


def _mismatch(stored: dict[str, Any], name: str) -> ValueError:
    if name == stored.get("name"):
        return ValueError(f"the model {name!r} has changed since this index was built; build a new index")
    return ValueError(
        f"this index was built with the model {stored.get('name')!r}, not {name!r}; "
        "leave the model out, or build a new index"
    )
