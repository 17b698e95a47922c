"""The files and folders that an index follows, and the choices that it remembers for each.

A path's choices also hold for everything below it, unless a path there has its own.
"""

import json
import os
from collections.abc import Container, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .. import readers
from ..core.documents import Metadata
from ..core.metadata import plain
from ..index import Index
from ..stores.protocol import Sources
from .file_keys import RESERVED
from .walk import Rules

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
MAX_BYTES = 60_000  # of JSON. A database reads it on each call, and Milvus holds 64 KiB of settings


@dataclass(frozen=True)
class Choices:
    """How a file is turned into documents."""

    prefix: str
    columns: readers.Columns
    metadata: Metadata

    @cached_property
    def spelling(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)


def located(paths: Paths) -> list[str]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    for path in listed:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise ValueError(f"{path!r:.60} is not a path: give a file's or a folder's")
    return [str(readers.locate(os.path.expanduser(path))) for path in listed]


def given(
    prefix: str | None, columns: readers.Columns | None, exclude: Iterable[str], metadata: Metadata | None
) -> dict[str, Any]:
    """Validate a sync's options, and return those that were given."""
    if not isinstance(prefix, str | None):
        raise ValueError(f"prefix is {prefix!r:.60}, but must be a string")
    if not isinstance(columns, readers.Columns | None):
        raise ValueError(f"columns is {columns!r:.60}, but must be a latefold.Columns")
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    for pattern in patterns:
        try:
            Rules.of("", [pattern])
        except (ValueError, TypeError):
            raise ValueError(f"cannot exclude {pattern!r:.60}: give a pattern as in a .gitignore") from None
    try:
        metadata = None if metadata is None else plain(metadata)
    except ValueError as error:
        raise ValueError(f"metadata cannot be stored as JSON: {error}") from None
    if taken := RESERVED.intersection(metadata or ()):
        raise ValueError(f"latefold sets the metadata key {min(taken)!r} itself: choose another")
    options = {"prefix": prefix, "columns": columns and asdict(columns), "exclude": patterns or None}
    return plain(
        {name: each for name, each in (options | {"metadata": metadata}).items() if each is not None}
    )


def updated(remembered: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """A source's choices after these options. Patterns and keys add up, so that none is lost by oversight."""
    choices = remembered | options
    if "exclude" in options:
        patterns = [*remembered.get("exclude", ()), *options["exclude"]]
        while "" in patterns:
            del patterns[: patterns.index("") + 1]
        choices["exclude"] = list(dict.fromkeys(reversed(patterns)))[::-1]
    if options.get("metadata"):
        choices["metadata"] = remembered.get("metadata", {}) | options["metadata"]
    return choices


def lineage(path: str) -> Iterator[str]:
    """The path, and then each folder above it."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def nearest(path: str, paths: Container[str]) -> str | None:
    """The innermost of these paths that is this one or lies above it."""
    return next((each for each in lineage(path) if each in paths), None)


def choices_for(path: str, sources: Sources) -> Choices:
    merged: dict[str, Any] = {"metadata": {}}
    for each in reversed(list(lineage(path))):
        own = sources.get(each, {})
        merged |= own | {"metadata": merged["metadata"] | own.get("metadata", {})}
    columns = readers.Columns(**{"text": []} | merged.get("columns", {}))
    return Choices(merged.get("prefix", ""), columns, merged["metadata"])


def exclusions_for(path: str, sources: Sources) -> list[Rules]:
    """The patterns of a source, and of those above it that do not exclude the source itself."""
    rules = [
        Rules.of(each, lines) for each in lineage(path) if (lines := sources.get(each, {}).get("exclude"))
    ]
    return [each for each in reversed(rules) if not each.patterns.match_file(path[each.start :] + os.sep)]


def source_filter(path: str | Path) -> dict[str, Any]:
    """A filter for the documents that came from this file, or from files below this folder."""
    return {"$or": [{"source": str(path)}, {"source": {"$prefix": os.path.join(path, "")}}]}


def remember(index: Index, changed: Sources) -> bool:
    """Store these sources' choices, unless that would pass the limit."""

    def edit(held: Sources) -> Sources:
        return held | changed if len(json.dumps(held | changed)) <= MAX_BYTES else held

    if (edited := edit(held := index.sources)) != held:
        index.store.change_sources(edit)
    return edited == held | changed


def forget(index: Index, paths: Container[str]) -> None:
    """Stop following these paths, and those below them."""
    if any(nearest(path, paths) for path in index.sources):
        index.store.change_sources(
            lambda held: {path: each for path, each in held.items() if not nearest(path, paths)}
        )
