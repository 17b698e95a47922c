"""How fresh a read must be, on a server where each `Strong` read waits for the next time tick.

Every latefold call begins with a `Strong` read of the state. A timestamp taken just before it is later than
every write that had returned, and its tick has passed once that read is back. The call's other reads give it
as their guarantee timestamp, so they see those writes and do not wait.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ....core import forks

T = TypeVar("T")


class _Thread(threading.local):
    timestamp = 0


class Horizon:
    def __init__(self, now: Callable[[], int]) -> None:
        """`now` gives a new timestamp from the server, or 0 if every read is to be `Strong`."""
        self._now, self._lock, self._thread = now, forks.Lock(), _Thread()
        self._timestamp = 0
        self._state: object = None

    def read_state(self, read: Callable[[], T]) -> T:
        """Run the `Strong` read. Its timestamp is shared only afterwards, or other threads would wait."""
        timestamp = self._now()
        state = read()
        if state != self._state:  # it may be newer than the timestamp, and so may the rows that it names
            timestamp = self._now()
        with self._lock:
            self._timestamp, self._state = max(self._timestamp, timestamp), state
        return state

    def catch_up(self) -> None:
        """Make this thread's reads see every write so far."""
        self._thread.timestamp = self._now()

    def options(self) -> dict[str, Any]:
        if not self._timestamp:
            return {"consistency_level": "Strong"}
        timestamp = max(self._timestamp, self._thread.timestamp)
        return {"consistency_level": "Customized", "guarantee_timestamp": timestamp}
