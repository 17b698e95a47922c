"""Find stored documents whose vectors a new one can take, since its file was moved, copied or reordered."""

from collections import defaultdict

from ..core.batches import batched
from ..core.documents import Document, Metadata
from ..index import Index
from .file_keys import FILE_KEYS, content_of, note_of, user_keys
from .survey import is_gone
from .sync_plan import SyncPlan, is_renamed

_ASKED = 4096  # digests in one filter


class Donors:
    """For a plan's documents that are not stored as they are."""

    def __init__(self, index: Index, plan: SyncPlan, wanted: list[str]) -> None:
        self.by_content: dict[str, str] = {}  # the id of a document that has it
        self.moved: dict[str, str] = {}  # the id that each moved document had
        self.inherited: dict[str, Metadata] = {}  # the keys that the user had set on it
        self._plan = plan
        waiting = defaultdict(list)
        for id in wanted:
            waiting[plan.entries[id].content].append(id)
        ids = [id for content, id in plan.survey.held.unnoted.items() if content in waiting]
        for some in batched(waiting if len(index) else (), _ASKED):
            ids += index.ids(where={f"{FILE_KEYS}.content": {"$in": some}})
        former = defaultdict(list)
        for stored in filter(None, index.get_many(ids, vectors=False)):
            if (content := content_of(stored)) in waiting:
                self.by_content.setdefault(content, stored.id)
                if self._has_lost(stored, content):
                    former[content].append(Document(stored.id, [], stored.metadata))
        for content, documents in former.items():
            self._pair(documents, waiting[content])

    def _has_lost(self, stored: Document, content: str) -> bool:
        """Whether the document's file is gone, or is another file now."""
        if not isinstance(source := stored.metadata.get("source"), str):
            return False
        if (entry := self._plan.entries.get(stored.id)) and entry.file.path == source:
            return (
                entry.content != content
                and note_of(stored.metadata).get("inode") != entry.file.version["inode"]
            )
        return is_gone(source)

    def _pair(self, former: list[Document], ids: list[str]) -> None:
        """Match documents of the same content to their new ids: by inode, by name, and then in order."""
        entries, survey = self._plan.entries, self._plan.survey
        old, new = {each.id: each for each in former}, dict.fromkeys(ids)
        for key in ("inode", "source_name", None):
            free = defaultdict(list)
            for id in reversed(new):
                free[(entries[id].file.version | entries[id].file.facts).get(key or "")].append(id)
            for stored in list(old.values()):
                fields = stored.metadata | note_of(stored.metadata)
                if not (found := free.get(str(fields.get(key)) if key else None)):
                    continue
                # A file that is still there may only have been saved anew, with other text.
                if key != "inode" and not is_gone(fields["source"]):
                    continue
                del old[stored.id], new[id := found.pop()]
                self.inherited[id] = user_keys(stored)
                file = entries[id].file
                if stored.id in entries or survey.has_left(fields["source"]) or is_renamed(stored, file):
                    self.moved[id] = stored.id
