"""A column of strings in a segment: their bytes end to end, and an offset for each."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ...core.errors import damaged
from .array_file import check_offsets, expect


class Strings:
    def __init__(self, file: str, arrays: Mapping[str, np.ndarray], name: str, count: int) -> None:
        offsets = expect(arrays, f"{name}_offsets", np.int64, count + 1)
        check_offsets(f"{name}_offsets", offsets, len(arrays[name]))
        self.file, self.offsets = file, offsets.data
        self.data = expect(arrays, name, np.uint8, len(arrays[name])).data

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> str:
        try:
            return str(self.data[self.offsets[row] : self.offsets[row + 1]], "utf-8", "surrogatepass")
        except UnicodeError as error:
            raise damaged(self.file, error) from error

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def blob(self, row: int) -> bytes:
        return bytes(self.data[self.offsets[row] : self.offsets[row + 1]])


def string_arrays(name: str, strings: Iterable[str]) -> dict[str, np.ndarray]:
    return blob_arrays(name, [string.encode(errors="surrogatepass") for string in strings])


def blob_arrays(name: str, blobs: list[bytes]) -> dict[str, np.ndarray]:
    offsets = np.cumsum([0, *map(len, blobs)], dtype=np.int64)
    return {name: np.frombuffer(b"".join(blobs), np.uint8), f"{name}_offsets": offsets}
