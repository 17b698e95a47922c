"""Map a file into memory without keeping it open."""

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


def mapped(file: BinaryIO) -> memoryview:
    """Read-only, and valid for as long as any view of it lives."""
    if not (size := os.fstat(file.fileno()).st_size):
        raise ValueError("it is empty")
    if os.name != "posix":
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return np.asarray(_Pages(file.fileno(), size)).data
