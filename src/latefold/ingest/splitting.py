"""Cut a text into passages that a model can read whole."""

import re
from collections.abc import Callable, Iterator

# Where to cut, best first: before a heading, or after a paragraph, a sentence, a line or a word.
_PAUSES = [
    re.compile(pattern)
    for pattern in (
        r"\n(?=#{1,6} )",
        r"\n[ \t\r]*\n",
        r"[.!?][\"')\]]?\s|[\u3002\uff01\uff1f]",
        r"\n",
        r"\s",
    )
]


def split(text: str, max_prefix: Callable[[str], int]) -> Iterator[str]:
    """Yield passages that fit the model and, joined, give `text` back.

    `max_prefix` tells how many leading characters of a string fit in one passage. It sees only a little
    more than a passage at a time, so the work is linear in the text.
    """
    start = 0
    while start < len(text):
        reach = 2048
        while (size := max_prefix(text[start : start + reach])) == reach:
            reach *= 2
        passage = text[start : start + size]
        if start + size < len(text):
            passage = passage[: _last_pause(passage)]
            # The end of a string may take more tokens than it did with its sequel attached.
            while (size := max_prefix(passage)) < len(passage):
                passage = passage[:size]
        if not passage:
            raise ValueError(f"the model's window is too small to hold {text[start]!r}")
        yield passage
        start += len(passage)


def _last_pause(text: str) -> int:
    """The best place to cut in the second half of `text`, or else its end."""
    for pause in _PAUSES:
        if ends := [match.end() for match in pause.finditer(text, len(text) // 2)]:
            return ends[-1]
    return len(text)
