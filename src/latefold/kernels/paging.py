"""Have the system read many parts of mapped files at once, instead of a page for each fault."""

import mmap
import os
import time

import numpy as np
from numba import carray

from .arrays import empty
from .jit import inner, pointer
from .vector import I32, Value, emitted

_PAGE = mmap.PAGESIZE
_FAULT = 20_000  # nanoseconds: longer than 16 reads from memory, and shorter than one from a disk
_CLOCK, _WILL_NEED = getattr(time, "CLOCK_MONOTONIC", 0), getattr(mmap, "MADV_WILLNEED", 0)


@emitted()
def _read_clock(out: Value) -> None:
    if os.name == "posix":
        out.constant(_CLOCK, I32).call("clock_gettime", I32, out)


@emitted()
def _advise(address: Value, size: Value) -> None:
    if os.name == "posix":
        address.call("madvise", I32, size, size.constant(_WILL_NEED, I32))


@inner
def fetch(addresses: np.ndarray, sizes: np.ndarray) -> None:
    """Touch each range, and as soon as that is slow, ask for all the rest.

    Asking takes a system call for each range, which would double the time of a search in memory.
    """
    clock = empty(3, np.int64)  # seconds, nanoseconds, and a sum that keeps the reads from being removed
    clock[0] = clock[1] = clock[2] = 0
    _read_clock(clock)
    done = 0
    while done < len(addresses):
        before, stop = clock[0] * 1_000_000_000 + clock[1], min(len(addresses), done + min(16, done + 1))
        for i in range(done, stop):
            clock[2] += carray(pointer(addresses[i]), 1, np.uint8)[0]
        _read_clock(clock)
        if clock[0] * 1_000_000_000 + clock[1] - before > _FAULT:
            for i in range(done, len(addresses)):
                _advise(addresses[i] & -_PAGE, sizes[i] + (addresses[i] & (_PAGE - 1)))
            return
        done = stop
