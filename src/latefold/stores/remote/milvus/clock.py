"""Reads that see every write that has returned, but do not wait, on a server before 2.6.

There a `Strong` read waits for up to two time ticks, and a search makes several. So the writer waits instead:
it returns only once the server's clock is `LAG` past its write. A read then gives the time `LAG` ago as its
guarantee timestamp. The server has usually applied that much already, and holds the read back if it has not.
"""

import time
from collections.abc import Callable
from typing import Any

from ..urls import Url

_SECOND = 1000 << 18  # a timestamp is milliseconds, then an 18-bit counter
LAG = _SECOND // 2  # two default ticks and a margin. Every process that shares an index must use the same
STRONG = {"consistency_level": "Strong"}


class Clock:
    def __init__(self, url: Url, now: Callable[[], int]) -> None:
        """`now` gives a new timestamp from the server, or 0 if every read is to be `Strong`."""
        self._url, self._now = url, now

    def read_options(self) -> dict[str, Any]:
        now = self._now()
        return {"consistency_level": "Customized", "guarantee_timestamp": now - LAG} if now else STRONG

    def settle(self) -> None:
        """Return once every later read will see what has been written so far."""
        now, deadline = self._now(), time.monotonic() + LAG / _SECOND + self._url.timeout
        until = now and now + LAG
        while now < until:
            if time.monotonic() > deadline:
                raise self._url.unavailable("its clock has stopped")
            time.sleep(max((until - now) / _SECOND, 0.01))
            now = self._now()
