"""Plain text and source code: a file is one document, as it is written, and its path is the id."""

import re
from collections.abc import Iterator
from pathlib import Path

from .decoding import read_text
from .record import PlainText, Record

# The payload of a data URL, such as a picture in a style sheet. A short one is likelier an example.
_BASE64 = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=%]{64,}")


def read(path: Path) -> Iterator[Record]:
    yield Record(str(path), PlainText(without_base64(read_text(path))), {})


def without_base64(text: str) -> str:
    return _BASE64.sub("", text)
