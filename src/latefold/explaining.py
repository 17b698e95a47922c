"""Why a hit scored as it did: from matched tokens back to words in a text, or to patches of a page."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from . import models
from .core.documents import Hit, Match
from .index import Index
from .ingest.previews import Preview


class Alignment(NamedTuple):
    """A query token and its best match, as (start, end) in the query and in the hit's text.

    A span is None for a token that the model added, such as the query's padding.
    """

    query_span: models.Span | None
    text_span: models.Span | None
    score: float
    share: float


def alignments(
    index: Index, model: models.LoadedModel, query: str, vectors: np.ndarray, hits: list[Hit]
) -> list[list[Alignment]]:
    """For each hit, one `Alignment` for each of the query's `vectors`."""
    texts = [hit.text for hit in hits if hit.text]
    text_spans = dict(zip(texts, model.spans(texts, "document"), strict=True))
    [query_spans] = model.spans([query], "query")
    asked = [_span(query_spans, token) for token in range(len(vectors))]

    def align(hit: Hit, matches: list[Match]) -> list[Alignment]:
        spans = text_spans[hit.text] if hit.text else []
        _, tokens, scores, shares = zip(*matches, strict=True)
        found = {token: _span(spans, token) for token in set(tokens)}
        return list(map(Alignment, asked, map(found.get, tokens), scores, shares))

    return list(map(align, hits, index.explain_many(vectors, [(hit.id, hit.passage) for hit in hits])))


def _span(spans: models.Spans, token: int) -> models.Span | None:
    return spans[token] if token < len(spans) else None


def heatmaps(
    index: Index, model: models.LoadedModel, query: str, encode: Callable[[], np.ndarray], hits: Iterable[Hit]
) -> list[np.ndarray | None]:
    """A map for each hit that is a page. `encode` gives the query's vectors, and is called only if one is."""
    if isinstance(model, models.TextModel):
        return [None for _ in hits]

    @functools.cache
    def words() -> np.ndarray:
        # The model's own tokens match the same patches whatever is asked.
        vectors, own = encode(), list(map(bool, model.spans([query], "query")[0]))
        return vectors[own] if any(own) else vectors

    def heatmap(hit: Hit) -> np.ndarray | None:
        page = index.get(hit.id) if Preview.of(index.get(hit.id, vectors=False)) else None
        preview = Preview.of(page)
        return preview.heatmap(words(), page.vectors) if page and preview else None

    return list(map(heatmap, hits))
