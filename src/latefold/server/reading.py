"""A stored document for the reading view: a run of its passages, and the parts of its file on either side."""

import re
from typing import Any

from ..core.documents import Hit
from ..index import LOOKUP, Index
from ..ingest.previews import Preview
from ..retriever import Retriever
from . import privacy, schemas

_EXPLAINED = 4  # passages on each side of the one that was asked for
_PART = re.compile(r"(.*[#&](?:page|slide|row)=)([0-9]{1,9})", re.DOTALL)


def read(retriever: Retriever, request: schemas.Reading) -> dict[str, Any] | None:
    """The reply, or None if there is no such document."""
    if (document := retriever.index.get(request.id, vectors=False)) is None:
        return None
    id, passages = document.id, document.passages
    at = min(request.passage, len(passages) - 1)  # the file may have shrunk since the search
    numbers = range(max(0, at - request.context), min(len(passages), at + request.context + 1))
    rows: dict[int, dict[str, Any]] = {n: {"passage": n, "text": passages[n].text} for n in numbers}
    heatmap = None
    if request.query:
        near = [Hit(id, 0, {}, passages[n].text, n) for n in numbers if abs(n - at) <= _EXPLAINED]
        for hit, alignments in zip(near, retriever.explain(request.query, near), strict=True):
            rows[hit.passage]["explanation"] = [each._asdict() for each in alignments]
        [heatmap] = retriever.heatmaps(request.query, near[:1])
    return {
        "id": id,
        "metadata": privacy.metadata(id, document.metadata),
        "passages": list(rows.values()),
        "length": len(passages),
        "picture": Preview.of(document) is not None,
        "heatmap": heatmap_json(heatmap),
        "previous": _neighbor(retriever.index, id, -1),
        "next": _neighbor(retriever.index, id, 1),
    }


def heatmap_json(heatmap: Any) -> list[list[float]] | None:
    return None if heatmap is None else heatmap.astype(float).round(3).tolist()


def _neighbor(index: Index, id: str, step: int) -> str | None:
    """The id of the nearest page, slide or row in this direction. Blank ones are not stored."""
    if (match := _PART.fullmatch(id)) is None:
        return None
    stem, number = match[1], int(match[2])
    ids = [f"{stem}{n}" for n in range(number + step, max(-1, number + step * LOOKUP), step)]
    for some in (ids[:1], ids[1:16], ids[16:]):
        if found := next(filter(None, index.get_many(some, vectors=False)), None):
            return found.id
    return None
