"""Compare-and-swap for a database that accepts one writer of each revision, but does not say which.

Each writer therefore stores a random mark with its proposal, and reads back whose mark was kept.
"""

import secrets
from collections.abc import Callable
from typing import NamedTuple

from .driver import Unavailable

_REMEMBERED = 256  # marks
_MARK = 16  # hex digits


class Entry(NamedTuple):
    revision: int
    writers: str  # the random marks of the last revisions' writers, newest first
    state: str


def swap(
    latest: Callable[[], Entry | None], propose: Callable[[Entry], None], revision: int, state: str
) -> bool:
    before = latest() or Entry(0, "", "")
    if before.revision != revision:
        return False
    mark = secrets.token_hex(_MARK // 2)
    propose(Entry(revision + 1, (mark + before.writers)[: _REMEMBERED * _MARK], state))
    after = latest()
    if after is None or not 0 < after.revision - revision <= _REMEMBERED:
        raise Unavailable("the database cannot tell whether it took the change: repeat the call")
    return after.writers.startswith(mark, (after.revision - revision - 1) * _MARK)
