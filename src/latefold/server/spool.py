"""Bodies and replies wait in temporary files, so that slow clients and long queues take little memory."""

import tempfile
import threading
from collections.abc import Iterator
from typing import Self

from starlette.exceptions import HTTPException

IN_MEMORY = 256 << 10
MAX_ON_DISK = 2 << 30


def busy() -> HTTPException:
    return HTTPException(
        503, "the server is busy: repeat the request, or make it smaller", {"retry-after": "1"}
    )


class Spool:
    """Bytes that are written once, and then read once."""

    _on_disk = 0  # of all spools together
    _counting = threading.Lock()

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self.size = 0

    def write(self, data: bytes) -> None:
        self._resize(self.size + len(data))
        self._file.write(data)

    def read(self) -> bytes:
        self._file.seek(0)
        return self._file.read()

    def chunks(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(lambda: self._file.read(IN_MEMORY), b"")

    def close(self) -> None:
        self._resize(0)
        self._file.close()

    def _resize(self, size: int) -> None:
        growth = max(size, IN_MEMORY) - max(self.size, IN_MEMORY)
        with Spool._counting:
            if growth > 0 and Spool._on_disk + growth > MAX_ON_DISK:
                raise busy()
            Spool._on_disk += growth
        self.size = size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
