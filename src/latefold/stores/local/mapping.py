"""Map a file into memory without keeping it open, and tell the system how it will be read."""

import ctypes
import mmap
import os
from typing import BinaryIO

import numpy as np


class _Pages:
    """Before Python 3.13 `mmap.mmap` keeps a descriptor, and a large index would pass the limit on those."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._size, self._unmap = size, _LIBC.munmap
        self._address = _LIBC.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if self._address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (self._address, True),
        }

    def __del__(self) -> None:
        if self._address != -1:
            self._unmap(self._address, self._size)


if os.name == "posix":
    _LIBC = ctypes.CDLL(None, use_errno=True)
    _LIBC.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    _LIBC.mmap.restype = ctypes.c_ssize_t
    _LIBC.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    _LIBC.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

_DIRECTORY = 1 << 13  # bytes at a file's end, which are all that opening it reads
_AHEAD = 1 << 17  # bytes: Linux may read no more than this for one request


def mapped(file: BinaryIO) -> memoryview:
    """Read-only, and valid for as long as any view of it lives."""
    if not (size := os.fstat(file.fileno()).st_size):
        raise ValueError("it is empty")
    if os.name != "posix":
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    pages = np.asarray(_Pages(file.fileno(), size))
    expect_random(pages[-_DIRECTORY:])
    return pages.data


def expect_random(array: np.ndarray) -> None:
    """Have a fault in this array read its own page only, and not the hundred around it."""
    _advise(array.ctypes.data, array.nbytes, "MADV_RANDOM")


def read_ahead(array: np.ndarray) -> None:
    """Start reading all of it."""
    address = array.ctypes.data
    for start in range(0, array.nbytes, _AHEAD):
        _advise(address + start, min(_AHEAD, array.nbytes - start), "MADV_WILLNEED")


def _advise(address: int, size: int, advice: str) -> None:
    if os.name == "posix":
        _LIBC.madvise(address & -mmap.PAGESIZE, size + address % mmap.PAGESIZE, getattr(mmap, advice))
