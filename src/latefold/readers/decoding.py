"""From bytes to text. chardet names the encoding."""

import io
import re
from collections.abc import Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from .archives import open_bytes, read_bytes

_BLOCK = 1 << 16
_COLOUR = re.compile(rb"\x1b\[[0-9;]*+[mK]")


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
    content = without_colours(content)
    return io.TextIOWrapper(io.BytesIO(content), _encoding(content)).read()


def read_text(path: Path) -> str:
    return decode(read_bytes(path))


def without_colours(content: bytes) -> bytes:
    """Without a terminal's colour codes, which would make a saved log look binary."""
    return _COLOUR.sub(b"", content)


def detect(content: bytes) -> Mapping[str, Any]:
    """chardet's `encoding`, which is None for bytes that are not text, and its `mime_type`."""
    import chardet  # imported late, since a search has no use for it

    # With the code pages of DOS and old Macs as candidates, it misreads short texts from Windows.
    era = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
    return chardet.detect(
        content, encoding_era=era, max_bytes=len(content) + 1, prefer_superset=True, compat_names=False
    )


def _encoding(content: bytes) -> str:
    if (name := detect(content)["encoding"]) is None:
        raise ValueError("binary data, and not in a format that latefold reads text from")
    return name
