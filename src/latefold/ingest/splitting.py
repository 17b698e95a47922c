"""Cut a text into passages that a model can read whole."""

import zlib
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from .structure import Pause, Structure

MaxPrefix = Callable[[str], int]  # how many leading characters of a string fit in one passage


def split(text: str, max_prefix: MaxPrefix) -> Iterator[str]:
    """Yield passages that fit the model and, joined, give `text` back."""
    return (passage for passage, _ in split_with_headings(text, max_prefix))


def split_with_headings(text: str, max_prefix: MaxPrefix) -> Iterator[tuple[str, tuple[str, ...]]]:
    """`split`, with each passage's headings. A text that does not fit is first cut into its sections."""

    def room(start: int, end: int) -> int:
        # The model sees only a little more than a passage at a time, so the work is linear in the text.
        reach = 2048
        while (size := max_prefix(text[start : min(start + reach, end)])) == reach:
            reach *= 2
        return size

    if text and room(0, len(text)) == len(text):
        yield str(text), Structure(text, lambda start, end: True).headings(0, len(text))
        return
    structure = Structure(text, lambda start, end: room(start, end) == end - start)
    for start, end in pairwise([*(section.start for section in structure.sections), len(text)]):
        while start < end:
            passage = text[start : start + room(start, end)]
            if passage and start + len(passage) < end:
                passage = passage[: _best_cut(passage, start, structure)]
                # The end of a string may take more tokens than it did with its sequel attached.
                while (size := max_prefix(passage)) < len(passage):
                    passage = passage[:size]
            if not passage:
                raise ValueError(f"the model's window is too small to hold {text[start]!r}")
            yield passage, structure.headings(start, start + len(passage))
            start += len(passage)


def _best_cut(window: str, start: int, structure: Structure) -> int:
    """The length to keep of a full window, which lies at `start` in the text.

    The cut breaks the least; then it lies in the second half if it can; then it is on the strongest pause.
    """
    shortest = min(len(window) - len(window.lstrip()) + 1, len(window))
    cuts = np.arange(shortest, len(window) + 1)
    bonds, pauses = structure.bonds[start:], structure.pauses[start:]
    for costs in bonds, np.arange(len(window) + 1) <= len(window) // 2, pauses:
        cuts = cuts[costs[cuts] == costs[cuts].min()]
    last = int(cuts[-1])
    if last <= len(window) // 2 or pauses[last] == Pause.NONE:
        return last
    # Taking the last of equal pauses would let an edit shift every later cut. A hash of the words before each
    # picks the same one wherever the window starts, as in content-defined chunking.
    return min(cuts[::-1].tolist(), key=lambda cut: _hash(window[max(cut - 64, 0) : cut]))


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))
