"""The filter arguments that the tools share, and the filter that they make."""

import os
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from ..index import Where
from ..ingest.sources import source_filter

InPath = Annotated[
    str | None, Field(description="Only this file, or the files in and below this folder: an absolute path")
]
Types = Annotated[list[str] | None, Field(description='Only files with these endings, such as ["pdf", "md"]')]
After = Annotated[
    str | None, Field(description="Only files last changed at or after this time, such as 2025-03-01 (UTC)")
]
Before = Annotated[str | None, Field(description="Only files last changed before this time")]
Conditions = Annotated[
    dict[str, Any] | None,
    Field(
        description='A filter on any metadata, such as {"author": "Kim", "year": {"$gte": 2020}}. It takes '
        "$eq, $ne, $in, $nin, $all, $lt, $lte, $gt, $gte, $prefix, $exists, $and, $or and $not"
    ),
]


def combined(path: InPath, types: Types, after: After, before: Before, where: Conditions) -> Where:
    """One filter that asks for all that was given, or None."""
    parts = [where] if where else []
    if path:
        if not os.path.isabs(whole := os.path.expanduser(path)):
            raise ValueError(f"path is {path!r:.200}, but must be absolute: info lists the index's folders")
        parts.append(source_filter(os.path.normpath(whole)))
    if types:
        parts.append({"source_type": {"$in": [each.lower().lstrip("*.") for each in types]}})
    if after:
        parts.append({"source_modified": {"$gte": _time("modified_after", after)}})
    if before:
        parts.append({"source_modified": {"$lt": _time("modified_before", before)}})
    return {"$and": parts} if parts else None


def _time(name: str, text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(
            f"{name} is {text!r:.60}, but must be a date or time such as 2025-03-01 or 2025-03-01T14:00+01:00"
        ) from None
