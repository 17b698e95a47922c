"""An index and the model that fills it: text or pages in, ranked hits out."""

import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, Self

import numpy as np

from . import explaining, models
from .core.arguments import check_count
from .core.documents import Document, Hit, Metadata
from .core.reiterable import reiterable
from .core.text import check_text
from .core.tokens import zip_columns
from .index import Index, Where
from .ingest import intake, pooling, sources
from .ingest.previews import Preview
from .ingest.survey import Survey
from .ingest.sync import Sync
from .ingest.sync_plan import StepProgress, SyncPlan
from .ingest.sync_report import SyncReport
from .models import vocabulary
from .models.binding import Binding
from .readers import Columns, locate
from .scoring import maxsim

_FUSED = 100  # hits read at a time, to find those that hold an unreadable query's words
_SHORTEST_PASSAGE = 16  # tokens, of which the model's own take about three


class Retriever:
    """Search text or pages. The model loads on first need; the index remembers it and refuses another.

    `model` is a name on the Hugging Face Hub, a folder, or your own `latefold.Model`. It defaults to the
    index's, or to ColBERTv2 for a new index. A text is split into passages of at most `passage_length`
    tokens, 300 by default. A `pool` of 2 or 3 stores a half or a third of each passage's or page's
    vectors. The first add fixes those two. `runtime` forces a text model onto "onnx" (int8 on the CPU),
    "onnx-float32" or "torch". The other options are `Index`'s, and `threads` also limits ONNX Runtime.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] | None = None,
        *,
        model: str | os.PathLike[str] | models.Model | None = None,
        passage_length: int | None = None,
        runtime: str | None = None,
        pool: int | None = None,
        **options: Any,
    ) -> None:
        if pool not in (None, *pooling.FACTORS):
            raise ValueError(f"pool is {pool!r}, but must be 1, 2 or 3")
        if passage_length is not None:
            passage_length = check_count("passage_length", passage_length, least=_SHORTEST_PASSAGE)
        self.index = Index(location, **options)
        self._last: tuple[models.LoadedModel | None, str, Any] = None, "", None
        self._warned: set[str] = set()
        try:
            self._binding = Binding(
                self.index,
                model,
                passage_length=passage_length,
                pool=pool and int(pool),
                runtime=runtime,
                threads=options.get("threads"),
            )
        except BaseException:
            self.close()
            raise

    @property
    def model_name(self) -> str | None:
        """The model that goes with the index now, without loading it. None if nothing names one."""
        return self._binding.name(self.index.model)

    @property
    def pool(self) -> int:
        """By how much the vectors of each new passage or page are pooled: 1, 2 or 3."""
        return self._binding.pool(self.index.model)

    def load_model(self) -> models.TextModel | models.ImageModel:
        """The model, loaded now if it was not yet, and checked against the index's."""
        return self._binding.load()

    def add(
        self,
        ids: Iterable[str],
        texts: Iterable[str],
        *,
        metadata: Iterable[Metadata | None] | None = None,
        progress: intake.Progress = None,
        notify: Callable[[str], None] | None = None,
    ) -> int:
        """Add or replace documents, all or none, and return how many were new or changed.

        A passage that the document already has is not encoded again, and new metadata needs no model.
        `progress` is called with the number of characters dealt with since its last call. `notify` is
        given a notice if the model cannot read some documents; by default, the first notice is logged.
        """
        rows = zip_columns(ids, texts=texts, metadata=metadata)
        changes = intake.changed_texts(self.index, rows, progress)
        if (first := next(changes, None)) is None:
            return 0
        # Binding is a write of its own, so it cannot wait until a later document needs the model.
        if not (bound := self.index.model) or not first.same_content:
            bound = self._binding.bind(self._text_model())
        changes, unreadable = itertools.chain([first], changes), list[str]()
        pool = self._binding.pool(bound)
        documents = intake.text_documents(self.index, self._text_model, changes, pool, progress, unreadable)
        with closing(documents):
            count = self._binding.put(documents, bound)
        if unreadable:
            name = self.load_model().name
            others = f" (and {len(unreadable) - 1:,} more)" if len(unreadable) > 1 else ""
            notice = (
                f"document {unreadable[0]!r}{others} was added, but has text that cannot be found by "
                f"meaning: {vocabulary.advice(name)}"
            )
            if notify:
                notify(notice)
            elif name not in self._warned:
                self._warned.add(name)
                logging.getLogger("latefold").warning("latefold: %s", notice)
        return count

    def _text_model(self) -> models.TextModel:
        return models.for_text(self.load_model())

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
        given = zip_columns(ids, pages=pages, texts=texts, metadata=metadata)
        changes = intake.changed_pages(self.index, given, progress)
        if (first := next(changes, None)) is None:
            return 0
        if not (bound := self.index.model) or not first.same_content:
            bound = self._binding.bind(self._image_model())
        changes, pool = itertools.chain([first], changes), self._binding.pool(bound)
        documents = intake.page_documents(self.index, self._image_model, changes, pool, progress)
        return self._binding.put(documents, bound)

    def _image_model(self) -> models.ImageModel:
        if not isinstance(model := self.load_model(), models.ImageModel):
            raise ValueError(f"{model.name!r} reads text, not pages: use an image model, in a new index")
        return model

    def add_file(self, path: str | os.PathLike[str]) -> int:
        """`add_pages` for a PDF or a picture, under the ids that `sync` gives. Pages that it has lost go."""
        if os.path.isdir(source := str(locate(path))):
            raise ValueError(f"{source} is a folder: call sync")
        survey = Survey(self.index, [source], {}, pages=True, prune=False)
        with closing(SyncPlan(survey)) as plan:
            if survey.report.failed:
                raise ValueError(f"{source}: {survey.report.failed[source]}")
            return Sync(self, plan).run(None, remember=False).indexed

    def sync(
        self,
        paths: sources.Paths = (),
        *,
        prune: bool = False,
        exclude: Iterable[str] = (),
        metadata: Metadata | None = None,
        prefix: str | None = None,
        columns: Columns | None = None,
        progress: StepProgress | None = None,
    ) -> SyncReport:
        """Bring the index in step with these files and folders or, with none, with all that it remembers.

        Only new and changed files are read, and only new text is encoded. `prune` deletes the documents
        that have left the paths. `exclude` takes patterns as in a .gitignore, `metadata` goes on every
        document, `prefix` before every id, and `columns` are those of tables; these four are remembered.
        A file that cannot be read is no error, but is in the report's `failed`.
        `progress` is called with a step's name, how much of it is done, and how much there is.
        """
        options = sources.given(prefix, columns, exclude, metadata)
        stored, name = self.index.model, self._binding.given
        pages = models.reads_pages(stored, None if self._binding.is_custom else name)
        survey = Survey(self.index, sources.located(paths), options, pages=pages, prune=prune)
        with closing(SyncPlan(survey, progress)) as plan:
            return Sync(self, plan).run(name)

    def search(self, query: str, k: int = 10, *, hybrid: bool = False, **options: Any) -> list[Hit]:
        """The `k` best documents, each by its best passage. The options are `Index.search`'s.

        `hybrid` also counts the query's words (BM25), so a score is then not MaxSim alone.
        """
        check_text(query, "the query")

        def search(model: models.LoadedModel, _: list[str], k: int, **options: Any) -> list[list[Hit]]:
            words: dict[str, Any] = {"text": query} if hybrid else {}
            return [self.index.search(self._encoded(model, query), k, **options | words)]

        return self._search([query], k, hybrid, options, search)[0]

    def _encoded(self, model: models.LoadedModel, query: str) -> np.ndarray:
        """The last query's vectors are kept, since explaining its hits comes next."""
        if (last := self._last)[:2] != (model, query):
            last = self._last = model, query, model.queries([query])[0]
        return last[2]

    def search_many(
        self, queries: Iterable[str], k: int = 10, *, hybrid: bool = False, **options: Any
    ) -> list[list[Hit]]:
        """`search` for each query, encoded in batches."""
        if isinstance(queries, str):
            raise ValueError("queries is one string; pass a list of strings, or call search")
        texts = list(queries)
        for position, text in enumerate(texts):
            check_text(text, f"query {position}")

        def search(model: models.LoadedModel, texts: list[str], k: int, **options: Any) -> list[list[Hit]]:
            words: dict[str, Any] = {"texts": texts} if hybrid else {}
            return self.index.search_many(model.queries(texts), k, **options | words)

        return self._search(texts, k, hybrid, options, search)

    def _search(
        self,
        queries: list[str],
        k: int,
        hybrid: bool,
        options: dict[str, Any],
        search: Callable[..., list[list[Hit]]],
    ) -> list[list[Hit]]:
        """Run `search` with the index's model, and again if an index of another model came in meanwhile."""
        k = check_count("k", k)
        if isinstance(options.get("subset"), Iterator):
            options["subset"] = list(options["subset"])
        options["where"] = reiterable(options.get("where"))
        while True:
            model = self.load_model()
            unreadable = dict.fromkeys(query for query in queries if not model.can_read(query))
            if unreadable and not hybrid:
                raise _unreadable(next(iter(unreadable)), model)
            readable = [query for query in queries if query not in unreadable]
            try:
                found = iter(search(model, readable, k, **options) if readable or not queries else [])
                results = [
                    _with_words(query, k, options, model, search) if query in unreadable else next(found)
                    for query in queries
                ]
            except ValueError:  # such as a query of the old model's width
                if self.load_model() is model:
                    raise
                continue
            if self.load_model() is model:
                return results

    def rerank(self, query: str, texts: Iterable[str], k: int | None = None) -> list[tuple[int, float]]:
        """The best `k` of these texts (all by default), as (position in `texts`, MaxSim), best first.

        A long text scores by its best passage. Only the model is used: nothing is stored or pooled.
        """
        check_text(query, "the query")
        k = None if k is None else check_count("k", k)
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            raise ValueError(f"texts is {texts!r:.60}, but must be a list of strings")
        texts = list(texts)
        for position, text in enumerate(texts):
            check_text(text, f"text {position}")
        if not texts:
            return []
        model = self._text_model()
        if not model.can_read(query):
            raise _unreadable(query, model)
        vectors = self._encoded(model, query)
        changes = (intake.Change(str(position), text, {}) for position, text in enumerate(texts))
        with closing(intake.encode_texts(self.index, model, changes, 1, None, [])) as documents:
            scores = [
                float(maxsim(vectors, [passage.vectors for passage in document.passages]).max())
                for document in documents
            ]
        return sorted(enumerate(scores), key=lambda scored: -scored[1])[:k]

    def explain(self, query: str, hits: Iterable[Hit]) -> list[list[explaining.Alignment]]:
        """Why each hit scored as it did: one `Alignment` for each query token, with shares that sum to 1."""
        check_text(query, "the query")
        model = self.load_model()
        return explaining.alignments(self.index, model, query, self._encoded(model, query), list(hits))

    def heatmaps(self, query: str, hits: Iterable[Hit]) -> list[np.ndarray | None]:
        """Where each page answers the query: (rows, columns) of 0 to 1 over its thumbnail. None for text."""
        check_text(query, "the query")
        model = self.load_model()
        return explaining.heatmaps(self.index, model, query, lambda: self._encoded(model, query), hits)

    def thumbnail(self, id: str) -> bytes | None:
        """A page's picture as a small JPEG, from the index itself. None for text, or an unknown id."""
        preview = Preview.of(self.index.get(id, vectors=False))
        return preview.thumbnail if preview else None

    def get(self, id: str) -> Document | None:
        """The document with this id, or None."""
        return self.index.get(id)

    def update(
        self,
        ids: Iterable[str] | None = None,
        *,
        where: Where = None,
        set: Metadata | None = None,
        unset: Iterable[str] | None = None,
    ) -> int:
        """Set and remove metadata keys, as `Index.update` does. The model is not loaded."""
        return self.index.update(ids, where=where, set=set, unset=unset)

    def delete(self, ids: Iterable[str] | None = None, *, where: Where = None) -> int:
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


def _with_words(
    query: str,
    k: int,
    options: dict[str, Any],
    model: models.LoadedModel,
    search: Callable[..., list[list[Hit]]],
) -> list[Hit]:
    """The hits that hold one of the query's words. The others owe their rank to vectors that mean nothing."""
    words = re.findall(r"\w+", query.casefold())
    offset, size = check_count("offset", options.get("offset", 0), least=0), k + max(k, _FUSED)
    found: list[Hit] = []
    for start in itertools.count(0, size):
        [hits] = search(model, [query], size, **options | {"offset": start})
        holding = [hit for hit in hits if any(word in (hit.text or "").casefold() for word in words)]
        found += holding
        if len(found) >= offset + k or len(hits) < size or not holding:
            break
    if not found and options.get("min_score") is None:
        raise _unreadable(query, model)
    return found[offset : offset + k]


def _unreadable(query: str, model: models.LoadedModel) -> ValueError:
    return ValueError(f"cannot search for {query[:40]!r}: {vocabulary.advice(model.name)}")
