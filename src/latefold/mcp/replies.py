"""What an agent is told of documents and of the index. Each part is bounded, since its context is small."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from ..core import filters
from ..core.documents import Hit, Metadata
from ..ingest.file_keys import FILE_KEYS

Json = dict[str, Any]

_INTERNAL = {FILE_KEYS, "vectors_digest"}
_TOLD_BY_PATH = {"source_folder", "source_name", "source_type"}
_CITED = {"source", "source_modified", "page", "slide", "sheet", "row"}
_HIT_TEXT, _HIT_METADATA = 2_000, 500  # characters. A passage of the default length fits
_KEYS, _VALUES, _VALUE_LENGTH = 40, 10, 200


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


def metadata_keys(documents: Iterable[Metadata]) -> Json:
    """The commonest keys, nested ones by their dotted paths, each with a summary of its values."""
    holders: Counter[str] = Counter()
    values: defaultdict[str, Counter[filters.Scalar]] = defaultdict(Counter)
    for metadata in documents:
        own = (filters.paths(*item) for item in metadata.items() if item[0] not in _INTERNAL)
        for key in dict.fromkeys(chain.from_iterable(own)):
            if key != "source" and (held := filters.values_of(metadata, key)):
                holders[key] += 1
                values[key].update(dict.fromkeys(held, 1))
    commonest = holders.most_common(_KEYS)
    return {key: {"documents": count} | _summary(key, values[key]) for key, count in commonest}


def _summary(key: str, counts: Counter[filters.Scalar]) -> Json:
    """The range of many numbers or of the files' dates, and otherwise the commonest values."""
    kinds = {each.type for each in counts}
    if (kinds == {"number"} and len(counts) > _VALUES) or (key, kinds) == ("source_modified", {"string"}):
        return {"min": min(counts).value, "max": max(counts).value}
    pairs = ([each.value, count] for each, count in counts.most_common())
    short = (pair for pair in pairs if len(str(pair[0])) <= _VALUE_LENGTH)
    return {"distinct": len(counts), "commonest": list(islice(short, _VALUES))}
