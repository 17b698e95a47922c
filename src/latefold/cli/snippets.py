"""The part of a passage that earned its score, with the matching words marked."""

import re

from rich.text import Text

from ..explaining import Alignment
from .terminal import escape

_WORDS = 48


def snippet(text: str, alignments: list[Alignment], *, styled: bool) -> Text:
    """A few lines of `text`. Without styles, as in a pipe, a mark is **like this**."""
    words = list(re.finditer(r"\S+", text))
    matches = [(each.text_span, each) for each in alignments if each.text_span]
    # Every query token has a best match, however poor. The padding tokens' matches show where the
    # answer is, so they help to place the snippet, but only the query's own words are marked.
    strong = 0.6 * max((each.score for _, each in matches), default=0)
    marks = [span for span, each in matches if each.query_span and each.score >= strong]

    def overlaps(word: re.Match[str], span: tuple[int, int]) -> bool:
        return word.start() < span[1] and span[0] < word.end()

    shares = [sum(each.share for span, each in matches if overlaps(word, span)) for word in words]
    starts = range(max(len(words) - _WORDS, 0) + 1)
    # A window's first words are not counted, so that matches come with some lead-in.
    start = max(starts, key=lambda at: sum(shares[at + 4 * (at > 0) : at + _WORDS]))
    shown = words[start : start + _WORDS]

    result = Text("... " if start else "")
    for word in shown:
        for part in re.compile(r"\w+|\W+").finditer(text, word.start(), word.end()):
            if not (part[0][0].isalnum() and any(overlaps(part, span) for span in marks)):
                result.append(escape(part[0]))
            elif styled:
                result.append(part[0], "bold yellow")
            else:
                result.append(f"**{part[0]}**")
        result.append(" ")
    result.append("..." if start + _WORDS < len(words) else "")
    result.rstrip()
    return result
