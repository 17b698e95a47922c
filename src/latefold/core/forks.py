"""Make it safe to fork while other threads use an index.

Only the forking thread lives on in the child, so a lock that another one holds would never be released there.
Our own locks are replaced in the child. Those inside SQLite and Numba cannot be, so the fork waits for them.
"""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from numba.core.compiler_lock import global_compiler_lock


class Lock:
    """A re-entrant lock that is released in a forked child if another thread of the parent held it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        with postponed():
            _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _free(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.gate = threading.RLock()
        with _forking:
            _gates.add(self.gate)


_forking, _held = threading.RLock(), ExitStack()
_gates: WeakSet[Any] = WeakSet()
_locks: WeakSet[Lock] = WeakSet()
_preparations: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()
_thread = _Thread()


def postponed() -> AbstractContextManager[Any]:
    """Hold back any fork until this block ends. Other threads run on. Do not take a `Lock` inside it."""
    return _thread.gate


def prepare(owner: Any, action: Callable[[Any], None]) -> None:
    """Call `action(owner)` before each fork, when no thread is in a `postponed` block."""
    with postponed():
        _preparations[owner] = action


def _before() -> None:
    _forking.acquire()
    for gate in list(_gates):
        _held.enter_context(gate)
    _held.enter_context(global_compiler_lock)  # last, since a postponed block may load a kernel
    for owner, action in list(_preparations.items()):
        action(owner)


def _after() -> None:
    _held.close()
    _forking.release()


def _after_in_child() -> None:
    _after()
    for lock in list(_locks):
        lock._free()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after_in_child)
