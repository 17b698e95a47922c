"""The format of an index's files: named arrays, written once and read through a memory map.

    arrays, each starting on a multiple of 64 | 64 or more zeros | JSON directory | trailer

The trailer is the directory's length and CRC-32, the CRC-32 of all that precedes it, and the magic bytes.
"""

import json
import math
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from ...core.caching import cached_property
from ...core.errors import damage_in
from .mapping import read_ahead

_MAGIC = b"latefold"
_TRAILER = struct.Struct("<QII8s")
_PADDING = 64  # kernels read a little past an array's end
_BLOCK = 1 << 21  # written in whole blocks of this size, a file is cached, and so mapped, in huge pages
_VERIFIED = 1 << 23  # bytes at a time, while the next are being read
_TYPES = ("|u1", "|i1", "<i4", "<i8", "<f4", "<f8")


class Writer:
    """Streams one array of bytes, `head`, and then takes the rest whole."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._checksum, self._pending = file, 0, bytearray()
        self.size = 0

    def write(self, data: Any) -> None:
        view = memoryview(data)
        self.size += len(view)
        self._checksum = zlib.crc32(view, self._checksum)
        while len(view) >= (room := _BLOCK - len(self._pending)):
            self._pending += view[:room]
            self._file.write(self._pending)
            self._pending, view = bytearray(), view[room:]
        self._pending += view

    def finish(self, arrays: Mapping[str, np.ndarray]) -> None:
        directory: dict[str, Any] = {"head": ["|u1", [self.size], 0]}
        for name, array in arrays.items():
            self.write(bytes(-self.size % 64))
            directory[name] = [array.dtype.str, array.shape, self.size]
            self.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        text = json.dumps(directory).encode()
        self.write(bytes(_PADDING) + text)
        self._file.write(self._pending + _TRAILER.pack(len(text), zlib.crc32(text), self._checksum, _MAGIC))


def read(data: memoryview) -> dict[str, np.ndarray]:
    """Views of the arrays, after checking the directory but not their contents."""
    if len(data) < _TRAILER.size + _PADDING or data[-len(_MAGIC) :] != _MAGIC:
        raise ValueError("it is truncated")
    length, checksum, _, _ = _TRAILER.unpack(data[-_TRAILER.size :])
    end = len(data) - _TRAILER.size - length
    if end < _PADDING or zlib.crc32(text := data[end : -_TRAILER.size]) != checksum:
        raise ValueError("its directory is damaged")
    arrays = {}
    for name, (dtype, shape, offset) in json.loads(bytes(text)).items():
        if dtype not in _TYPES or min([offset, *shape]) < 0 or offset % 64:
            raise ValueError(f"its entry for {name!r} is damaged")
        arrays[name] = np.frombuffer(data[: end - _PADDING], dtype, math.prod(shape), offset).reshape(shape)
    return arrays


def expect(arrays: Mapping[str, np.ndarray], name: str, dtype: type, *shape: int) -> np.ndarray:
    if arrays[name].dtype != dtype or arrays[name].shape != shape:
        raise ValueError(f"its {name} do not fit its other arrays")
    return arrays[name]


def check_offsets(name: str, offsets: np.ndarray, end: int) -> None:
    if offsets[0] != 0 or offsets[-1] != end or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"its {name} are out of order")


def verify(data: memoryview) -> None:
    read(data)
    contents, checksum = np.frombuffer(data[: -_TRAILER.size], np.uint8), 0
    for start in range(0, len(contents), _VERIFIED):
        read_ahead(contents[start + _VERIFIED * (start > 0) : start + 2 * _VERIFIED])
        checksum = zlib.crc32(contents[start : start + _VERIFIED].data, checksum)
    if checksum != _TRAILER.unpack(data[-_TRAILER.size :])[2]:
        raise ValueError("its contents do not match their checksum")


@dataclass(frozen=True, eq=False)
class StoredFile:
    """A mapped file, of which nothing is read until it is needed."""

    name: str
    data: memoryview

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        with damage_in(self.name):
            return read(self.data)

    def verify(self) -> None:
        with damage_in(self.name):
            verify(self.data)
