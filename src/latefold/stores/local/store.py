"""The local store. A write is one commit, and any maintenance that follows it is another."""

import os
import random
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from heapq import merge
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

from ...codecs.token_codec import TokenCodec
from ...core import forks
from ...core.batches import Batch
from ...core.documents import Document, Hit, Passage
from ...core.facets import Sample
from ...core.filters import Filter
from ...core.tokens import TokenSets
from ...core.updates import Update
from ...encoder import Encoder
from ...training.trained_state import Shape, TrainedState
from .. import disk
from ..maintenance import deferrable
from ..protocol import CLOSED, Options, Search, Sources, check_refoldable, check_width, describe
from . import backup, hybrid, list_policy, maintenance
from .catalog import FORMAT
from .reopening import ReopeningFolder
from .search import passage_scores, search_snapshot
from .snapshot import IndexSettings, Snapshot, row_count
from .storage import Memory, SnapshotManager, Storage
from .transaction import Transaction


class LocalStore:
    def __init__(self, location: str | os.PathLike[str] | None, options: Options) -> None:
        self.path = None if location is None else Path(location).expanduser().absolute()
        self._manager: SnapshotManager = (
            Memory() if self.path is None else ReopeningFolder(self.path, options.create)
        )
        self._threads, self.prefers_lists = options.threads, not options.device
        self._search: Callable[..., list[list[Hit]]] = search_snapshot
        if options.device:
            from .device_search import DeviceSearch

            self._search = DeviceSearch(options.device)
        self._write_lock = forks.Lock()
        self._writer: int | None = None  # the process that is in a write, which a child forked then is not
        try:
            snapshot = self._manager.current() or self._create(options)
            if options.encoder and snapshot.trained is None:
                snapshot = self._adopt(options.encoder)
            options.check_against(
                snapshot.settings.token_bits,
                snapshot.settings.encoding,
                snapshot.trained.user_encoder if snapshot.trained else None,
            )
        except BaseException:
            self.close()
            raise

    def _create(self, options: Options) -> Snapshot:
        with self._manager.writing() as storage:
            if storage.current() is None:
                storage.commit(
                    Snapshot(IndexSettings(options.token_bits or 8, options.encoding or "rabitq")), {}, {}
                )
        return self.snapshot

    def _adopt(self, encoder: Encoder) -> Snapshot:
        """Store the user's encoder, if the index has never held a document."""
        with self._transaction() as transaction:
            if transaction.trained is None:
                transaction.change(dim=encoder.dim)
                transaction.trained = TrainedState(
                    TokenCodec(encoder.dim, transaction.settings.token_bits), user_encoder=encoder
                )
        return self.snapshot

    @property
    def snapshot(self) -> Snapshot:
        return _latest(self._manager)

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        with self._write_lock:
            if self._writer == os.getpid():
                raise RuntimeError("an index cannot be changed by the generator that is feeding its add")
            try:
                self._writer = os.getpid()
                with self._manager.writing() as storage:
                    with self._begin(storage) as transaction:
                        yield transaction
                        transaction.commit()
                    self._maintain(storage, list_policy.steps_after(transaction))
            finally:
                self._writer = None

    def _begin(self, storage: Storage) -> Transaction:
        return Transaction(storage, _latest(storage), self._threads, self.prefers_lists)

    def _maintain(self, storage: Storage, steps: int) -> None:
        """Token lists come first, so that rows which are about to lose their encodings are not merged."""
        with deferrable():
            for _ in range(steps):
                with self._begin(storage) as transaction:
                    if not list_policy.take_step(transaction):
                        break
                    transaction.commit()
        with deferrable():
            while maintenance.is_due(_latest(storage)):
                with self._begin(storage) as transaction:
                    maintenance.compact(transaction)
                    transaction.commit()

    @property
    def dim(self) -> int | None:
        return self.snapshot.settings.dim

    @property
    def model(self) -> dict[str, Any] | None:
        return self.snapshot.settings.model

    @property
    def has_words(self) -> bool:
        return any(live.has_words for live in self.snapshot.segments)

    def bind_model(self, model: dict[str, Any]) -> dict[str, Any]:
        if self.model is None:
            with self._transaction() as transaction:
                transaction.change(model=transaction.settings.model or model)
        return self.model or model

    @property
    def sources(self) -> Sources:
        return self.snapshot.settings.sources

    def change_sources(self, edit: Callable[[Sources], Sources]) -> None:
        with self._transaction() as transaction:
            transaction.change(sources=edit(transaction.settings.sources))

    def put(self, batches: Iterable[Batch]) -> None:
        with self._transaction() as transaction:
            for batch in batches:
                transaction.add(batch)
            list_policy.finish_bulk_load(transaction)

    def delete(self, ids: Set[str] | None, where: Filter | None) -> int:
        with self._transaction() as transaction:
            return transaction.delete(ids, where)

    def update(self, ids: Set[str] | None, where: Filter | None, update: Update) -> int:
        with self._transaction() as transaction:
            return transaction.update(ids, where, update)

    def optimize(self, shape: Shape | None) -> None:
        with self._transaction() as transaction:
            if shape:
                check_refoldable(transaction.trained)
                transaction.change(shape=list(shape))
            maintenance.optimize(transaction)

    def get(self, ids: Sequence[str], vectors: bool) -> list[Document | None]:
        snapshot = self.snapshot

        def document(id: str) -> Document | None:
            if (found := snapshot.locate(id)) is None:
                return None
            live, first = found
            segment, rows = live.segment, live.segment.span(first)
            sets: Iterable[Any] = snapshot.decode(segment, rows) if vectors else repeat(None)
            return Document(id, list(map(segment.passage, rows, sets)), live.metadata(first))

        return list(map(document, ids))

    def passages(self, places: Sequence[tuple[str, int]], vectors: bool) -> list[Passage | None]:
        snapshot, rows = self.snapshot, {}
        for id, passage in places:
            if (found := snapshot.find(id)) and passage < len(found[1]):
                rows[id, passage] = found[0], found[1][passage]
        sets: Iterable[Any] = repeat(None)
        if vectors and snapshot.trained:
            records = [record for segment, row in rows.values() for record in segment.records([row])]
            sets = snapshot.trained.tokens.decode(
                records, [segment.lengths[row] for segment, row in rows.values()]
            ).arrays
        passages = {
            place: segment.passage(row, tokens)
            for (place, (segment, row)), tokens in zip(rows.items(), sets, strict=False)
        }
        return list(map(passages.get, places))

    def passage_scores(self, query: np.ndarray, text: str | None, ids: Sequence[str]) -> list[np.ndarray]:
        snapshot = self.snapshot
        scores = [passage_scores(snapshot, query, id) for id in ids]
        if text is None or not any(map(len, scores)):
            return scores
        return list(map(np.add, scores, hybrid.keyword_scores(snapshot, query, text, ids)))

    def ids(self, where: Filter | None) -> list[str]:
        return [live.segment.id(row) for live in self.snapshot.segments for row in live.select(where)]

    def ids_after(self, id: str, where: Filter | None, limit: int | None) -> list[str]:
        return list(islice(merge(*(live.ids_after(id, where) for live in self.snapshot.segments)), limit))

    def sample(self, where: Filter | None, limit: int) -> Sample:
        places = [(live, row) for live in self.snapshot.segments for row in live.select(where)]
        complete = len(places) <= limit
        if not complete:  # at random, since every nth row could miss a value that recurs in a cycle
            places = random.Random(0).sample(places, limit)
        return Sample({live.segment.id(row): live.metadata(row) for live, row in places}, complete)

    def count(self) -> int:
        return sum(live.documents for live in self.snapshot.segments)

    def search(self, queries: TokenSets, search: Search) -> list[list[Hit]]:
        snapshot = self.snapshot
        check_width(queries, snapshot.settings.dim, "the query")
        results = self._ranked(snapshot, queries, search)
        # A segment makes hits with the metadata that it was written with.
        for hit in (hit for hits in results for hit in hits) if snapshot.has_updates else ():
            if (found := snapshot.locate(hit.id)) and found[0].overlay.get(found[1]):
                hit.metadata = found[0].metadata(found[1])
        return results

    def _ranked(self, snapshot: Snapshot, queries: TokenSets, search: Search) -> list[list[Hit]]:
        if search.texts is None:
            return self._search(snapshot, queries, search, self._threads)
        return hybrid.search(snapshot, queries, search, self._search, self._threads)

    def info(self) -> dict[str, Any]:
        snapshot = self.snapshot
        sizes = {live.segment.name: len(live.segment.data) for live in snapshot.segments}
        sizes |= {file.name: len(file.data) for file in snapshot.list_files}
        return {
            "location": self.path and str(self.path.resolve()),
            "documents": sum(live.documents for live in snapshot.segments),
            "passages": snapshot.rows,
            "listed_passages": row_count(live for live in snapshot.segments if not live.segment.is_encoded),
            "tokens": snapshot.tokens,
            "dim": snapshot.settings.dim,
            "token_bits": snapshot.settings.token_bits,
            **describe(snapshot.trained, snapshot.settings.encoding),
            "bytes": disk.size(self.path) if self.path else sum(sizes.values()),
            "format": FORMAT,
            "model": snapshot.settings.model,
        }

    def check(self) -> None:
        if self.path:
            backup.check(self.path)

    def backup(self, target: str | os.PathLike[str]) -> None:
        backup.backup(self.snapshot, Path(target).expanduser().resolve())

    def close(self) -> None:
        with self._write_lock:
            self._manager.close()


def _latest(manager: SnapshotManager) -> Snapshot:
    if (snapshot := manager.current()) is None:
        raise ValueError(CLOSED)
    return snapshot
