"""Search one state on a torch device, where each segment stays for as long as it is in the index."""

import threading
from operator import attrgetter
from weakref import WeakKeyDictionary

import numpy as np

from ...codecs.tokens import TokenCodec
from ...fitting import Part
from ...gpu.cascade import Cascade, Resident
from ...gpu.device import Device
from ...gpu.fold import Folding
from ...gpu.records import Records
from ...gpu.scan import Scanner
from ...gpu.tokens import DeviceSets, Ragged
from ...records import Hit
from ..protocol import Search
from .search import View, views
from .segment import Segment
from .state import State


class DeviceSearch:
    """No cached value refers to its key, so each leaves the device when the last state that has it goes."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()  # one upload for each segment, and one workspace in use
        self._segments: WeakKeyDictionary[Segment, Resident] = WeakKeyDictionary()
        self._parts: WeakKeyDictionary[Part, tuple[Folding, Scanner]] = WeakKeyDictionary()
        self._views: WeakKeyDictionary[View, Cascade] = WeakKeyDictionary()

    def __call__(self, state: State, queries: DeviceSets, search: Search, _: int | None) -> list[list[Hit]]:
        with self._lock, self._device.working():
            parts = {
                view: self._cascade(view, state.fit.tokens) for view in views(state, search) if state.fit
            }
            a_token = max((cascade.folding.a_token for cascade in parts.values()), default=0)
            a_query = max((cascade.a_query for cascade in parts.values()), default=0)
            chunks = queries.chunks(a_token, a_query)
            return [hits for _, chunk in chunks for hits in _search_parts(parts, chunk, search)]

    def _cascade(self, view: View, codec: TokenCodec) -> Cascade:
        if view not in self._views:
            device, part = self._device, view.part
            if part not in self._parts:
                self._parts[part] = Folding(device, part.encoder.settings), Scanner(device, part.codec)
            segments = [self._resident(segment, codec) for segment in view.segments]
            allowed = device.upload(np.concatenate([mask for _, mask in view.members]))
            self._views[view] = Cascade(part.encoder.plan, *self._parts[part], segments, allowed)
        return self._views[view]

    def _resident(self, segment: Segment, codec: TokenCodec) -> Resident:
        if segment not in self._segments:
            records = Records.upload(self._device, codec, segment.lengths, segment.records)
            arrays = segment.codes, segment.factors, segment.passages
            self._segments[segment] = Resident(records, *map(self._device.upload, arrays))
        return self._segments[segment]


def _search_parts(parts: dict[View, Cascade], queries: Ragged, search: Search) -> list[list[Hit]]:
    order = list(parts)
    if len(order) > 1:  # the likeliest part goes first, so that its scores let the others stop early
        total = queries.tokens.sum(0).cpu().numpy()
        order.sort(key=lambda view: -(total @ view.part.center))
    results: list[list[Hit]] = [[] for _ in range(len(queries))]
    for view in order:
        floors = np.array([hits[-1].score if len(hits) == search.k else -np.inf for hits in results])
        rows, scores = parts[view].search(queries, view.request(search)[1], floors)
        for hits, more in zip(results, map(view.hits, rows.tolist(), scores.tolist()), strict=True):
            hits[:] = sorted(hits + more, key=attrgetter("score"), reverse=True)[: search.k]
    return results
