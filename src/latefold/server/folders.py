"""The folders that a client may narrow a search to: those whose paths some id tells anyway."""

import os
from collections import Counter

from ..core.facets import Sample, survey
from ..core.filters import Compare, scalar
from ..index import Index
from . import privacy

_REMEMBERED = 1024


class PublicFolders:
    """Tells whether a folder is public. One that has been stays so, since a client may have seen it."""

    def __init__(self, index: Index) -> None:
        self._index, self._known = index, set[str]()

    def is_public(self, folder: str) -> bool:
        if folder in self._known:
            return True
        found = _public(survey(self._index.store.sample, Compare("source", "$prefix", scalar(folder))))
        if found:
            self._known = {folder} | (self._known if len(self._known) < _REMEMBERED else set())
        return bool(found)


def _public(sample: Sample) -> set[str]:
    """The folders of the files whose ids tell their paths. Each ends with a separator."""
    sources = ((id, fields.get("source")) for id, fields in sample.metadata.items())
    return {_folder(str(source)) for id, source in sources if privacy.is_path(source) and str(source) in id}


def choices(sample: Sample, limit: int) -> list[tuple[str, int]]:
    """The subfolders of the deepest folder that holds all the files, with their numbers of documents."""
    if not (known := _public(sample)):
        return []
    root = _folder(os.path.commonprefix(list(known)))  # noqa: RUF071 (it is cut at a separator)

    def child(path: str) -> str:
        return path[: path.find(os.sep, len(root)) + 1]

    offered = set(map(child, known - {root}))
    sources = (fields.get("source") for fields in sample.metadata.values())
    counts = Counter(child(source) for source in sources if isinstance(source, str))
    return sorted(((path, counts[path]) for path in offered), key=lambda item: (-item[1], item[0]))[:limit]


def _folder(path: str) -> str:
    return path[: path.rfind(os.sep) + 1]
