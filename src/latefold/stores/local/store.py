"""The local store's verbs. A write is one commit, and the upkeep that it makes due is another."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from ... import forks
from ...batches import Batch
from ...codecs.tokens import TokenCodec
from ...encoder import Encoder
from ...filters import Filter
from ...fitting import Fit, Shape
from ...records import Document, Hit, Passage
from ...tokens import TokenSets
from .. import disk
from ..protocol import CLOSED, Options, Search, check_refoldable, check_width, describe
from ..review import deferrable
from . import hybrid, safekeeping, upkeep
from .catalog import FORMAT
from .draft import Draft
from .following import Following
from .media import Medium, Memory, Source
from .search import search_state
from .state import Settings, State


class LocalStore:
    def __init__(self, location: str | os.PathLike[str] | None, options: Options) -> None:
        self.path = None if location is None else Path(location).expanduser().absolute()
        self._source: Source = Memory() if self.path is None else Following(self.path, options.create)
        self._threads = options.threads
        self._search: Callable[..., list[list[Hit]]] = search_state
        if options.device:
            from .gpu import DeviceSearch

            self._search = DeviceSearch(options.device)
        self._write_lock = forks.Lock()
        self._writer: int | None = None  # the process that is in a write, which a child forked then is not
        try:
            state = self._source.current() or self._create(options)
            if options.encoder and state.fit is None:
                state = self._adopt(options.encoder)
            options.check_against(
                state.settings.token_bits, state.settings.encoding, state.fit.given if state.fit else None
            )
        except BaseException:
            self.close()
            raise

    def _create(self, options: Options) -> State:
        with self._source.writing() as medium:
            if medium.current() is None:
                medium.commit(State(Settings(options.token_bits or 8, options.encoding or "rabitq")), {})
        return self.state

    def _adopt(self, given: Encoder) -> State:
        """An index that has never held a document can still be given an encoder."""
        with self._drafting() as draft:
            if draft.fit is None:
                draft.change(dim=given.dim)
                draft.fit = Fit(TokenCodec(given.dim, draft.settings.token_bits), given=given)
        return self.state

    @property
    def state(self) -> State:
        return _latest(self._source)

    @contextmanager
    def _drafting(self) -> Iterator[Draft]:
        with self._write_lock:
            if self._writer == os.getpid():
                raise RuntimeError("an index cannot be changed by the generator that is feeding its add")
            try:
                self._writer = os.getpid()
                with self._source.writing() as medium:
                    with Draft(medium, _latest(medium), self._threads) as draft:
                        yield draft
                        draft.commit()
                    self._tidy(medium)
            finally:
                self._writer = None

    def _tidy(self, medium: Medium) -> None:
        with deferrable():
            while upkeep.is_due(state := _latest(medium)):
                with Draft(medium, state, self._threads) as draft:
                    upkeep.tidy(draft)
                    draft.commit()

    @property
    def dim(self) -> int | None:
        return self.state.settings.dim

    @property
    def model(self) -> dict[str, Any] | None:
        return self.state.settings.model

    def bind_model(self, model: dict[str, Any]) -> dict[str, Any]:
        if self.model is None:
            with self._drafting() as draft:
                draft.change(model=draft.settings.model or model)
        return self.model or model

    def put(self, batches: Iterable[Batch]) -> None:
        with self._drafting() as draft:
            for batch in batches:
                draft.add(batch)

    def delete(self, ids: set[str] | None, where: Filter | None) -> int:
        with self._drafting() as draft:
            return draft.delete(ids, where)

    def optimize(self, shape: Shape | None) -> None:
        with self._drafting() as draft:
            if shape:
                check_refoldable(draft.fit)
                draft.change(shape=list(shape))
            upkeep.tidy(draft, everything=True)

    def get(self, ids: Sequence[str], vectors: bool) -> list[Document | None]:
        state = self.state

        def document(id: str) -> Document | None:
            if (found := state.find(id)) is None:
                return None
            segment, rows = found
            sets: Iterable[Any] = state.decode(segment, rows) if vectors else repeat(None)
            passages = map(Passage, sets, map(segment.text, rows), map(segment.attachment, rows))
            return Document(id, list(passages), segment.metadata(rows[0]))

        return list(map(document, ids))

    def tokens(self, id: str, passage: int) -> np.ndarray | None:
        state = self.state
        if (found := state.find(id)) is None or passage not in range(len(found[1])):
            return None
        segment, rows = found
        return state.decode(segment, rows[passage : passage + 1])[0]

    def ids(self, where: Filter | None) -> list[str]:
        return [live.segment.id(row) for live in self.state.segments for row in live.select(where)]

    def count(self) -> int:
        return sum(live.documents for live in self.state.segments)

    def search(self, queries: TokenSets, search: Search) -> list[list[Hit]]:
        state = self.state
        check_width(queries, state.settings.dim, "the query")
        if search.texts is None:
            return self._search(state, queries, search, self._threads)
        deep = replace(search, k=max(search.k, hybrid.DEPTH))
        by_words = map(hybrid.Bm25(state, deep).search, search.texts)
        by_meaning = self._search(state, queries, deep, self._threads)
        return [hybrid.fuse(lists, search.k) for lists in zip(by_meaning, by_words, strict=True)]

    def info(self) -> dict[str, Any]:
        state = self.state
        size = disk.size(self.path) if self.path else sum(len(live.segment.data) for live in state.segments)
        return {
            "location": self.path and str(self.path.resolve()),
            "documents": sum(live.documents for live in state.segments),
            "passages": state.rows,
            "tokens": state.tokens,
            "dim": state.settings.dim,
            "token_bits": state.settings.token_bits,
            **describe(state.fit, state.settings.encoding),
            "bytes": size,
            "format": FORMAT,
            "model": state.settings.model,
        }

    def check(self) -> None:
        if self.path:
            safekeeping.check(self.path)

    def backup(self, target: str | os.PathLike[str]) -> None:
        safekeeping.backup(self.state, Path(target).expanduser().resolve())

    def close(self) -> None:
        with self._write_lock:
            self._source.close()


def _latest(source: Source) -> State:
    if (state := source.current()) is None:
        raise ValueError(CLOSED)
    return state
