"""A LangChain vector store and a LangChain retriever, each over a `latefold.Retriever`."""

import asyncio
import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ..core.batches import id_list
from ..core.extras import require
from ..core.text import is_blank
from ..retriever import Retriever
from .search_options import combined, reusable

require("langchain_core", extra="langchain")

from langchain_core.documents import Document  # noqa: E402
from langchain_core.retrievers import BaseRetriever  # noqa: E402
from langchain_core.runnables import RunnableSerializable  # noqa: E402
from langchain_core.vectorstores import VectorStore, VectorStoreRetriever  # noqa: E402
from pydantic import ConfigDict, field_validator  # noqa: E402

Scored = list[tuple[Document, float]]


class LatefoldVectorStore(VectorStore):
    """A search takes `Retriever.search`'s options, and `filter` as another name for `where`.

    The async methods are LangChain's own, which run these on a thread.
    """

    def __init__(self, retriever: Retriever) -> None:
        if not isinstance(retriever, Retriever):
            raise ValueError(f"retriever is a {type(retriever).__name__}, but must be a latefold.Retriever")
        self.retriever = retriever

    @classmethod
    def from_texts(  # type: ignore[override]
        cls,
        texts: Iterable[str],
        embedding: None = None,
        metadatas: Iterable[dict[str, Any]] | None = None,
        *,
        ids: Iterable[str | None] | None = None,
        retriever: Retriever | None = None,
    ) -> Self:
        """Add texts to `retriever`, or to a new index in memory."""
        if embedding is not None:
            raise ValueError(
                "an embedding gives one vector for a text, and latefold needs one for each token: "
                "pass None, and choose the model with retriever=latefold.Retriever(model=...)"
            )
        store = cls(Retriever() if retriever is None else retriever)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(  # type: ignore[override]
        self,
        texts: Iterable[str],
        metadatas: Iterable[dict[str, Any]] | None = None,
        **options: Any,
    ) -> list[str]:
        """`add_documents` for plain texts. LangChain's own would drop the texts beyond the last id."""
        if isinstance(texts, str):
            raise ValueError("texts is a single string: give a list of texts")
        texts = list(texts)
        entries = _one_each("metadatas", metadatas, len(texts))
        documents = [Document(text, metadata=entry or {}) for text, entry in zip(texts, entries, strict=True)]
        return self.add_documents(documents, **options)

    def add_documents(  # type: ignore[override]
        self,
        documents: Iterable[Document],
        *,
        ids: Iterable[str | None] | None = None,
        batch_size: int | None = None,
    ) -> list[str]:
        """Add or replace documents, all or none, and return their ids.

        One without an id is named after its contents. `batch_size`, which LangChain's `index` passes, has no
        effect: latefold makes its own batches.
        """
        documents = list(documents)
        added: list[str] = []
        named: dict[str, tuple[str, dict[str, Any]]] = {}
        for position, id in enumerate(_one_each("ids", ids, len(documents))):
            document = documents[position]
            if is_blank(document.page_content):
                raise ValueError(f"the document at position {position} has no page_content: leave it out")
            contents = document.page_content, document.metadata
            added.append(id := (document.id or _digest(contents)) if id is None else id)
            if named.setdefault(id, contents) != contents:
                raise ValueError(f"the id {id!r} is given to two different documents")
        texts = (text for text, _ in named.values())
        self.retriever.add(list(named), texts, metadata=(metadata for _, metadata in named.values()))
        return added

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """The whole text of each document that exists, in order."""
        found = self.retriever.index.get_many(dict.fromkeys(id_list(ids, "ids")), vectors=False)
        return [Document(each.text or "", id=each.id, metadata=each.metadata) for each in found if each]

    def delete(self, ids: Iterable[str] | None = None, **filters: Any) -> bool:
        """Delete the documents that are among `ids` and match `filter`. With neither, it refuses."""
        self.retriever.delete(ids, **combined(filters))
        return True

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        return [document for document, _ in self.similarity_search_with_score(query, k, **options)]

    def similarity_search_with_score(self, query: str, k: int = 4, **options: Any) -> Scored:
        """Each hit's passage, or its context if that is asked for, with its score. Higher is better."""
        scored = []
        for hit in self.retriever.search(query, k, **combined(options)):
            metadata = hit.metadata | ({"latefold_headings": list(hit.headings)} if hit.headings else {})
            scored.append((Document(hit.context or hit.text or "", id=hit.id, metadata=metadata), hit.score))
        return scored

    def _similarity_search_with_relevance_scores(self, query: str, k: int = 4, **options: Any) -> Scored:
        """LangChain wants 0 to 1, so each score is divided by that of a text with the query's own vectors."""
        scored = self.similarity_search_with_score(query, k, **options)
        perfect = np.square(self.retriever.load_model().queries([query])[0]).sum()
        return [(document, float(np.clip(score / perfect, 0, 1))) for document, score in scored]

    async def _asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **options: Any
    ) -> Scored:
        return await asyncio.to_thread(self._similarity_search_with_relevance_scores, query, k, **options)

    def as_retriever(self, **fields: Any) -> VectorStoreRetriever:
        """A retriever whose filter a call can narrow, but not replace as it can LangChain's own."""
        tags = fields.pop("tags", None) or self._get_retriever_tags()
        return LatefoldVectorStoreRetriever(vectorstore=self, tags=tags, **fields)


class _NarrowingRetriever(BaseRetriever):
    """Options given later override `search_kwargs`, but every filter and subset applies."""

    model_config = ConfigDict(extra="forbid")  # or a misplaced filter would be silently dropped

    search_kwargs: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    fixed_kwargs: dict[str, Any] = {}  # noqa: RUF012 (the filter and subset that no configuration replaces)

    _reusable = field_validator("search_kwargs")(reusable)

    def _options(self, given: dict[str, Any]) -> dict[str, Any]:
        options = combined(self.fixed_kwargs, self.search_kwargs, given)
        options.pop("verbose", None)  # LangChain's own, which it passes on
        return options

    def bind(self, **options: Any) -> Self:
        """A copy with these options. LangChain's own binding would let a call replace a bound filter."""
        return self.model_copy(update={"search_kwargs": self._options(reusable(options))})

    def configurable_fields(self, **fields: Any) -> RunnableSerializable[str, list[Document]]:
        """A run's configuration can replace `search_kwargs`, so their filter is first set apart."""
        fixed = {name: value for name, value in self._options({}).items() if name in ("where", "subset")}
        return BaseRetriever.configurable_fields(self.model_copy(update={"fixed_kwargs": fixed}), **fields)

    async def _aget_relevant_documents(self, query: str, **options: Any) -> list[Document]:  # type: ignore[override]
        return await asyncio.to_thread(self._get_relevant_documents, query, **options)


class LatefoldVectorStoreRetriever(_NarrowingRetriever, VectorStoreRetriever):
    """What `LatefoldVectorStore.as_retriever` returns."""

    model_config = _NarrowingRetriever.model_config  # pydantic would take the last base's
    allowed_search_types: ClassVar[Collection[str]] = ("similarity", "similarity_score_threshold")

    def _get_relevant_documents(self, query: str, **options: Any) -> list[Document]:  # type: ignore[override]
        return self.vectorstore.search(query, self.search_type, **self._options(options))


class LatefoldRetriever(_NarrowingRetriever):
    """A retriever that puts each score in the metadata. `search_kwargs` are `Retriever.search`'s options."""

    retriever: Retriever
    k: int = 4

    def add_documents(self, documents: Iterable[Document]) -> list[str]:
        """Add or replace documents, and return their ids. One without an id is named after its contents."""
        return LatefoldVectorStore(self.retriever).add_documents(documents)

    def _get_relevant_documents(self, query: str, **options: Any) -> list[Document]:  # type: ignore[override]
        options = {"k": self.k} | self._options(options)
        scored = LatefoldVectorStore(self.retriever).similarity_search_with_score(query, **options)
        for document, score in scored:
            document.metadata["latefold_score"] = score
        return [document for document, _ in scored]


def _one_each(name: str, values: Iterable[Any] | None, count: int) -> list[Any]:
    if values is None:
        return [None] * count
    if isinstance(values, str | dict) or len(listed := list(values)) != count:
        raise ValueError(f"{name} must be a list with one item for each of the {count:,} documents")
    return listed


def _digest(contents: tuple[str, dict[str, Any]]) -> str:
    return hashlib.sha256(json.dumps(contents, sort_keys=True, default=repr).encode()).hexdigest()[:32]
