"""A lock that serves threads in the order in which they ask."""

import threading
from collections import deque

from ..core import forks


class FairLock(forks.Lock):
    """With `threading.Lock`, a thread that releases it and asks again at once usually keeps it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[int] = deque()  # the first holds the lock
        super().__init__()

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            self._queue.append(thread)
            try:
                self._changed.wait_for(lambda: self._queue[0] == thread)
            except BaseException:  # Ctrl-C
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._queue.remove(threading.get_ident())
            self._changed.notify_all()

    def _free(self) -> None:
        self._changed = threading.Condition()
        self._queue = deque(thread for thread in self._queue if thread == threading.get_ident())
