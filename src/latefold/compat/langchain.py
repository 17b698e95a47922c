"""A LangChain retriever over a `latefold.Retriever`."""

import asyncio
import hashlib
import json
from collections.abc import Iterable
from typing import Any

from ..core.batches import id_list
from ..core.extras import require
from ..core.text import is_blank
from ..retriever import Retriever

require("langchain_core", extra="langchain")

from langchain_core.documents import Document  # noqa: E402
from langchain_core.retrievers import BaseRetriever  # noqa: E402
from pydantic import ConfigDict  # noqa: E402


class LatefoldRetriever(BaseRetriever):
    """`search_kwargs` are `Retriever.search`'s options.

    Those given to `invoke` override them, except for `where` and `subset`, which can only narrow the search.
    """

    model_config = ConfigDict(extra="forbid")  # or a misplaced filter would be silently dropped

    retriever: Retriever
    k: int = 4
    search_kwargs: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)

    def add_documents(self, documents: Iterable[Document]) -> list[str]:
        """Add or replace documents, and return their ids. One without an id is named after its contents."""
        ids: list[str] = []
        named: dict[str, Document] = {}
        for position, document in enumerate(documents):
            if is_blank(document.page_content):
                raise ValueError(f"the document at position {position} has no page_content: leave it out")
            ids.append(id := document.id or _digest(document))
            if named.setdefault(id, document) != document:
                raise ValueError(f"the id {id!r} is given to two different documents")
        texts = (document.page_content for document in named.values())
        self.retriever.add(list(named), texts, metadata=(document.metadata for document in named.values()))
        return ids

    def _get_relevant_documents(self, query: str, **options: Any) -> list[Document]:  # type: ignore[override]
        options.pop("verbose", None)  # LangChain's own, which it passes on
        hits = self.retriever.search(query, **_combined({"k": self.k, **self.search_kwargs}, options))
        return [
            Document(hit.text or "", id=hit.id, metadata=hit.metadata | {"latefold_score": hit.score})
            for hit in hits
        ]

    async def _aget_relevant_documents(self, query: str, **options: Any) -> list[Document]:  # type: ignore[override]
        return await asyncio.to_thread(self._get_relevant_documents, query, **options)


def _combined(fixed: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    options = fixed | given
    wheres, subsets = (
        [each[name] for each in (fixed, given) if each.get(name) is not None] for name in ("where", "subset")
    )
    if wheres:
        options["where"] = {"$and": wheres} if len(wheres) > 1 else wheres[0]
    if subsets:
        options["subset"] = set.intersection(*(set(id_list(each, "subset")) for each in subsets))
    return options


def _digest(document: Document) -> str:
    contents = json.dumps([document.page_content, document.metadata], sort_keys=True, default=repr)
    return hashlib.sha256(contents.encode()).hexdigest()[:32]
