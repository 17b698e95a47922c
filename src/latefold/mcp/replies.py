"""What an agent is told of documents and of the index. Each part is bounded, since its context is small."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

from ..core import facets, filters
from ..core.documents import Hit, Metadata
from ..ingest.file_keys import FILE_KEYS

Json = dict[str, Any]

_INTERNAL = {FILE_KEYS, "vectors_digest"}
_TOLD_BY_PATH = {"source_folder", "source_name", "source_type"}
_CITED = {"source", "source_modified", "page", "slide", "message", "sheet", "row"}
_HIT_TEXT, _HIT_METADATA = 2_000, 500  # characters. A passage of the default length fits
_VALUES, _VALUE_LENGTH = 10, 200


def encode(reply: object) -> str:
    """JSON, so that no document's text can pass for another hit."""
    return json.dumps(reply, ensure_ascii=False, separators=(",", ":"))


def citation(id: str, metadata: Metadata, room: int = _HIT_METADATA) -> Json:
    """Where a document came from, and as much of its other metadata as fits in `room` characters."""
    cited: Json = {"id": id}
    for key, value in metadata.items():
        if key in _INTERNAL or key in _TOLD_BY_PATH or (key, value) == ("source", id):
            continue
        size = len(encode({key: value}))
        if key in _CITED and size <= _HIT_METADATA:
            cited[key] = value
        elif size <= room:
            cited.setdefault("metadata", {})[key] = value
            room -= size
        else:
            cited["metadata_left_out"] = cited.get("metadata_left_out", 0) + 1
    return cited


def hit(found: Hit) -> Json:
    row = citation(found.id, found.metadata) | {"passage": found.passage, "score": round(found.score, 2)}
    if found.headings:
        row["headings"] = found.headings
    if text := (found.text or "").strip():
        row["text"] = text[:_HIT_TEXT]
    if len(text) > _HIT_TEXT:
        row["truncated"] = True
    return row


def common_folder(documents: Iterable[Metadata]) -> str | None:
    """The deepest folder that all their files lie below, or None if none came from a file."""
    sources = (str(metadata.get("source")) for metadata in documents)
    folders = [os.path.dirname(source) for source in sources if os.path.isabs(source)]
    return os.path.commonpath(folders) if folders else None


def metadata_keys(sample: facets.Sample) -> Json:
    """The commonest keys, nested ones by their dotted paths, each with a summary of its values."""
    keys = Counter(key for metadata in sample.metadata.values() for key in _keys(metadata))
    counted = facets.count(sample, [key for key, _ in keys.most_common(facets.MAX_KEYS)], sys.maxsize)
    return {key: _summary(key, pairs) for key, pairs in counted.values.items() if pairs}


def _keys(metadata: Metadata) -> list[str]:
    own = (item for item in metadata.items() if item[0] not in _INTERNAL and item[0] != "source")
    return list(dict.fromkeys(path for item in own for path in filters.paths(*item)))


def _summary(key: str, pairs: list[tuple[Any, int]]) -> Json:
    """The range of many numbers or of the files' dates, and otherwise the commonest values."""
    values = [value for value, _ in pairs]
    kinds = {filters.scalar(value).type for value in values}
    if (kinds == {"number"} and len(values) > _VALUES) or (key, kinds) == ("source_modified", {"string"}):
        return {"min": min(values), "max": max(values)}
    short = [pair for pair in pairs if len(str(pair[0])) <= _VALUE_LENGTH]
    return {"distinct": len(values), "commonest": short[:_VALUES]}
