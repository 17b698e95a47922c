"""NumPy's .npz, read without pickles. NumPy and zipfile raise many errors; these are ValueErrors."""

from collections.abc import Iterator, Mapping
from typing import BinaryIO

import numpy as np


class Arrays(Mapping[str, np.ndarray]):
    """A file's arrays, each read on access. Every error message begins with `prefix`."""

    def __init__(self, file: BinaryIO, prefix: str = "") -> None:
        self._prefix = prefix
        try:
            self._archive = np.lib.npyio.NpzFile(file)
        except Exception as error:
            raise ValueError(f"{prefix}not a whole .npz file; write it with numpy.savez") from error
        self._names = dict.fromkeys(self._archive.files)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(name)
        try:
            array = self._archive[name]
            if array.dtype.kind == "U" and array.size:  # NumPy would make a broken string of a bad character
                array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
            return array
        except MemoryError as error:
            raise ValueError(f"{self._prefix}{name!r} is too large for memory; split it up") from error
        except Exception as error:
            raise ValueError(
                f"{self._prefix}{name!r} is damaged, or holds Python objects, which are unsafe to load; "
                "save plain arrays of numbers or of strings"
            ) from error

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
