"""Search one state on a torch device, where each segment stays for as long as it is in the index."""

import threading
from weakref import WeakKeyDictionary

import numpy as np

from ...codecs.tokens import TokenCodec
from ...fitting import Part
from ...gpu.cascade import Cascade, Partition, Resident, Stratum
from ...gpu.device import Device
from ...gpu.fold import Folding
from ...gpu.records import Records
from ...gpu.scan import Scanner
from ...gpu.tokens import DeviceSets
from ...kernels.cascade import Strata
from ...kernels.table import COUNT, PART, ROW
from ...records import Hit
from ..protocol import Search
from .search import View, view_of
from .segment import Segment
from .state import State


class DeviceSearch:
    """No cached value refers to its key, so each leaves the device when the last state that has it goes."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()  # one upload for each segment, and one workspace in use
        self._segments: WeakKeyDictionary[Segment, Resident] = WeakKeyDictionary()
        self._parts: WeakKeyDictionary[Part, tuple[Folding, Scanner]] = WeakKeyDictionary()
        self._views: WeakKeyDictionary[View, tuple[Cascade, dict[int, list[Stratum]]]] = WeakKeyDictionary()

    def __call__(self, state: State, queries: DeviceSets, search: Search, _: int | None) -> list[list[Hit]]:
        if (view := view_of(state, search)) is None:
            return [[] for _ in range(len(queries))]
        with self._lock, self._device.working():
            cascade, (_source, strata, request) = self._cascade(view), view.request(search)
            listed, results = self._strata(view, strata), []
            for _some, chunk in queries.chunks(cascade.a_token, cascade.a_query):
                rows, scores = cascade.search(chunk, listed, request)
                results += map(view.hits, rows.tolist(), scores.tolist())
            return results

    def _cascade(self, view: View) -> Cascade:
        if view not in self._views:
            residents = {segment: self._resident(segment, view.fit.tokens) for segment in view.segments}
            partitions: dict[int, Partition] = {}
            for (segment, _), number in zip(view.entries, view.table[:, PART].tolist(), strict=True):
                if number not in partitions:
                    partitions[number] = self._partition(view.fit.parts[number])
                partitions[number].segments.append(residents[segment])
            rows = np.concatenate(
                [np.arange(first, first + count) for first, count in view.table[:, [ROW, COUNT]]]
            )
            sketches = np.concatenate([segment.profile.sketches for segment in view.segments])
            cascade = Cascade(
                self._device, partitions, [*residents.values()], self._device.upload(rows), sketches
            )
            self._views[view] = cascade, {}
        return self._views[view][0]

    def _partition(self, part: Part) -> Partition:
        if part not in self._parts:
            self._parts[part] = (
                Folding(self._device, part.encoder.settings),
                Scanner(self._device, part.codec),
            )
        return Partition(part.encoder.plan, *self._parts[part], [])

    def _strata(self, view: View, strata: Strata) -> list[Stratum]:
        held = self._views[view][1]
        if id(strata) not in held:  # the view keeps each of its groupings alive
            positions = map(self._device.upload, view.members(strata))
            held[id(strata)] = list(map(Stratum, strata.parts.tolist(), positions))
        return held[id(strata)]

    def _resident(self, segment: Segment, codec: TokenCodec) -> Resident:
        if segment not in self._segments:
            records = Records.upload(self._device, codec, segment.lengths, segment.records)
            arrays = segment.codes, segment.factors, segment.passages
            self._segments[segment] = Resident(records, *map(self._device.upload, arrays))
        return self._segments[segment]
