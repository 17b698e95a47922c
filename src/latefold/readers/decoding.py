"""From bytes to text. chardet names the encoding."""

import io
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from .archives import open_bytes

_BLOCK = 1 << 16


def open_text(path: Path) -> TextIO:
    """Stream a file, which may be gzipped, without its byte order mark and with its own line endings."""
    file = open_bytes(path)
    try:
        # ASCII says nothing of the encoding, and a long table's first accent may come late.
        blocks = iter(partial(file.read, _BLOCK), b"")
        sample = next(blocks, b"") + b"".join(islice((each for each in blocks if not each.isascii()), 16))
        file.seek(0)
        return io.TextIOWrapper(file, _encoding(sample), newline="")
    except BaseException:
        file.close()
        raise


def decode(content: bytes) -> str:
    """The text, without its byte order mark, and with `\\n` for every kind of line ending."""
    return io.TextIOWrapper(io.BytesIO(content), _encoding(content)).read()


def detect(content: bytes) -> str | None:
    """The name of the encoding, or None for bytes that are not text."""
    import chardet  # imported late, since a search has no use for it

    return chardet.detect(
        content, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(content) + 1, compat_names=False
    )["encoding"]


def _encoding(content: bytes) -> str:
    if (name := detect(content)) is None:
        raise ValueError("not text, but binary data")
    return name
