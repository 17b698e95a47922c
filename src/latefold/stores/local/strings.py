"""A column of strings in a segment: their bytes end to end, and an offset for each."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ...core.errors import damage_in, damaged
from .array_file import check_offsets, expect


class Strings:
    """Reading a string checks its own two offsets, and touches no others."""

    def __init__(self, file: str, arrays: Mapping[str, np.ndarray], name: str, count: int) -> None:
        self.file, self._name = file, f"{name}_offsets"
        self._offsets = expect(arrays, self._name, np.int64, count + 1).data
        self.data = expect(arrays, name, np.uint8, len(arrays[name])).data

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, row: int) -> str:
        try:
            return str(self._bytes(row), "utf-8", "surrogatepass")
        except UnicodeError as error:
            raise damaged(self.file, error) from error

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def blob(self, row: int) -> bytes:
        return bytes(self._bytes(row))

    def _bytes(self, row: int) -> memoryview:
        start, stop = self._offsets[row], self._offsets[row + 1]
        if not 0 <= start <= stop <= len(self.data):
            raise damaged(self.file, f"its {self._name} are out of order")
        return self.data[start:stop]

    def offsets(self) -> np.ndarray:
        """All of them, validated."""
        with damage_in(self.file):
            check_offsets(self._name, offsets := np.asarray(self._offsets), len(self.data))
        return offsets


def string_arrays(name: str, strings: Iterable[str]) -> dict[str, np.ndarray]:
    return blob_arrays(name, [string.encode(errors="surrogatepass") for string in strings])


def blob_arrays(name: str, blobs: list[bytes]) -> dict[str, np.ndarray]:
    offsets = np.cumsum([0, *map(len, blobs)], dtype=np.int64)
    return {name: np.frombuffer(b"".join(blobs), np.uint8), f"{name}_offsets": offsets}
