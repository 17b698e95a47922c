"""Why a hit scored as it did: from matched tokens back to words in a text, or to patches of a page."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from . import models
from .core.documents import Hit, Match, Passage
from .index import Index
from .ingest.pooling import Groups
from .ingest.previews import Preview


class Alignment(NamedTuple):
    """A query token and its best match, as (start, end) in the query and in the hit's text.

    A span is None for a token that the model added, such as the query's padding. A pooled vector stands for
    several tokens, and `text_span` is the one that is spelled as the query's, or else the closest to it.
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
    words = [_word(query, span) for span in asked]

    def align(hit: Hit, matches: list[Match], passage: Passage | None) -> list[Alignment]:
        spans = text_spans[hit.text] if hit.text else []
        _, tokens, scores, shares = zip(*matches, strict=True)
        if groups := Groups.of(passage):
            members = ([_span(spans, token) for token in each] for each in groups.members(vectors, tokens))
            chosen = map(functools.partial(_choose, hit.text or ""), words, members)
            return list(map(Alignment, asked, chosen, scores, shares))
        found = {token: _span(spans, token) for token in set(tokens)}
        return list(map(Alignment, asked, map(found.get, tokens), scores, shares))

    places = [(hit.id, hit.passage) for hit in hits]
    return list(map(align, hits, index.explain_many(vectors, places), index.store.passages(places, False)))


def _span(spans: models.Spans, token: int) -> models.Span | None:
    return spans[token] if token < len(spans) else None


def _word(text: str, span: models.Span | None) -> str | None:
    return span and text[slice(*span)].strip().casefold()


def _choose(text: str, word: str | None, members: list[models.Span | None]) -> models.Span | None:
    """Of a pooled vector's tokens, the query's own word if it is one of them, and else the first."""
    return max(members, key=lambda span: bool(word) and _word(text, span) == word, default=None)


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
