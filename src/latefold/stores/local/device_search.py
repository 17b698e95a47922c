"""Search one snapshot on a torch device, where each segment stays for as long as it is in the index."""

import threading
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from ...codecs.token_codec import TokenCodec
from ...core.documents import Hit
from ...gpu.device import Device
from ...gpu.device_records import Records
from ...gpu.fold import Folding
from ...gpu.ragged import DeviceSets
from ...gpu.scan import Scanner
from ...search.cascade import Strata
from ...search.device_cascade import DeviceCascade, DevicePartition, DeviceSegment, DeviceStratum
from ...search.segment_table import COUNT, PARTITION, ROW
from ...training.trained_state import Partition
from ..protocol import Search
from .search import View, view_of
from .segment import Segment
from .snapshot import Snapshot


class DeviceSearch:
    """No cached upload refers to its key, so each is freed with the last snapshot using it."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()  # one upload for each segment, and one workspace in use
        self._segments: WeakKeyDictionary[Segment, DeviceSegment] = WeakKeyDictionary()
        self._partitions: WeakKeyDictionary[Partition, tuple[Folding, Scanner]] = WeakKeyDictionary()
        self._snapshots: WeakKeyDictionary[Snapshot, Snapshot] = WeakKeyDictionary()
        self._twins: WeakKeyDictionary[Segment, tuple[tuple[Partition, ...], Segment]] = WeakKeyDictionary()
        self._views: WeakKeyDictionary[View, tuple[DeviceCascade, dict[int, list[DeviceStratum]]]] = (
            WeakKeyDictionary()
        )

    def __call__(
        self, snapshot: Snapshot, queries: DeviceSets, search: Search, threads: int | None
    ) -> list[list[Hit]]:
        if (view := view_of(self._encoded(snapshot, threads), search)) is None:
            return [[] for _ in range(len(queries))]
        with self._lock, self._device.working():
            cascade, (_scan, _probe, strata, request) = self._cascade(view), view.plan(search)
            listed = self._strata(view, strata)
            results: list[list[Hit]] = []
            for _some, chunk in queries.chunks(cascade.a_token, cascade.a_query):
                rows, scores = cascade.search(chunk, listed, request)
                results += map(view.hits, rows.tolist(), scores.tolist())
            return results

    def _encoded(self, snapshot: Snapshot, threads: int | None) -> Snapshot:
        """A device scans encodings, so segments with token lists are folded again, once, in memory."""
        if not (snapshot.lists and (trained := snapshot.trained)):
            return snapshot
        with self._lock:
            if snapshot not in self._snapshots:
                segments = []
                for live in snapshot.segments:
                    if not live.segment.is_encoded:
                        partitions, twin = self._twins.get(live.segment, (None, live.segment))
                        if partitions is not trained.partitions:
                            twin = live.segment.encoded(trained, threads)
                            self._twins[live.segment] = trained.partitions, twin
                        live = replace(live, segment=twin)
                    segments.append(live)
                self._snapshots[snapshot] = Snapshot(snapshot.settings, trained, tuple(segments))
            return self._snapshots[snapshot]

    def _cascade(self, view: View) -> DeviceCascade:
        if view not in self._views:
            uploaded = {segment: self._upload(segment, view.trained.tokens) for segment in view.segments}
            on_device: dict[int, DevicePartition] = {}
            for (segment, _), number in zip(view.leaves, view.table[:, PARTITION].tolist(), strict=True):
                if number not in on_device:
                    on_device[number] = self._partition(view.trained.partitions[number])
                on_device[number].segments.append(uploaded[segment])
            rows = np.concatenate(
                [np.arange(first, first + count) for first, count in view.table[:, [ROW, COUNT]]]
            )
            sketches = np.concatenate([segment.profile.sketches for segment in view.segments])
            cascade = DeviceCascade(
                self._device, on_device, [*uploaded.values()], self._device.upload(rows), sketches
            )
            self._views[view] = cascade, {}
        return self._views[view][0]

    def _partition(self, partition: Partition) -> DevicePartition:
        if partition not in self._partitions:
            self._partitions[partition] = (
                Folding(self._device, partition.encoder.config),
                Scanner(self._device, partition.codec),
            )
        return DevicePartition(partition.encoder.plan, *self._partitions[partition], [])

    def _strata(self, view: View, strata: Strata) -> list[DeviceStratum]:
        held = self._views[view][1]
        if id(strata) not in held:  # the view keeps each of its groupings alive
            positions = map(self._device.upload, view.members(strata))
            held[id(strata)] = list(map(DeviceStratum, strata.partitions.tolist(), positions))
        return held[id(strata)]

    def _upload(self, segment: Segment, codec: TokenCodec) -> DeviceSegment:
        if segment not in self._segments:
            records = Records.upload(self._device, codec, segment.lengths, segment.records)
            arrays = segment.codes, segment.factors, segment.passages
            self._segments[segment] = DeviceSegment(records, *map(self._device.upload, arrays))
        return self._segments[segment]
