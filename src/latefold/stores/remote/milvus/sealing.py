"""Seal a server's segments before they are large enough for its interim index.

A segment that has no index yet is searched exactly while it is small. From 4,992 rows it gets an IVF index,
of which an eighth is probed whatever the search asks for, and which misses many of the best rows. Milvus
merges small sealed segments by itself, and serves a merged one only once it is indexed.
"""

import math
import time
from contextlib import suppress

from .client import Client
from .errors import Failed, Refused

ROWS = 4096
_RECOUNT = 60.0  # seconds, after which other writers' rows are counted again


class Sealer:
    def __init__(self, client: Client, collection: str) -> None:
        self._client, self._collection = client, collection
        self._rows, self._counted = 0, -math.inf  # unsealed, as far as we know
        self._added = 0  # by the add that is under way

    def make_room(self, rows: int) -> None:
        """Call this before writing that many rows."""
        if time.monotonic() > self._counted + _RECOUNT:
            sealed = self._client.count(self._collection, ignore_growing=True)
            self._rows = max(self._rows, self._client.count(self._collection) - sealed)
            self._counted = time.monotonic()
        self._seal_if_full(rows, patiently=False)
        self._rows += rows
        self._added += rows

    def finish(self) -> None:
        """Call this after an add. Only a large one waits its turn, or many writers would all queue."""
        self._seal_if_full(0, patiently=self._added > ROWS)
        self._added = 0

    def _seal_if_full(self, arriving: int, *, patiently: bool) -> None:
        """A server limits how often it seals, and who may ask. Neither must stop a write."""
        if self._rows + arriving > ROWS:
            with suppress(Failed, Refused, PermissionError):
                self._client.call("flush", self._collection, _async=True, retry_on_rate_limit=patiently)
                self._rows, self._counted = 0, time.monotonic()
