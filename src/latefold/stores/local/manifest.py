"""Convert a snapshot to the catalog's JSON manifest, and load one back, validating it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...codecs.encoding_codec import KINDS
from ...core.errors import damage_in
from ...training.trained_state import TrainedState
from ..protocol import check_settings, check_sources
from . import array_file
from .array_file import StoredFile
from .catalog import NAME, CommitPoint
from .mapping import mapped
from .segment import Segment
from .snapshot import IndexSettings, LiveSegment, Snapshot
from .token_lists import Build, TokenLists

FILE_NAME = re.compile(r"[0-9a-f]{32}\.latefold")
_TRAINED_FILE = "fit"  # its key among the stored settings


def describe(snapshot: Snapshot, replaced: Iterable[str]) -> dict[str, Any]:
    segments = [[live.segment.name, live.partition, live.checksum] for live in snapshot.segments]
    settings = asdict(snapshot.settings)
    settings[_TRAINED_FILE] = settings.pop("trained_file")
    updated = {live.segment.name: live.overlay.checksum for live in snapshot.segments if live.overlay}
    described: dict[str, Any] = {
        "settings": settings,
        "segments": segments,
        "updated": updated,
        "replaced": sorted(replaced),
    }
    if snapshot.lists:
        described["lists"] = [[_names(lists.files), list(lists.segments)] for lists in snapshot.lists]
    if build := snapshot.build:
        stages = build.sources, build.parts, build.runs, build.shards
        described["build"] = [_names([build.plan, build.groups]), build.copied, *map(_names, stages)]
    return described


def _names(files: Iterable[StoredFile]) -> list[str]:
    return [file.name for file in files]


def replaced(point: CommitPoint) -> set[str]:
    """The files that earlier commits named, and that may still be on disk."""
    return set(point.manifest.get("replaced", ()))


class Loader:
    """Loads snapshots. Open files are cached by name and by the settings they were checked against."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._trained_states: WeakValueDictionary[object, TrainedState] = WeakValueDictionary()
        self._segments: WeakValueDictionary[object, Segment] = WeakValueDictionary()
        self._files: WeakValueDictionary[str, StoredFile] = WeakValueDictionary()
        self._lists: WeakValueDictionary[object, TokenLists] = WeakValueDictionary()

    def remember(self, snapshot: Snapshot) -> None:
        """Cache the files of a snapshot that is about to be committed, since they are open already."""
        if trained := snapshot.trained:
            self._trained_states[_trained_key(snapshot.settings)] = trained
            for live in snapshot.segments:
                self._segments[_segment_key(live.segment.name, trained, live.partition)] = live.segment
        self._files |= {file.name: file for file in snapshot.list_files}

    def load(self, point: CommitPoint, previous: Snapshot | None) -> Snapshot:
        with damage_in(self._folder / NAME):
            settings = _settings(point.manifest["settings"])
            trained = self._trained(settings)
            deleted = defaultdict(list)
            for _, name, row in point.deletions:
                deleted[name].append(row)
            updated: dict[str, dict[int, str]] = defaultdict(dict)
            for _, name, row, text in point.updates:
                updated[name][row] = text.decode(errors="surrogatepass")
            earlier = previous.segments if previous and not point.whole else ()
            known = {live.segment.name: live for live in earlier}
            segments = []
            for name, partition, checksum in point.manifest["segments"]:
                segment = self._segment(name, trained, partition)
                live = known.get(name) or LiveSegment.whole(segment, partition)
                if live.segment is not segment:  # one under token lists outlasts retraining
                    live = replace(live, segment=segment, partition=partition)
                live = _updated(live, updated[name]) if name in updated else live
                if live.overlay.checksum != point.manifest.get("updated", {}).get(name, 0):
                    raise ValueError(f"its updates of {name} do not match their checksum")
                segments.append(_without(live, deleted[name]) if name in deleted else live)
                if not segments[-1].has_checksum(checksum):
                    raise ValueError(f"its list of the rows deleted from {name} does not match its checksum")
            lists = tuple(self._token_lists(settings.dim, *each) for each in point.manifest.get("lists", ()))
            build = self._build(*point.manifest["build"]) if "build" in point.manifest else None
            snapshot = Snapshot(settings, trained, tuple(segments), lists, build)
            if len(set(snapshot.files()) - replaced(point)) < len(snapshot.files()):
                raise ValueError("it lists a file twice")
            listed = Counter(name for each in lists for name in each.segments)
            if any(listed[live.segment.name] + live.segment.is_encoded != 1 for live in segments):
                raise ValueError("a segment has both encodings and token lists, or neither")
        return snapshot

    def _token_lists(self, dim: Any, files: list[str], segments: list[str]) -> TokenLists:
        if (lists := self._lists.get(key := (*files, *segments, dim))) is None:
            directory, *shards = self._stored(files)
            lists = self._lists[key] = TokenLists(directory, tuple(shards), tuple(segments), dim)
        return lists

    def _build(self, first: list[str], copied: int, *stages: list[str]) -> Build:
        (plan, groups), (sources, parts, runs, shards) = self._stored(first), map(self._stored, stages)
        return Build(plan, groups, sources, range(len(sources) + 1).index(copied), parts, runs, shards)

    def _stored(self, names: list[str]) -> tuple[StoredFile, ...]:
        files = tuple(self._files.get(name) or StoredFile(name, self._open(name)) for name in names)
        self._files |= {file.name: file for file in files}
        return files

    def _trained(self, settings: IndexSettings) -> TrainedState | None:
        if settings.trained_file is None or settings.dim is None:
            return None
        if (trained := self._trained_states.get(key := _trained_key(settings))) is None:
            with damage_in(self._folder / settings.trained_file):
                array_file.verify(data := self._open(settings.trained_file))
                trained = TrainedState.from_arrays(
                    array_file.read(data), settings.dim, settings.token_bits, settings.encoding
                )
            self._trained_states[key] = trained
        return trained

    def _segment(self, name: str, trained: TrainedState | None, partition: int) -> Segment:
        if trained is None or type(partition) is not int or partition not in range(len(trained.partitions)):
            raise ValueError(f"it has no encoder for {name}")
        if (segment := self._segments.get(key := _segment_key(name, trained, partition))) is None:
            with damage_in(self._folder / name):
                segment = Segment(name, self._open(name), trained, partition)
            self._segments[key] = segment
        return segment

    def _open(self, name: str) -> memoryview:
        if not FILE_NAME.fullmatch(name):
            raise ValueError("that is not the name of one of an index's files")
        with open(self._folder / name, "rb") as file:
            return mapped(file)


def _trained_key(settings: IndexSettings) -> object:
    return settings.trained_file, settings.dim, settings.token_bits, settings.encoding


def _segment_key(name: str, trained: TrainedState, partition: int) -> object:
    codec = trained.partitions[partition].codec
    return (
        name,
        partition,
        len(trained.partitions),
        trained.tokens.dim,
        trained.tokens.bits,
        codec.kind,
        codec.columns,
    )


def _settings(fields: dict[str, Any]) -> IndexSettings:
    rest = {name: value for name, value in fields.items() if name != _TRAINED_FILE}
    found = IndexSettings(**rest, trained_file=fields.get(_TRAINED_FILE))
    check_settings(found.token_bits, found.dim, found.model, found.shape, found.fitted, found.changes)
    check_sources(found.sources)
    if found.encoding not in KINDS or (found.trained_file is not None and found.dim is None):
        raise ValueError("its encoding is unknown, or its width is missing")
    return found


def _updated(live: LiveSegment, texts: dict[int, str]) -> LiveSegment:
    if min(texts) < 0 or not live.segment.begin_documents(list(texts)).all():
        raise ValueError("an updated row begins no document")
    return live.updated(texts)


def _without(live: LiveSegment, rows: list[int]) -> LiveSegment:
    """Apply stored deletions. A valid commit deletes whole documents, and leaves no segment empty."""
    if min(rows) < 0:
        raise ValueError("a deleted row is out of range")
    live = live.without(rows)
    near = np.concatenate([rows, np.add(rows, 1)])
    later = near[~live.segment.begin_documents(near % len(live.segment))]
    if not live.rows or (live.alive[later] != live.alive[later - 1]).any():
        raise ValueError(f"the rows deleted from {live.segment.name} are all of it, or part of a document")
    return live
