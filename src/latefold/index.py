"""The vector API. It validates each input once, and hands it to a store."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from numbers import Real
from typing import Any, Self

from .codecs.encoding_codec import KINDS
from .codecs.token_codec import TOKEN_BITS
from .core import facets, filters
from .core.arguments import check_count, check_recall
from .core.batches import Batch, batched, batches, check_id, id_list
from .core.documents import Document, Hit, Match, Metadata, Passage
from .core.facets import Facets
from .core.ids import IdSet
from .core.metadata import plain
from .core.tokens import TokenSets, token_sets, zip_columns
from .core.updates import Update
from .encoder import Encoder
from .gpu import device_validator, open_device
from .kernels.isa import ISA
from .scoring import align, maxsim
from .search.results import HitSelection
from .searcher import Searcher
from .stores import capabilities, open_store
from .stores.protocol import CLOSED, Options, Search, Sources, Store

Where = dict[str, Any] | None
LOOKUP = 256  # ids in one request to the store
MAX_CONTEXT = 100
_EXPLAINED = 32  # passages whose tokens are held at once


class Index:
    """Token sets under string ids, searched by MaxSim.

    Adding folds each set into one encoding, and stores that beside its compressed tokens. Searching folds
    the query, shortlists by the encodings' dot product, and reranks the shortlist by MaxSim, only as deep as
    `recall` needs. The index trains and compacts itself, and is safe to share between threads.

    `location` is a folder, a database's URL, or None for memory. `token_bits` (32, 16, 8, 4, 2 or 1; 8 by
    default), `encoding` ("rabitq" by default, "pq" or "float") and `encoder` are fixed when the index is
    made; an encoder of your own is never retrained. `threads` serve `add` and `search_many`. With a
    torch `device`, such as "cuda", codes and tokens are kept there and searches run there.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] | None = None,
        *,
        token_bits: int | None = None,
        encoding: str | None = None,
        encoder: Encoder | None = None,
        threads: int | None = None,
        create: bool = True,
        device: Any = None,
    ) -> None:
        if token_bits not in (None, *TOKEN_BITS):
            raise ValueError(f"token_bits is {token_bits!r}, but must be 32, 16, 8, 4, 2 or 1")
        if encoding not in (None, *KINDS):
            raise ValueError(f"encoding is {encoding!r}, but must be 'rabitq', 'pq' or 'float'")
        if not isinstance(encoder, Encoder | None):
            raise ValueError(f"encoder is a {type(encoder).__name__}, but must be a latefold.Encoder")
        if location == "":
            raise ValueError("the location is empty: give a folder, or None for an index in memory")
        self._threads = threads = None if threads is None else check_count("threads", threads)
        self.capabilities = capabilities(location)
        if device is not None and not self.capabilities.device:
            raise ValueError("an index in a database is searched there: leave device out, or give a folder")
        self._device = None if device is None else open_device(device)
        self._validate: Callable[..., Any] = device_validator(self._device) if self._device else token_sets
        options = Options(token_bits and int(token_bits), encoding, encoder, threads, create, self._device)
        self._store: Store | None = open_store(location, options)

    @property
    def store(self) -> Store:
        if (store := self._store) is None:  # read once, since another thread may close it
            raise ValueError(CLOSED)
        return store

    @property
    def dim(self) -> int | None:
        """The width of its vectors, or None until it has one."""
        return self.store.dim

    @property
    def has_words(self) -> bool:
        """Whether a search can be hybrid: some document has text."""
        return self.store.has_words

    def add(
        self,
        ids: Iterable[str],
        documents: Iterable[Any],
        *,
        metadata: Iterable[Metadata | None] | None = None,
    ) -> None:
        """Add or replace (tokens, dim) arrays. Durable on return; generators are streamed."""
        rows = zip_columns(ids, documents=documents, metadata=metadata)
        self.put(Document(id, [Passage(vectors)], entry) for id, vectors, entry in rows)

    def put(self, documents: Iterable[Document]) -> int:
        """`add`, for documents that have text or several passages. Returns how many there were."""
        count = 0

        def counted(batch: Batch) -> Batch:
            nonlocal count
            count += batch.fields.passages.count(0)
            return batch

        self.store.put(map(counted, batches(documents, self.store.dim)))
        return count

    def delete(self, ids: Iterable[str] | None = None, *, where: Where = None) -> int:
        """Delete the documents that are among `ids` and match `where`, and say how many there were."""
        return self.store.delete(*_chosen("delete", ids, where))

    def update(
        self,
        ids: Iterable[str] | None = None,
        *,
        where: Where = None,
        set: Mapping[str, Any] | None = None,
        unset: Iterable[str] | None = None,
    ) -> int:
        """Change the metadata of the documents that are among `ids` and match `where`, and count them.

        `set` gives keys their values, and `unset` removes keys. A dotted key means what it does in a filter.
        Other keys, tokens and text stay as they are.
        """
        return self.store.update(*_chosen("update", ids, where), Update(set, unset))

    def get(self, id: str, *, vectors: bool = True) -> Document | None:
        """The document, or None. Its tokens are as they were stored, or None without `vectors`."""
        return self.store.get([check_id(id)], vectors)[0]

    def get_many(self, ids: Iterable[str], *, vectors: bool = True) -> Iterator[Document | None]:
        """`get` for each id, in order. Several are read at once, which saves round trips to a database."""
        groups = batched(id_list(ids, "ids"), 8 if vectors else LOOKUP)  # a long document's tokens are large
        return (document for group in groups for document in self.store.get(group, vectors))

    def ids(self, *, where: Where = None, after: str | None = None, limit: int | None = None) -> list[str]:
        """The ids of matching documents. With `after` or `limit`, one page of them, sorted by code point."""
        if after is None and limit is None:
            return self.store.ids(_filter(where))
        if not isinstance(after, str | None):
            raise ValueError(f"after is {after!r:.60}, but must be a string: give the last id of a page")
        most = None if limit is None else min(check_count("limit", limit, least=0), sys.maxsize)
        return self.store.ids_after(after or "", _filter(where), most)

    def facets(self, keys: Iterable[str] | None = None, *, where: Where = None, limit: int = 20) -> Facets:
        """The commonest values of these metadata keys among the matching documents, with their counts.

        Without `keys`, the commonest keys are taken. Past 10,000 documents, only a sample is counted.
        """
        listed = None if keys is None else list(keys)
        if isinstance(keys, str) or not all(isinstance(key, str) for key in listed or []):
            raise ValueError(f"keys is {keys!r:.60}, but must be a list of metadata keys")
        limit = check_count("limit", limit)
        return facets.count(facets.survey(self.store.sample, _filter(where)), listed, limit)

    def search(
        self,
        query: Any,
        k: int = 10,
        *,
        recall: float = 0.95,
        where: Where = None,
        subset: Iterable[str] | None = None,
        candidates: int | None = None,
        text: str | None = None,
        per_document: int = 1,
        group_by: str | None = None,
        context: int = 0,
        offset: int = 0,
        min_score: float | None = None,
    ) -> list[Hit]:
        """The k best hits for a (tokens, dim) query, best first. By default, one for each document.

        `recall` is the share of the exact top k to find on average; 1.0 scores every document.
        `candidates` fixes the shortlist's length instead. `where` and `subset` apply first, so k hits come
        back if k match. With the query's `text` the search is hybrid: it counts shared words too.

        `per_document` allows that many passages of a document as separate hits. With `group_by`, that limit
        is on each value of a metadata key instead. `context` gives each hit's text again, with that many
        passages on each side. `offset` skips the hits of earlier pages of the same k, and `min_score` drops
        the hits that score less.
        """
        search = _search(k, recall, where, subset, candidates)
        search.texts = None if text is None else self._texts([text], 1)
        searcher = self._searcher(search, per_document, group_by, context, offset, min_score)
        if searcher.selection.is_plain:
            return searcher.plain(self._prepare(query))[0]
        return searcher.selected(self._queries(token_sets, [query], [None]), self._prepare, 1)[0]

    def search_many(
        self,
        queries: Iterable[Any],
        k: int = 10,
        *,
        recall: float = 0.95,
        where: Where = None,
        subset: Iterable[str] | None = None,
        candidates: int | None = None,
        texts: Iterable[str] | None = None,
        per_document: int = 1,
        group_by: str | None = None,
        context: int = 0,
        offset: int = 0,
        min_score: float | None = None,
    ) -> list[list[Hit]]:
        """`search` for each query, over the index's threads."""
        search = _search(k, recall, where, subset, candidates)
        searcher = self._searcher(search, per_document, group_by, context, offset, min_score)
        plain = searcher.selection.is_plain
        checked = self._queries(self._validate if plain else token_sets, queries, None)
        search.texts = None if texts is None else self._texts(texts, len(checked))
        if not len(checked):
            return []
        return searcher.plain(checked) if plain else searcher.selected(checked, self._prepare, self._threads)

    def _prepare(self, query: Any) -> TokenSets:
        return self._validate([query], "the query", names=[None])

    def _searcher(
        self,
        search: Search,
        per_document: int,
        group_by: str | None,
        context: int,
        offset: int,
        min_score: float | None,
    ) -> Searcher:
        if group_by is not None and not (isinstance(group_by, str) and group_by):
            raise ValueError(f"group_by is {group_by!r:.60}, but must be the name of a metadata key")
        if min_score is not None and not (isinstance(min_score, Real) and min_score == min_score):
            raise ValueError(f"min_score is {min_score!r:.60}, but must be a number")
        if check_count("context", context, least=0) > MAX_CONTEXT:
            raise ValueError(
                f"context is {context:,}, past the limit of {MAX_CONTEXT}: get the whole document instead"
            )
        counts = check_count("offset", offset, least=0), check_count("per_document", per_document)
        return Searcher(
            self.store, search, HitSelection(search.k, *counts, group_by), int(context), min_score
        )

    def explain(self, query: Any, id: str, *, passage: int | None = None) -> list[Match]:
        """For each query token, its best match in the document's best passage, or in `passage`."""
        if passage is None:
            if (document := self.get(id)) is None:
                raise ValueError(f"there is no document {id!r} in this index")
            (tokens,) = self._queries(token_sets, [query], [None]).arrays
            passage = int(maxsim(tokens, [each.vectors for each in document.passages]).argmax())
        return self.explain_many(query, [(id, passage)])[0]

    def explain_many(self, query: Any, passages: Iterable[tuple[str, int]]) -> list[list[Match]]:
        """`explain` for each (id, passage), such as a search's hits. They are read together."""
        checked, explained = self._queries(token_sets, [query], [None]), []
        places = ((check_id(id), check_count("passage", passage, least=0)) for id, passage in passages)
        for batch in batched(places, _EXPLAINED):
            found = []
            for (id, passage), stored in zip(batch, self.store.passages(batch, True), strict=True):
                if (
                    stored is None or stored.vectors.shape[1] != checked.dim
                ):  # the index may have been replaced
                    raise ValueError(f"there is no document {id!r} with a passage {passage} in this index")
                found.append(stored.vectors)
            explained += align(checked.arrays[0], TokenSets.trusted(found, checked.dim))
        return explained

    def _queries(
        self, validate: Callable[..., Any], queries: Iterable[Any], names: list[None] | None
    ) -> TokenSets:
        return validate(queries, "the query", dim=self.store.dim, holder="this index holds", names=names)

    def _texts(self, texts: Iterable[str], count: int) -> list[str]:
        if isinstance(texts, str) or len(listed := list(texts)) != count:
            raise ValueError(f"texts must be a list with one string for each of the {count} queries")
        for text in listed:
            if not isinstance(text, str):
                raise ValueError(f"a query's text is of type {type(text).__name__}: give a string")
        return listed

    def optimize(self) -> None:
        """Compact and retrain now. Never needed for correctness."""
        self.store.optimize(None)

    def refold(self, *, repetitions: int, buckets: int, block: int) -> None:
        """Fold the stored tokens again with an encoder of this shape, and keep to it from now on."""
        if (dim := self.store.dim) is None:
            raise ValueError("this index is empty: add documents before choosing a shape")
        self.store.optimize(Encoder(dim, repetitions=repetitions, buckets=buckets, block=block).shape)

    def check(self) -> None:
        """Verify everything stored against its checksums, and raise DamagedIndexError naming a bad file."""
        self._with_backup("checked").check()

    def backup(self, folder: str | os.PathLike[str]) -> None:
        """Copy the latest commit to a new folder, verifying it on the way. Writers need not stop."""
        self._with_backup("backed up").backup(folder)

    def _with_backup(self, action: str) -> Store:
        if not self.capabilities.backup:
            raise ValueError(f"an index in a database is {action} with that database's own tools")
        return self.store

    @property
    def model(self) -> dict[str, Any] | None:
        """A copy of what `bind_model` stored."""
        return deepcopy(self.store.model)

    def bind_model(self, model: dict[str, Any]) -> dict[str, Any]:
        """Record which model made the vectors, unless the index has a record. Returns the stored one."""
        try:
            model = plain(model)
        except ValueError as error:
            raise ValueError(f"the model's note cannot be stored as JSON: {error}") from None
        return deepcopy(self.store.bind_model(model))

    @property
    def sources(self) -> Sources:
        """The files and folders that `Retriever.sync` remembers, each with the choices given for it."""
        return deepcopy(self.store.sources)

    def info(self) -> dict[str, Any]:
        """Counts, settings, bytes, the SIMD path that this CPU runs, and the device if there is one."""
        return (
            deepcopy(self.store.info())
            | {"kernels": ISA.name}
            | ({"device": str(self._device)} if self._device else {})
        )

    def close(self) -> None:
        if (store := self._store) is not None:
            store.close()
        self._store = None

    def __len__(self) -> int:
        return self.store.count()

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str) and self.store.get([id], False)[0] is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _filter(where: Where) -> filters.Filter | None:
    return None if where is None else filters.parse(where)


def _chosen(verb: str, ids: Iterable[str] | None, where: Where) -> tuple[IdSet | None, filters.Filter | None]:
    test = _filter(where)
    if ids is None and (test is None or filters.constant(test)):
        raise ValueError(
            f"nothing says what to {verb}: give ids, or a filter that tests something. "
            "An empty $and, $all, $nin, $prefix or dictionary matches every document"
        )
    return None if ids is None else IdSet(id_list(ids, "ids")), test


def _search(
    k: int, recall: float, where: Where, subset: Iterable[str] | None, candidates: int | None
) -> Search:
    return Search(
        check_count("k", k),
        check_recall(recall),
        _filter(where),
        None if subset is None else IdSet(id_list(subset, "subset")),
        None if candidates is None else check_count("candidates", candidates),
    )
