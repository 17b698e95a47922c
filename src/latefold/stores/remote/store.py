"""The store for every database. It only caches the current generation, so any process can open it."""

import heapq
import math
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from itertools import islice
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from ...codecs.token_codec import TokenCodec
from ...core import forks
from ...core.batches import Batch
from ...core.documents import Document, Hit, Passage
from ...core.errors import DamagedIndexError
from ...core.facets import Sample
from ...core.filters import Filter
from ...core.tokens import TokenSets
from ...core.updates import Update
from ...training.centers import Moments
from ...training.drift import review_is_due
from ...training.trained_state import Shape, TrainedState
from ..maintenance import deferrable
from ..protocol import CLOSED, Options, Search, Sources, check_refoldable, check_width, describe
from . import hybrid, keywords, retraining
from .driver import Driver, Gone, Unavailable
from .generation import Generation, Selection
from .search import Query, Searcher
from .shortlist import Aim
from .state import SharedState, State, untypical
from .text_index import TextDriver
from .updating import update_rows

T = TypeVar("T")
P = ParamSpec("P")
_COUNTED = 20_000  # documents whose tokens `info` counts; it scales up from these


def _while_open(
    method: Callable[Concatenate["RemoteStore", P], T],
) -> Callable[Concatenate["RemoteStore", P], T]:
    """Refuse a call that begins after `close`, and keep the driver open for one that began before."""

    @wraps(method)
    def guarded(store: "RemoteStore", /, *args: P.args, **kwargs: P.kwargs) -> T:
        store._calls.add(call := object())
        try:
            if store._closed:
                raise ValueError(CLOSED)
            return method(store, *args, **kwargs)
        finally:
            store._calls.remove(call)
            store._release()

    return guarded


class RemoteStore:
    def __init__(self, driver: Driver, options: Options) -> None:
        self.driver, self._state, self._threads = driver, SharedState(driver), options.threads
        self._cached: Generation | None = None
        self._maintenance_lock = forks.Lock()
        self._calls: set[object] = set()  # under way
        self._closed, self._released = False, threading.Lock()
        self._changes, self._uncounted = 0, math.inf  # rows changed since the last review and row count
        try:
            self._open(options)
        except BaseException:
            driver.close()
            raise

    def _open(self, options: Options) -> None:
        if options.encoding:
            raise ValueError(f"{self.driver.location} keeps encodings in its own way: leave encoding out")
        if given := options.encoder:
            retraining.check_size(self.driver, given.size)
        if options.create and self.driver.state() is None:
            self._state.create(State(options.token_bits or 8, has_text=False))
        while given and not (state := self._state.wait_until_idle()).generation:
            trained = TrainedState(TokenCodec(given.dim, state.token_bits), user_encoder=given)
            retraining.rebuild(self.driver, state, None, trained, None, None, loading=True)
        held = self._read(lambda _, generation: generation.trained.user_encoder, None) if given else None
        options.check_against(self._state.read().token_bits, self.driver.encoding, held)

    def _generation(self, state: State) -> Generation | None:
        cached = self._cached
        if state.generation and not (cached and cached.name == state.generation):
            cached = self._cached = Generation.load(self.driver, state)
        return cached if state.generation else None

    def _attempt(self, action: Callable[[State, Generation | None], T], read: Callable[[], State]) -> T:
        """Run `action` on the current generation, and again if a retraining drops that meanwhile."""
        while True:
            state = read()
            try:
                return action(state, self._generation(state))
            except Unavailable:
                raise
            except Exception as error:
                if self._state.read().generation != state.generation:
                    continue
                if isinstance(error, Gone):
                    raise DamagedIndexError(f"{self.driver.location} has lost its table of rows") from None
                raise

    def _read(self, action: Callable[[State, Generation], T], empty: T) -> T:
        return self._attempt(lambda state, held: action(state, held) if held else empty, self._state.read)

    def _write(self, action: Callable[[State, Generation | None], object]) -> None:
        """Run `action`, and again if a retraining or an update may have read the rows before it wrote."""

        def once(state: State, generation: Generation | None) -> bool:
            action(state, generation)
            while (now := self._state.wait_until_idle()).generation == state.generation:
                if not generation or now.beat == state.beat:
                    return True
                # Exclusively this time, or a stream of updates could make it repeat for ever.
                if self._state.exclusively(generation.name, partial(action, state, generation)):
                    return True
            return False

        while not self._attempt(once, self._state.wait_until_idle):
            pass

    @property
    @_while_open
    def dim(self) -> int | None:
        # Through `_attempt`, since loading the generation verifies the width.
        return self._attempt(lambda state, _: state.dim, self._state.read)

    @property
    @_while_open
    def model(self) -> dict[str, Any] | None:
        return self._state.read().model

    @property
    @_while_open
    def has_words(self) -> bool:
        return self._read(lambda state, generation: keywords.has_words(generation, state), False)

    @_while_open
    def bind_model(self, model: dict[str, Any]) -> dict[str, Any]:
        return self._state.change(lambda now: None if now.model else replace(now, model=model)).model or model

    @property
    @_while_open
    def sources(self) -> Sources:
        return self._state.read().sources

    @_while_open
    def change_sources(self, edit: Callable[[Sources], Sources]) -> None:
        self._state.change(lambda now: replace(now, sources=edit(now.sources)))

    @_while_open
    def put(self, batches: Iterable[Batch]) -> None:
        rows = 0
        for batch in _spooled(batches):
            if not rows:  # first, since rows are slow to add to PostgreSQL's graph of format 1
                with self._maintenance_lock, deferrable():
                    self._read(self._migrate, False)
            self._write(partial(self._put, batch, not rows))
            rows += len(batch.sets)
        self._maintain(rows)

    def _put(self, batch: Batch, first: bool, state: State, generation: Generation | None) -> None:
        check_width(batch.sets, state.dim, f"document {batch.fields.ids[0]!r}")
        retrain_first = first and retraining.should_precede(state, len(batch.sets))
        while retrain_first or not (generation and generation.trained.partitions):  # train on this batch
            self._rebuild(state, generation, batch.sets, loading=True)
            if self._state.wait_until_idle().generation != state.generation:
                return  # `_write` calls this again, with the new generation
        profile = generation.trained.profile(batch.sets, Moments(batch.sets))
        if not set(present := untypical(profile.strata)) <= set(state.strata):
            self._state.add_strata(generation.name, present)
        if not state.has_text and any(batch.fields.texts):
            self._state.change(lambda now: None if now.has_text else replace(now, has_text=True))
        generation.put(batch, profile, self._threads)

    def _rebuild(
        self, state: State, old: Generation | None, sample: TokenSets, *, loading: bool = False
    ) -> bool:
        trained = retraining.retrain(self.driver, state, old, sample)
        new = retraining.rebuild(self.driver, state, old, trained, sample, self._threads, loading=loading)
        self._cached = new or self._cached
        return new is not None

    @_while_open
    def delete(self, ids: Set[str] | None, where: Filter | None) -> int:
        deleted: dict[str, int] = {}

        def action(_: State, generation: Generation | None) -> None:
            if generation:
                found = {label.id: label.passages for label in generation.select(Selection(where, ids))}
                generation.delete(list(found))
                # An update may have written one again, so that it no longer matches. That one is not deleted.
                for label in generation.select(Selection(ids=deleted.keys() - found.keys())):
                    del deleted[label.id]
                deleted.update(found)

        self._write(action)
        self._maintain(sum(deleted.values()))
        return len(deleted)

    @_while_open
    def update(self, ids: Set[str] | None, where: Filter | None, update: Update) -> int:
        updated: set[str] = set()

        def once(_: State, generation: Generation | None) -> bool:
            if not generation:
                return True
            done = update_rows(generation, Selection(where, ids), update, self._threads)
            return self._state.exclusively(generation.name, lambda: updated.update(done))

        def compact(state: State, generation: Generation) -> None:
            if not self._migrate(state, generation):
                self.driver.compact(generation.name, everything=False)

        while not self._attempt(once, self._state.wait_until_idle):
            pass
        if updated:
            with self._maintenance_lock, deferrable():
                self._read(compact, None)
        return len(updated)

    def _maintain(self, changes: int) -> None:
        def compact(state: State, generation: Generation) -> None:
            # A retraining has compacted already.
            if not (self._migrate(state, generation) or self._review(state, generation)):
                self.driver.compact(generation.name, everything=False)

        if not changes:
            return
        with self._maintenance_lock:
            self._changes += changes
            self._uncounted += changes
            with deferrable():
                self._read(compact, None)

    def _migrate(self, state: State, generation: Generation) -> bool:
        """Retrain a generation of format 1, if the database has since gained a text index. Say if it did."""
        if state.building or generation.text_index or not isinstance(self.driver, TextDriver):
            return False
        sample = retraining.read_sample(generation)
        return self._rebuild(state, generation, sample) if sample else False

    def _review(self, state: State, generation: Generation) -> bool:
        """Retrain if that is due, and return whether it did."""
        if state.building or self._uncounted < state.reviewed // 64:  # a count may read the whole table
            return False
        rows, self._uncounted = self.driver.count(generation.name, None), 0
        if not review_is_due(max(self._changes + state.changes, abs(rows - state.reviewed)), rows):
            return False
        # Recorded first, so that other writers do not all review too.
        self._state.change(lambda now: replace(now, reviewed=rows, changes=0))
        sample, self._changes = retraining.read_sample(generation), 0
        if sample and retraining.is_stale(generation.trained, sample, state.fitted, rows):
            return self._rebuild(state, generation, sample)
        retraining.drop_unused(self.driver)
        return False

    @_while_open
    def optimize(self, shape: Shape | None) -> None:
        def once(state: State, generation: Generation | None) -> bool:
            if shape:
                check_refoldable(generation.trained if generation else None)
                retraining.check_size(self.driver, math.prod(shape))
                state = replace(state, shape=list(shape))
            if generation and (sample := retraining.read_sample(generation)):
                return self._rebuild(state, generation, sample)
            if shape:
                raise ValueError("this index is empty: add documents before choosing a shape")
            return True

        while not self._attempt(once, self._state.wait_until_idle):
            pass
        self._read(lambda _, generation: self.driver.compact(generation.name, everything=True), None)

    @_while_open
    def get(self, ids: Sequence[str], vectors: bool) -> list[Document | None]:
        return self._read(lambda _, generation: generation.get(ids, vectors), [None] * len(ids))

    @_while_open
    def passages(self, places: Sequence[tuple[str, int]], vectors: bool) -> list[Passage | None]:
        return self._read(lambda _, generation: generation.passages(places, vectors), [None] * len(places))

    @_while_open
    def passage_scores(self, query: np.ndarray, text: str | None, ids: Sequence[str]) -> list[np.ndarray]:
        def action(state: State, generation: Generation) -> list[np.ndarray]:
            check_width(tokens := TokenSets.trusted([query], query.shape[1]), state.dim, "the query")
            scores = generation.passage_scores(query, ids)
            if text is None or not any(map(len, scores)):
                return scores
            passages = list(zip(ids, map(len, scores), strict=True))
            return list(map(np.add, scores, hybrid.keyword_scores(generation, state, tokens, text, passages)))

        return self._read(action, [np.empty(0, np.float32)] * len(ids))

    @_while_open
    def ids(self, where: Filter | None) -> list[str]:
        return self._read(lambda _, generation: [each.id for each in generation.select(Selection(where))], [])

    @_while_open
    def ids_after(self, id: str, where: Filter | None, limit: int | None) -> list[str]:
        def action(_: State, generation: Generation) -> list[str]:
            later = (label.id for label in generation.select(Selection(where)) if label.id > id)
            return sorted(later) if limit is None else heapq.nsmallest(limit, later)

        return self._read(action, [])

    @_while_open
    def sample(self, where: Filter | None, limit: int) -> Sample:
        return self._read(lambda _, generation: generation.sample(where, limit), Sample({}, True))

    @_while_open
    def count(self) -> int:
        return self._read(lambda _, generation: generation.count(), 0)

    @_while_open
    def search(self, queries: TokenSets, search: Search) -> list[list[Hit]]:
        nothing: list[list[Hit]] = [[] for _ in queries.arrays]

        def action(state: State, generation: Generation) -> list[list[Hit]]:
            check_width(queries, state.dim, "the query")
            if not generation.trained.partitions:
                return nothing
            if search.texts is not None:
                return hybrid.search(generation, state, queries, search, self._threads)
            searcher = Searcher(generation, state, Selection(search.where, search.subset))
            each = [Query(searcher, queries[item : item + 1]) for item in range(len(queries))]
            return searcher.run(each, Aim(search.k, search.recall, search.candidates), self._threads)

        return self._read(action, nothing)

    @_while_open
    def info(self) -> dict[str, Any]:
        def action(state: State, generation: Generation | None) -> dict[str, Any]:
            documents = generation.count() if generation else 0
            labels = islice(generation.select(Selection()), _COUNTED) if generation else ()
            counted = [label.tokens for label in labels]
            tokens = sum(counted) * documents // max(1, len(counted))
            size = self.driver.size(generation.name) if generation else 0
            return {
                "location": self.driver.location,
                "documents": documents,
                "passages": self.driver.count(generation.name, None) if generation else 0,
                "listed_passages": 0,
                "tokens": tokens,
                "dim": state.dim,
                "token_bits": state.token_bits,
                **describe(generation.trained if generation else None, self.driver.encoding),
                "bytes": size or tokens * (state.dim or 0) * state.token_bits // 8,
                "format": state.format,
                "model": state.model,
            }

        return self._attempt(action, self._state.read)

    def check(self) -> None:
        raise NotImplementedError

    def backup(self, target: object) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self._closed = True
        self._release()

    def _release(self) -> None:
        """Close the driver, once, when the store is closed and its last call has ended."""
        if not self._closed or self._calls or not self._released.acquire(blocking=False):
            return
        try:
            if changes := self._changes:  # so that many short-lived writers still add up to a review
                with suppress(OSError):
                    self._state.change(lambda now: replace(now, changes=now.changes + changes))
        finally:
            self.driver.close()


def _spooled(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the batches only once all are validated. All but the last wait in a temporary file."""
    with tempfile.TemporaryFile() as spool:
        last, count = None, 0
        for batch in batches:
            if last:
                pickle.dump((last.fields, last.sets.arrays, last.sets.dim), spool)
                count += 1
            last = batch
        spool.seek(0)
        for _ in range(count):
            fields, arrays, dim = pickle.load(spool)
            yield Batch(fields, TokenSets.trusted(arrays, dim))
        if last:
            yield last
