"""The part of a passage that earned its score, with the matching words marked."""

import re
from collections.abc import Iterable

from rich.text import Text

from ..explaining import Alignment
from .terminal import escape

_WORDS = 48
_LINES = 12


def threshold(hits: Iterable[list[Alignment]]) -> float:
    """The least similarity that is marked. It is one for all the hits, so a weak hit has few marks."""
    return 0.6 * max((each.score for hit in hits for each in hit if each.text_span), default=0)


def snippet(text: str, alignments: list[Alignment], least: float, *, styled: bool) -> Text:
    """A few lines of `text`, broken and indented as it is. Without styles, a mark is **like this**."""
    words = list(re.finditer(r"\S+", text))
    matches = [(each.text_span, each) for each in alignments if each.text_span]
    # Every query token has a best match, however poor. The padding tokens' matches show where the
    # answer is, so they help to place the snippet, but only the query's own words are marked.
    marks = [span for span, each in matches if each.query_span and each.score >= least]

    def overlaps(word: re.Match[str], span: tuple[int, int]) -> bool:
        return word.start() < span[1] and span[0] < word.end()

    gaps = [_gap(gap) for gap in re.split(r"\S+", text)[1:]]  # the one after each word
    shares = [sum(each.share for span, each in matches if overlaps(word, span)) for word in words]

    def end(start: int) -> int:
        breaks = [at + 1 for at in range(start, min(start + _WORDS, len(words))) if "\n" in gaps[at]]
        return breaks[_LINES - 1] if len(breaks) >= _LINES else min(start + _WORDS, len(words))

    starts = [0, *(at for at in range(1, len(words)) if end(at - 1) < len(words))]
    # A window's first words are not counted, so that matches come with some lead-in.
    start = max(starts, key=lambda at: sum(shares[at + 4 * (at > 0) : end(at)]))
    stop = end(start)

    result = Text("... " if start else "")
    for word, gap in zip(words[start:stop], gaps[start:stop], strict=True):
        for part in re.compile(r"\w+|\W+").finditer(text, word.start(), word.end()):
            if not (part[0][0].isalnum() and any(overlaps(part, span) for span in marks)):
                result.append(escape(part[0]))
            elif styled:
                result.append(part[0], "bold yellow")
            else:
                result.append(f"**{part[0]}**")
        result.append(gap)
    result.append("..." if stop < len(words) else "")
    result.rstrip()
    return result


def _gap(space: str) -> str:
    """White space as it is shown: without blank lines, and never so wide that it hides the words."""
    *lines, indent = f"{space}.".splitlines()
    return ("\n" if lines else "") + " " * min(len(indent.expandtabs(4)) - 1, 24)
