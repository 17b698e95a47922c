"""What an index holds from some files and folders. It is read from the documents, so it is never stale."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..core.batches import batched
from ..index import LOOKUP, Index
from .file_keys import content_of, is_intact, note_of
from .source_file import SourceFile
from .sources import source_filter


class Held(NamedTuple):
    id: str
    stamp: object  # of the file that gave it, or None if it has been edited in the index
    documents: object  # that the file gave then


class Holdings:
    def __init__(self, index: Index | None, roots: Iterable[str]) -> None:
        self.by_source: dict[str, list[Held]] = defaultdict(list)
        self.unnoted: dict[str, str] = {}  # ids by content, of the documents that no filter finds by it
        self.precomputed: Counter[str] = Counter()  # documents, by source
        if index is None:
            return
        wheres = ({"$or": list(map(source_filter, some))} for some in batched(roots, LOOKUP))
        ids = dict.fromkeys(id for where in wheres for id in index.ids(where=where))
        for stored in filter(None, index.get_many(ids, vectors=False)):
            if not isinstance(source := stored.metadata.get("source"), str):
                continue
            note = note_of(stored.metadata)
            stamp = note.get("stamp") if is_intact(stored) else None
            self.by_source[source].append(Held(stored.id, stamp, note.get("documents")))
            if "vectors_digest" in stored.metadata:
                self.precomputed[source] += 1
            elif "content" not in note:
                self.unnoted[content_of(stored)] = stored.id

    def current(self, file: SourceFile) -> list[str]:
        """The file's ids, if the index has all of its documents as they are now. Otherwise none."""
        held = [each for each in self.by_source.get(file.path, ()) if each.stamp == file.stamp]
        return [each.id for each in held] if held and held[0].documents == len(held) else []
