"""A stored document for the reading view: a run of its passages, and the parts of its file on either side."""

from typing import Any

from ..core.documents import Hit
from ..ingest.parts import neighbors
from ..ingest.previews import Preview
from ..retriever import Retriever
from . import privacy, schemas

_EXPLAINED = 4  # passages on each side of the one that was asked for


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
        **neighbors(retriever.index, id),
    }


def heatmap_json(heatmap: Any) -> list[list[float]] | None:
    return None if heatmap is None else heatmap.astype(float).round(3).tolist()
