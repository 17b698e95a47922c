"""Checking a text, and cutting it into passages that a model can read whole."""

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


def is_blank(text: str) -> bool:
    """Whether `text` holds nothing but white space and invisible characters."""
    return not any(character.isprintable() and character != " " for character in text)


def check_text(text: object, item: str) -> None:
    if not isinstance(text, str):
        raise ValueError(f"{item} is {type(text).__name__}, not a string")
    if is_blank(text):
        raise ValueError(f"{item} is empty")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{item} has invalid Unicode at character {error.start}") from error


def split(text: str, fit: Callable[[str], int]) -> Iterator[str]:
    """Yield passages that fit the model and, joined, give `text` back.

    `fit` tells how many leading characters of a string the model's window holds. It sees only a little
    more than a passage at a time, so the work is linear in the text.
    """
    start = 0
    while start < len(text):
        reach = 2048
        while (size := fit(text[start : start + reach])) == reach:
            reach *= 2
        passage = text[start : start + size]
        if start + size < len(text):
            passage = passage[: _last_pause(passage)]
            # The end of a string may take more tokens than it did with its sequel attached.
            while (size := fit(passage)) < len(passage):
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
