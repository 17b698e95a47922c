"""What a local index is written on: a folder, or memory."""

import io
import mmap
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO, Protocol
from weakref import WeakValueDictionary

import numpy as np

from ...codecs.encodings import KINDS
from ...damage import DamagedIndexError, damage_in
from ...fitting import Fit
from ..disk import sync
from ..protocol import check_settings
from . import bundle, catalog
from .segment import Segment
from .state import Live, Settings, State

_LOCK = "latefold.lock"
_BUNDLE = re.compile(r"[0-9a-f]{32}\.latefold")


class Medium(Protocol):
    def current(self) -> State | None:
        """The latest commit, by any process, or None before the first."""

    def writing(self) -> AbstractContextManager[object]:
        """Keep other processes from writing, and afterwards remove the files that no commit names."""

    def create(self) -> tuple[str, BinaryIO]: ...

    def seal(self, file: BinaryIO) -> memoryview:
        """Make a created file durable, and map it."""

    def commit(self, state: State, deleted: Mapping[str, list[int]]) -> None: ...

    def close(self) -> None: ...


def _new_name() -> str:
    return f"{uuid.uuid4().hex}.latefold"


class Memory:
    def __init__(self) -> None:
        self._state: State | None = None

    def current(self) -> State | None:
        return self._state

    def writing(self) -> AbstractContextManager[object]:
        return nullcontext()

    def create(self) -> tuple[str, BinaryIO]:
        return _new_name(), io.BytesIO()

    def seal(self, file: BinaryIO) -> memoryview:
        assert isinstance(file, io.BytesIO)
        return memoryview(file.getvalue())

    def commit(self, state: State, deleted: Mapping[str, list[int]]) -> None:
        self._state = state

    def close(self) -> None:
        self._state = None


class Folder:
    """A commit syncs its new files, then the folder, and only then the catalog that names them."""

    def __init__(self, path: Path, create: bool) -> None:
        self.path = path
        if not (path / catalog.NAME).exists():
            if not create:
                raise FileNotFoundError(f"there is no index at {path}")
            self._make()
        self._catalog = catalog.Catalog(path)
        self._state: State | None = None
        self._version: object = None
        self._deletions = 0  # the last one that `_state` has
        self._fits: WeakValueDictionary[str, Fit] = WeakValueDictionary()
        self._segments: WeakValueDictionary[str, Segment] = WeakValueDictionary()

    def _make(self) -> None:
        missing = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        if self.path.is_file():
            raise ValueError(f"{self.path} is a file: an index needs a new or empty folder")
        self.path.mkdir(parents=True, exist_ok=True)
        for folder in missing:
            sync(folder.parent)
        others = {name for name in os.listdir(self.path) if name not in (_LOCK, "lost+found", ".DS_Store")}
        if others and catalog.NAME not in others:
            raise ValueError(
                f"{self.path} holds other files, such as {min(others)!r}, and no {catalog.NAME}: "
                "an index needs a new or empty folder"
            )

    def current(self) -> State | None:
        with self._catalog.reader.lock:
            while (version := self._catalog.version()) != self._version:
                try:
                    self._reload()
                    self._version = version
                except FileNotFoundError as error:  # a later commit may have replaced it
                    if self._catalog.version() == version:
                        raise DamagedIndexError(f"{error.filename} is missing: restore a backup") from None
            return self._state

    def _reload(self) -> None:
        with damage_in(self.path / catalog.NAME):
            manifest, deletions = self._catalog.read(self._deletions)
            if manifest is None:
                if any(map(_BUNDLE.fullmatch, os.listdir(self.path))) and not self._catalog.read(0)[0]:
                    raise ValueError("it is empty, but the folder holds an index's files")
                return
            settings = _settings(manifest["settings"])
            fit = self._fit(settings)
            deleted = defaultdict(list)
            for _, name, row in deletions:
                deleted[name].append(row)
            known = {live.segment.name: live for live in self._state.segments} if self._state else {}
            segments = []
            for name, part, checksum in manifest["segments"]:
                live = known.get(name) or Live.whole(self._segment(name, fit, part), part)
                segments.append(_without(live, deleted[name]) if name in deleted else live)
                if segments[-1].checksum != checksum:
                    raise ValueError(f"its list of the rows deleted from {name} does not match its checksum")
            if len({live.segment.name for live in segments}) < len(segments):
                raise ValueError("it lists a segment twice")
        self._state = State(settings, fit, tuple(segments))
        self._deletions = deletions[-1][0] if deletions else self._deletions

    def _fit(self, settings: Settings) -> Fit | None:
        if settings.fit is None or settings.dim is None:
            return None
        if (fit := self._fits.get(settings.fit)) is None:
            with damage_in(self.path / settings.fit):
                bundle.verify(data := self._open(settings.fit))
                fit = Fit.from_arrays(bundle.read(data), settings.dim, settings.token_bits, settings.encoding)
            self._fits[settings.fit] = fit
        return fit

    def _segment(self, name: str, fit: Fit | None, part: int) -> Segment:
        if fit is None or type(part) is not int or part not in range(len(fit.parts)):
            raise ValueError(f"it has no encoder for {name}")
        with damage_in(self.path / name):
            return self._segments.get(name) or Segment(
                name, self._open(name), fit.tokens, fit.parts[part].codec
            )

    def _open(self, name: str) -> memoryview:
        if not _BUNDLE.fullmatch(name):
            raise ValueError("that is not the name of one of an index's files")
        with open(self.path / name, "rb") as file:
            return _map(file)

    def verify(self) -> None:
        with damage_in(self.path / catalog.NAME):
            self._catalog.verify()

    @contextmanager
    def writing(self) -> Iterator[None]:
        if not os.access(self.path, os.W_OK):
            raise PermissionError(f"{self.path} is read-only: the index can be searched, but not changed")
        from filelock import FileLock  # here, because it imports asyncio, which a reader need not wait for

        with FileLock(self.path / _LOCK):
            try:
                yield
            finally:
                self._sweep()

    def _sweep(self) -> None:
        with suppress(
            OSError
        ):  # whatever cannot go now, as a mapped file on Windows, goes after a later write
            if state := self.current():
                for name in set(filter(_BUNDLE.fullmatch, os.listdir(self.path))).difference(state.files()):
                    (self.path / name).unlink()

    def create(self) -> tuple[str, BinaryIO]:
        name = _new_name()
        return name, open(self.path / name, "x+b")

    def seal(self, file: BinaryIO) -> memoryview:
        file.flush()
        os.fsync(file.fileno())
        return _map(file)

    def commit(self, state: State, deleted: Mapping[str, list[int]]) -> None:
        previous = self.current()
        before, after = set(previous.files() if previous else ()), set(state.files())
        if after - before:
            sync(self.path)
        self._segments.update({live.segment.name: live.segment for live in state.segments})
        if state.settings.fit and state.fit:
            self._fits[state.settings.fit] = state.fit
        segments = [[live.segment.name, live.part, live.checksum] for live in state.segments]
        self._catalog.commit(
            {"settings": asdict(state.settings), "segments": segments},
            ((name, row) for name, rows in deleted.items() if name in after for row in rows),
            before - after,
        )
        self.current()

    def close(self) -> None:
        self._catalog.close()
        self._state, self._version, self._deletions = None, None, 0


def _settings(fields: dict[str, Any]) -> Settings:
    found = Settings(**fields)
    check_settings(found.token_bits, found.dim, found.model, found.shape, found.fitted, found.changes)
    if found.encoding not in KINDS or (found.fit is not None and found.dim is None):
        raise ValueError("its encoding is unknown, or its width is missing")
    return found


def _without(live: Live, rows: list[int]) -> Live:
    """A commit deletes whole documents, and drops a segment that has none left."""
    if min(rows) < 0:
        raise ValueError("a deleted row is out of range")
    live, passages = live.without(rows), live.segment.passages
    near = np.concatenate([rows, np.add(rows, 1)])
    later = near[passages[near % len(passages)] > 0]
    if not live.rows or (live.alive[later] != live.alive[later - 1]).any():
        raise ValueError(f"the rows deleted from {live.segment.name} are all of it, or part of a document")
    return live


def _map(file: BinaryIO) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
