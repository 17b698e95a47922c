"""Keep from clients the server's paths: those of the index, its model and the source files."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from ..core import filters
from ..core.documents import Document, Metadata

_PATH_KEYS = ("source", "source_folder")
_MAX_FOLDERS = 16  # in one filter, since each is looked up


def is_path(value: object) -> bool:
    return isinstance(value, str) and os.path.isabs(value)


def name(path: str) -> str:
    """A path's last part. Anything else, such as a model's name on the Hub, stays whole."""
    return os.path.basename(path) if is_path(path) else path


def metadata(id: str, fields: Metadata) -> Metadata:
    """`fields`, with only the file's name and no folder, unless the id tells those paths anyway."""
    hidden = {key for key in _PATH_KEYS if is_path(fields.get(key)) and fields[key] not in id}
    shown = {key: value for key, value in fields.items() if key not in hidden} if hidden else fields
    return shown | {"source": name(fields["source"])} if "source" in hidden else shown


def restored(id: str, given: Metadata, stored: Metadata) -> Metadata:
    """A client's metadata, with the whole paths again if the client sent back what it was shown."""
    source, shown = given.get("source"), metadata(id, stored)
    if source == shown.get("source"):
        return given | {key: stored[key] for key in _PATH_KEYS if stored.get(key) != shown.get(key)}
    if is_path(source) and str(source) not in id:
        raise ValueError(
            f"document {id!r} has an absolute path as its source, which only files that were "
            "indexed on the server may have: use another key, a relative path or a URL"
        )
    return given


def check_update(values: Metadata, unset: list[str], selected: Iterable[Document]) -> None:
    """Refuse an update that would tie a document to a file of the server's, or cut one off from its file."""
    if is_path(values.get("source")):
        raise ValueError("an update may not set source to an absolute path: use a relative path or a URL")
    if any(key.partition(".")[0] == "source" for key in [*values, *unset]):
        for document in selected:
            if is_path(document.metadata.get("source")):
                raise ValueError(
                    f"document {document.id!r} came from a file on the server, so an update may not change "
                    "its source: leave that key out"
                )


def check_filter(where: dict[str, Any] | None, is_public: Callable[[str], bool]) -> dict[str, Any] | None:
    """A client's filter, unless it tests a range of paths, which could spell one out.

    A prefix may be a folder that `is_public`.
    """
    pending, folders = [] if where is None else [filters.parse(where)], set[str]()
    while pending:
        match pending.pop():
            case filters.And(parts) | filters.Or(parts):
                pending += parts
            case filters.Not(part):
                pending.append(part)
            case filters.Compare(key, operator, bound) if key in _PATH_KEYS and is_path(bound.value):
                if len(folders := folders | {bound.value}) > _MAX_FOLDERS:
                    raise ValueError(f"the filter is past the limit of {_MAX_FOLDERS} folders: use $in")
                if not (operator == "$prefix" and bound.value.endswith(os.sep) and is_public(bound.value)):
                    raise ValueError(
                        f"a filter may not compare {key} with a range of paths, or with a prefix that is not "
                        f"a folder in some document's id, ending in {os.sep}: use $eq or $in"
                    )
    return where


def redact(error: object, redactions: dict[str, str]) -> str:
    """An error's text, with each private path replaced as `redactions` says."""
    text = str(error)
    for path in sorted(redactions, key=len, reverse=True):  # one may lie inside another
        text = text.replace(path, redactions[path])
    return text
