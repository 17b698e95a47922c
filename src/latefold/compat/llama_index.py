"""A LlamaIndex retriever and a LlamaIndex reranker, each over a `latefold.Retriever`."""

import asyncio
from typing import Any

from ..core.documents import Hit
from ..core.extras import require
from ..core.text import is_blank
from ..retriever import Retriever
from .search_options import combined, reusable

require("llama_index.core", extra="llama-index")

from llama_index.core.callbacks import CallbackManager  # noqa: E402
from llama_index.core.postprocessor.types import BaseNodePostprocessor  # noqa: E402
from llama_index.core.retrievers import BaseRetriever  # noqa: E402
from llama_index.core.schema import (  # noqa: E402
    MetadataMode,
    NodeRelationship,
    NodeWithScore,
    QueryBundle,
    RelatedNodeInfo,
    TextNode,
)
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters  # noqa: E402
from pydantic import ConfigDict, Field  # noqa: E402

_OPERATORS = {
    "==": "$eq",
    "!=": "$ne",
    "<": "$lt",
    "<=": "$lte",
    ">": "$gt",
    ">=": "$gte",
    "in": "$in",
    "nin": "$nin",
    "all": "$all",
    # A test on a list holds where any of its items passes.
    "any": "$in",
    "contains": "$eq",
}


class LatefoldRetriever(BaseRetriever):
    """The other options are `Retriever.search`'s. With both `filters` and `where`, both apply."""

    def __init__(
        self,
        retriever: Retriever,
        *,
        similarity_top_k: int = 4,
        filters: MetadataFilters | None = None,
        callback_manager: CallbackManager | None = None,
        **options: Any,
    ) -> None:
        super().__init__(callback_manager=callback_manager)
        if "k" in options:
            raise ValueError("k is called similarity_top_k here: pass that instead")
        self.retriever, self.similarity_top_k, self.filters = retriever, similarity_top_k, filters
        self._options = reusable(options)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        options = combined(self._options, {} if self.filters is None else {"where": _where(self.filters)})
        hits = self.retriever.search(query_bundle.query_str, self.similarity_top_k, **options)
        return [NodeWithScore(node=_node(hit), score=hit.score) for hit in hits]

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await asyncio.to_thread(self._retrieve, query_bundle)


class LatefoldRerank(BaseNodePostprocessor):
    """Orders any retriever's nodes by MaxSim with the model of `retriever`, and keeps the best `top_n`.

    Nodes without text, such as pictures, come last and have no score.
    """

    model_config = ConfigDict(extra="forbid")

    retriever: Retriever = Field(exclude=True)
    top_n: int | None = Field(default=None, ge=1)

    @classmethod
    def class_name(cls) -> str:
        return "LatefoldRerank"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise ValueError("reranking needs the query: pass query_str or query_bundle")
        texts = [each.node.get_content(MetadataMode.EMBED) for each in nodes]
        with_text = [position for position, text in enumerate(texts) if not is_blank(text)]
        ranked = self.retriever.rerank(query_bundle.query_str, [texts[position] for position in with_text])
        scores = {with_text[position]: score for position, score in ranked}
        order = [*scores, *(position for position in range(len(nodes)) if position not in scores)]
        return [NodeWithScore(node=nodes[each].node, score=scores.get(each)) for each in order[: self.top_n]]


def _node(hit: Hit) -> TextNode:
    metadata = hit.metadata | ({"latefold_headings": list(hit.headings)} if hit.headings else {})
    return TextNode(
        id_=f"{hit.id}#{hit.passage}",  # LlamaIndex merges nodes that share an id
        text=hit.context or hit.text or "",
        metadata=metadata,
        excluded_embed_metadata_keys=list(metadata),  # so that a reranker reads what the search read
        relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=hit.id)},
    )


def _where(filters: MetadataFilters | MetadataFilter) -> dict[str, Any]:
    if isinstance(filters, MetadataFilters):
        parts = list(map(_where, filters.filters))
        conditions: dict[str, Any] = {
            "and": {"$and": parts},
            "or": {"$or": parts},
            "not": {"$not": {"$or": parts}},
        }
        return conditions[filters.condition or "and"]
    if not isinstance(filters, MetadataFilter):
        raise ValueError(f"filters is a {type(filters).__name__}: give MetadataFilters, or pass it as where")
    if filters.operator not in _OPERATORS:
        raise ValueError(
            f"the filter on {filters.key!r} uses {filters.operator.value!r}, which latefold does not have: "
            f"use one of {', '.join(_OPERATORS)}"
        )
    if filters.value is None:  # latefold would match a missing key, and LlamaIndex would not
        raise ValueError(
            f"the filter on {filters.key!r} has no value: give one, or use where to test for None"
        )
    return {filters.key: {_OPERATORS[filters.operator]: filters.value}}
