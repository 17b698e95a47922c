"""What every reader yields."""

from typing import NamedTuple

from ..core.documents import Metadata


class Record(NamedTuple):
    """One document of a file."""

    id: str
    text: str
    metadata: Metadata


class PlainText(str):
    """Text that is not Markdown, such as source code. A line of it that begins with `#` is no heading."""

    __slots__ = ()


class NoText(ValueError):
    """A sound file that has no text to take, such as a scanned PDF."""
