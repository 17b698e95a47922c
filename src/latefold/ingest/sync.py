"""The last step of a sync: store a plan's documents, delete those that have gone, and remember its paths."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from ..core.batches import batched
from ..core.documents import Document, Metadata
from ..core.messages import count
from ..index import LOOKUP, Index
from ..readers import Record, images
from . import sources
from .donors import Donors
from .file_keys import FILE_KEYS, content_of, is_intact, is_unchanged, note_of, user_keys
from .intake import Progress, batched_by_size
from .precomputed import admit_vectors
from .source_file import SourceFile
from .survey import is_gone
from .sync_plan import SyncPlan
from .sync_report import SyncReport

# An interrupted sync loses at most one commit's work, which is under a minute on a small CPU.
CHARACTERS_PER_COMMIT = 100_000
PAGES_PER_COMMIT = 16
_COPIED_PER_COMMIT = 2_000_000  # characters of documents that need no model
_SCANS = 2000  # files without text that are remembered for a source, which is half of the room
_MANY = 32  # an update takes a commit for each file, which is too slow for many files of few documents

T = TypeVar("T", Record, Document)
Elsewhere = Callable[[list[SourceFile], Progress, Callable[[str], None]], object]


class Target(Protocol):
    """What a sync needs of a `Retriever`."""

    index: Index

    @property
    def pool(self) -> int: ...
    def load_model(self) -> Any: ...
    def add(self, ids: Any, texts: Any, *, metadata: Any, progress: Progress, notify: Any = None) -> int: ...
    def add_pages(self, ids: Any, pages: Any, *, texts: Any, metadata: Any, progress: Progress) -> int: ...


class Sync:
    """Carries out a plan. Each commit leaves the index such that the next sync can finish the work."""

    def __init__(self, target: Target, plan: SyncPlan) -> None:
        self._target, self._index, self._plan, self._survey = target, target.index, plan, plan.survey
        self._report, self._progress = plan.report, plan.progress
        self._done, self._total = 0, sum(entry.size for entry in plan.entries.values())
        self._has_warned = False

    def run(
        self, vectors_model: str | None, *, remember: bool = True, elsewhere: Elsewhere | None = None
    ) -> SyncReport:
        """`vectors_model` names the target's model, if the user says that it made the precomputed vectors.

        `elsewhere` encodes and stores whole files in the target's place, as on a cluster.
        """
        plan, report, prune = self._plan, self._report, self._survey.prune
        admit_vectors(self._index, self._target.load_model, self._target.pool, plan, vectors_model)
        if remember:
            self._remember_choices()
        # Even without `prune`, an emptied document must not keep its old text, nor a file its lost pages.
        report.deleted = self._delete(report.empty)
        alike, wanted = self._compare()
        donors = Donors(self._index, plan, wanted)
        self._store(alike, wanted, donors, elsewhere)
        for file in plan.vector_files:
            self._store_precomputed(file)
        report.moved += len(donors.moved)
        report.indexed = plan.documents - report.moved - report.unchanged
        report.unchanged += sum(map(len, self._survey.unchanged.values()))
        moved = set(donors.moved.values())
        self._delete([id for id in moved if id not in plan.entries])
        cut_off, gone = self._missing(moved)
        report.deleted += self._delete(cut_off + (gone if prune else []))
        report.kept = 0 if prune else len(gone)
        if remember:
            self._remember_outcome()
        return report

    def _advance(self, amount: int) -> None:
        self._done += amount
        self._progress("Indexing", min(self._done, self._total), self._total)

    def _delete(self, ids: list[str]) -> int:
        return self._index.delete(ids) if ids else 0

    def _with_stored(self, records: Iterable[T]) -> Iterator[tuple[T, Document | None]]:
        for batch in batched(records, LOOKUP):
            yield from zip(
                batch, self._index.get_many([each.id for each in batch], vectors=False), strict=True
            )

    def _compare(self) -> tuple[list[str], list[str]]:
        """The ids that must be written with the vectors that they have, and those that need vectors."""
        alike, wanted, stale = [], [], defaultdict(list)
        for record, stored in self._with_stored(self._plan.records(self._plan.entries)):
            file, content, _ = self._plan.entries[record.id]
            if stored is None or content_of(stored) != content:
                wanted.append(record.id)
                continue
            if stored.metadata.get("source", file.path) != file.path:
                self._report.moved += 1
            elif is_unchanged(record.text, record.metadata, stored):
                self._report.unchanged += 1
                if _has_note(stored, record.metadata):
                    stale[file].append(record.id)
                    continue
            alike.append(record.id)
        for file, ids in stale.items():
            if len(ids) < _MANY < len(stale):
                alike += ids
            else:
                self._restamp(file, ids)
        return alike, wanted

    def _restamp(self, file: SourceFile, ids: list[str]) -> None:
        """Note the file's new version on documents that are otherwise as it gives them."""
        if ids:
            version = {f"{FILE_KEYS}.{key}": value for key, value in file.version.items()}
            self._index.update(ids, set=version | file.facts)
            self._advance(sum(self._plan.entries[id].size for id in ids))

    def _store(
        self, alike: list[str], wanted: list[str], donors: Donors, elsewhere: Elsewhere | None
    ) -> None:
        """Take stored vectors before anything overwrites them, and encode each new content once."""
        entries, first = self._plan.entries, dict[str, str]()
        known = {id: donors.by_content[c] for id in wanted if (c := entries[id].content) in donors.by_content}
        lost = self._copy({id: id for id in alike} | known, donors)
        new = [*(id for id in wanted if id not in known), *lost]
        if elsewhere and new:
            elsewhere(list(dict.fromkeys(entries[id].file for id in new)), self._advance, self._warn)
            return
        twins = {id: twin for id in new if (twin := first.setdefault(entries[id].content, id)) != id}
        self._encode(first.values(), donors)
        self._encode(self._copy(twins, donors), donors)

    def _records(self, ids: Iterable[str], donors: Donors) -> Iterator[Record]:
        """With the user's keys. Those that were set on a document before it moved come along."""
        for each, stored in self._with_stored(self._plan.records(set(ids))):
            yield each._replace(
                metadata=user_keys(stored) | donors.inherited.get(each.id, {}) | each.metadata
            )

    def _copy(self, origins: dict[str, str], donors: Donors) -> list[str]:
        """Store each id with the vectors of its origin. Returns those whose origin has since changed."""
        lost = []

        def documents(batch: list[Record]) -> Iterator[Document]:
            held = self._index.get_many([origins[each.id] for each in batch])
            for (id, text, metadata), origin in zip(batch, held, strict=True):
                if origin is None or content_of(origin) != self._plan.entries[id].content:
                    lost.append(id)
                    continue
                page = [origin.passages[0]._replace(text=text or None)]
                yield Document(id, page if self._survey.pages else origin.passages, metadata)
                self._advance(self._plan.entries[id].size)

        for batch in batched_by_size(self._records(origins, donors), _COPIED_PER_COMMIT):
            self._index.put(documents(batch))
        return lost

    def _encode(self, ids: Iterable[str], donors: Donors) -> None:
        records, target, pages = self._records(ids, donors), self._target, self._survey.pages
        batches = (
            batched(records, PAGES_PER_COMMIT) if pages else batched_by_size(records, CHARACTERS_PER_COMMIT)
        )
        for batch in batches:
            names, texts, fields = zip(*batch, strict=True)
            if pages:
                pictures = map(images.draw, batch)
                target.add_pages(names, pictures, texts=texts, metadata=fields, progress=self._advance)
            else:
                target.add(names, texts, metadata=fields, progress=self._advance, notify=self._warn)

    def _warn(self, notice: str) -> None:
        """Of the notices that the model cannot read a document, the first says it all."""
        if not self._has_warned:
            self._has_warned = True
            self._report.warnings.append(notice)

    def _store_precomputed(self, file: SourceFile) -> None:
        stale = []

        def documents() -> Iterator[Document]:
            for each, stored in self._with_stored(each for each in file.precomputed() if each.passages):
                if stored and is_unchanged(each.text or "", each.metadata, stored):
                    self._report.unchanged += 1
                    if _has_note(stored, each.metadata):
                        stale.append(each.id)
                        continue
                yield Document(each.id, each.passages, user_keys(stored) | file.stamped(each.metadata))
                self._advance(len(each.passages[0].vectors))

        self._index.put(documents())
        self._restamp(file, stale)

    def _missing(self, moved: set[str]) -> tuple[list[str], list[str]]:
        """The stored ids from the roots that no file holds now, in two lists.

        The first has the numbered pages and rows that were cut off a file, and the second has all the others.
        A file that is still there but was not read, such as a broken one, keeps its documents.
        """
        plan, survey, cut_off, gone = self._plan, self._survey, list[str](), list[str]()
        read = {file.path for file in (*plan.files, *plan.vector_files, *plan.scans)}
        for source, held in survey.held.by_source.items():
            current = set(survey.unchanged.get(source, ()))
            absent = [id for id, *_ in held if not (id in current or id in plan.entries or id in moved)]
            if not absent or not ((was_read := source in read or current) or survey.has_left(source)):
                continue
            prefix = sources.choices_for(source, survey.sources).prefix
            for id in (id for id in absent if id.startswith(prefix)):
                is_part = f"{id}#".startswith(stem := f"{prefix}{source}#") and not id.startswith(
                    f"{stem}id="
                )
                (cut_off if was_read and is_part else gone).append(id)
        return cut_off, gone

    def _remember_choices(self) -> None:
        """Before the slow work, so that a sync with no paths can resume it."""
        survey = self._survey
        refused = survey.report.failed.keys() - survey.held.by_source.keys() - survey.remembered.keys()
        new = {root: each for root, each in survey.sources.items() if each != survey.remembered.get(root)}
        if not sources.remember(self._index, {root: new[root] for root in new.keys() - refused}):
            self._report.warnings.append(
                f"Cannot remember {count(len(new), 'path')}, past the limit of "
                f"{sources.MAX_BYTES:,} bytes with their choices: name their folder, or name them each time"
            )

    def _remember_outcome(self) -> None:
        """Note the files that have no text, and forget the sources that have left nothing behind."""
        index, survey, scans = self._index, self._survey, defaultdict(list)
        for file in self._plan.scans:
            scans[sources.nearest(file.path, survey.roots)].append(file.stamp)
        changed = {
            root: choices | {"scans": stamps}
            for root, choices in index.sources.items()
            if root in survey.roots and root not in survey.absent
            if (stamps := " ".join(sorted(scans[root])[:_SCANS])) != choices.get("scans", "")
        }
        sources.remember(index, changed)
        vanished = filter(is_gone, survey.roots)
        sources.forget(index, {root for root in vanished if not index.ids(where=sources.source_filter(root))})


def _has_note(stored: Document, read: Metadata) -> bool:
    """Whether a document has the note that its file gives now, apart from the file's version."""
    return is_intact(stored) and read[FILE_KEYS].items() <= note_of(stored.metadata).items()
