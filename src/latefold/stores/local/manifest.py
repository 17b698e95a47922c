"""A state as the catalog records it, and the way back, on which nothing is taken on trust."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...codecs.encodings import KINDS
from ...damage import damage_in
from ...fitting import Fit
from ..protocol import check_settings
from . import bundle
from .catalog import NAME, Reading
from .mapping import mapped
from .segment import Segment
from .state import Live, Settings, State

FILE_NAME = re.compile(r"[0-9a-f]{32}\.latefold")


def describe(state: State, replaced: Iterable[str]) -> dict[str, Any]:
    segments = [[live.segment.name, live.part, live.checksum] for live in state.segments]
    return {"settings": asdict(state.settings), "segments": segments, "replaced": sorted(replaced)}


def replaced(reading: Reading) -> set[str]:
    """The files that earlier commits named, and that may still be on disk."""
    return set(reading.manifest.get("replaced", ()))


class Loader:
    """Opens each file once. It is known by its name and by all that it was checked against."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._fits: WeakValueDictionary[object, Fit] = WeakValueDictionary()
        self._segments: WeakValueDictionary[object, Segment] = WeakValueDictionary()

    def remember(self, state: State) -> None:
        """The files of a state that is about to be committed are open already."""
        if fit := state.fit:
            self._fits[_fit_key(state.settings)] = fit
            for live in state.segments:
                self._segments[_segment_key(live.segment.name, fit, live.part)] = live.segment

    def load(self, reading: Reading, previous: State | None) -> State:
        with damage_in(self._folder / NAME):
            settings = _settings(reading.manifest["settings"])
            fit = self._fit(settings)
            deleted = defaultdict(list)
            for _, name, row in reading.deletions:
                deleted[name].append(row)
            known = (
                {live.segment: live for live in previous.segments} if previous and not reading.whole else {}
            )
            segments = []
            for name, part, checksum in reading.manifest["segments"]:
                segment = self._segment(name, fit, part)
                live = known.get(segment) or Live.whole(segment, part)
                segments.append(_without(live, deleted[name]) if name in deleted else live)
                if segments[-1].checksum != checksum:
                    raise ValueError(f"its list of the rows deleted from {name} does not match its checksum")
            state = State(settings, fit, tuple(segments))
            if len(set(state.files()) - replaced(reading)) < len(list(state.files())):
                raise ValueError("it lists a file twice")
        return state

    def _fit(self, settings: Settings) -> Fit | None:
        if settings.fit is None or settings.dim is None:
            return None
        if (fit := self._fits.get(key := _fit_key(settings))) is None:
            with damage_in(self._folder / settings.fit):
                bundle.verify(data := self._open(settings.fit))
                fit = Fit.from_arrays(bundle.read(data), settings.dim, settings.token_bits, settings.encoding)
            self._fits[key] = fit
        return fit

    def _segment(self, name: str, fit: Fit | None, part: int) -> Segment:
        if fit is None or type(part) is not int or part not in range(len(fit.parts)):
            raise ValueError(f"it has no encoder for {name}")
        if (segment := self._segments.get(key := _segment_key(name, fit, part))) is None:
            with damage_in(self._folder / name):
                segment = Segment(name, self._open(name), fit, part)
            self._segments[key] = segment
        return segment

    def _open(self, name: str) -> memoryview:
        if not FILE_NAME.fullmatch(name):
            raise ValueError("that is not the name of one of an index's files")
        with open(self._folder / name, "rb") as file:
            return mapped(file)


def _fit_key(settings: Settings) -> object:
    return settings.fit, settings.dim, settings.token_bits, settings.encoding


def _segment_key(name: str, fit: Fit, part: int) -> object:
    codec = fit.parts[part].codec
    return name, part, len(fit.parts), fit.tokens.dim, fit.tokens.bits, codec.kind, codec.columns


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
