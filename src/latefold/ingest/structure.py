"""Where a text may be cut: its pauses, and the Markdown structure that should stay together."""

import functools
import re
from bisect import bisect_right
from collections.abc import Callable
from enum import IntEnum
from itertools import pairwise
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np

from ..readers import PlainText

HEADING_LENGTH = 200  # characters kept of each heading in a path
_LEAD_IN_LENGTH = 300  # of its last sentence, which is the part that stays with what follows


class Pause(IntEnum):
    """What ends at a position. Earlier ones are better places to cut."""

    PARAGRAPH = 0
    BLOCK = 1  # such as a list item, with no blank line after it
    SENTENCE = 2
    LINE = 3
    WORD = 4
    NONE = 5


class Bond(IntEnum):
    """What a cut at a position would break. Later ones are worse to break."""

    NONE = 0
    LEAD_IN = 1  # from what it leads to
    BLOCK = 2  # a code fence, a table, or a lead-in's own sentence
    LINE = 3  # of code, or a table's row
    HEADING = 4  # from its text


_PAUSES = {
    Pause.WORD: re.compile(r"\s"),
    Pause.LINE: re.compile(r"\n"),
    Pause.SENTENCE: re.compile(r"[.!?][\"')\]]?(?:\r\n|\s)|[\u3002\uff01\uff1f]"),
    Pause.PARAGRAPH: re.compile(r"\n(?:[ \t\r]*+\n)++"),
}
_LEAD_IN = re.compile(r"[:?\uff1a\uff1f][*_]*+[ \t\r]*+\n\s*+")
_FRONT_MATTER = re.compile(r"\A---\r?\n(?=[\w-]+:).*?\n---(?=\r?\n)", re.DOTALL)
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-:|>\s]+")
_SPACE = re.compile(r"\s*")


class Section(NamedTuple):
    """One or more headings in a row, and their text. What comes before the first heading is a section too."""

    start: int
    body: int  # where the text after the headings starts


@functools.cache
def _parser() -> Any:
    from markdown_it import MarkdownIt  # imported late, since a search has no use for it

    # Only blocks matter. Block quotes and references can take quadratic time, and the rule for tables would
    # make objects for every cell, even absent ones.
    return MarkdownIt("commonmark").disable(["inline", "blockquote", "reference"])


class Structure:
    """`pauses[i]` and `bonds[i]` describe a cut before character i.

    `fits(start, end)` tells whether that part of the text fits in one passage.
    """

    def __init__(self, text: str, fits: Callable[[int, int], bool]) -> None:
        self._text, self._fits = text, fits
        self.pauses = np.full(len(text) + 1, Pause.NONE, np.uint8)
        self.bonds = np.zeros(len(text) + 1, np.uint8)
        self.sections = [Section(0, _after_space(text, 0))]
        self._headings: list[tuple[int, dict[str, str]]] = [(0, {})]  # a start, and the path by "h1" to "h6"
        for pause, pattern in _PAUSES.items():
            self.pauses[np.fromiter((match.end() for match in pattern.finditer(text)), np.int64)] = pause
        if not isinstance(text, PlainText):
            self._read_blocks()
        self._read_lead_ins()
        if len(self.sections) > 1 and self.sections[-1].body == len(text):
            self.sections.pop()  # headings with no text would make a passage that says nothing

    def headings(self, start: int, end: int) -> tuple[str, ...]:
        """The headings, outermost first, under which all the text between these positions lies."""
        first, last = (
            bisect_right(self.sections, at, key=lambda each: each.start) for at in (start, end - 1)
        )
        paths = []
        for section in self.sections[first - 1 : last]:
            latest = bisect_right(self._headings, min(section.body, end - 1), key=lambda each: each[0]) - 1
            paths.append(tuple(filter(None, self._headings[latest][1].values())))
        return tuple(commonprefix(paths))  # noqa: RUF071 (it compares whole items of a tuple)

    def _read_blocks(self) -> None:
        text = self._text
        lines = [0, *(match.end() for match in re.finditer(r"\r\n?|\n", text)), len(text)]
        # CommonMark would take the last line of YAML front matter for a heading.
        source = _FRONT_MATTER.sub(
            lambda match: re.sub(r"[^\r\n]", " ", match[0]), text.removeprefix("\ufeff")
        )
        tokens = _parser().parse(source)
        for token, following in pairwise(tokens + tokens[-1:]):
            if not token.map or token.type == "inline":
                continue
            edges = lines[token.map[0] : token.map[1] + 1]
            for edge in edges[0], edges[-1]:
                if edge == edges[0] or token.type == "fence":
                    self.pauses[edge] = min(self.pauses[edge], Pause.BLOCK)
            if token.type == "heading_open" and not token.level and "\n" not in following.content:
                self._add_heading(edges[0], edges[-1], token.tag, following.content)
            elif token.type == "fence":
                self._keep_whole(edges)
            elif token.type == "paragraph_open":
                self._find_table(edges)

    def _add_heading(self, start: int, end: int, tag: str, title: str) -> None:
        body = _after_space(self._text, end)
        self._bond(start, body + 1, Bond.HEADING)
        outer = {each: name for each, name in self._headings[-1][1].items() if each < tag}
        self._headings.append((start, outer | {tag: " ".join(title.split())[:HEADING_LENGTH]}))
        if self.sections[-1].body >= start:
            start = self.sections.pop().start
        self.sections.append(Section(start, body))

    def _find_table(self, edges: list[int]) -> None:
        """A table runs from the line above its rule, such as `|---|---|`, to the end of the paragraph."""
        for line in range(1, len(edges) - 1):
            if _TABLE_RULE.fullmatch(self._text, edges[line], edges[line + 1]):
                self._bond(edges[line - 1], edges[line + 1] + 1, Bond.LEAD_IN)
                self._keep_whole(edges[line - 1 :])
                return

    def _keep_whole(self, edges: list[int]) -> None:
        """Bond a block if it fits in a passage, and each of its lines that does."""
        if whole := self._fits(edges[0], edges[-1]):
            self._bond(edges[0], edges[-1], Bond.BLOCK)
        for start, end in pairwise(edges):
            if whole or self._fits(start, end):
                self._bond(start, end, Bond.LINE)

    def _read_lead_ins(self) -> None:
        """A lead-in is a sentence that ends its line with a colon or a question mark."""
        for match in _LEAD_IN.finditer(self._text):
            earliest = max(match.start() - _LEAD_IN_LENGTH, 0)
            starts = np.flatnonzero(self.pauses[earliest : match.start() + 1] <= Pause.SENTENCE)
            start = earliest + int(starts[-1]) if len(starts) else earliest
            self._bond(start, match.start() + 1, Bond.BLOCK)
            self._bond(start, match.end() + 1, Bond.LEAD_IN)

    def _bond(self, start: int, end: int, bond: Bond) -> None:
        inside = self.bonds[start + 1 : end]
        np.maximum(inside, int(bond), out=inside)


def _after_space(text: str, start: int) -> int:
    match = _SPACE.match(text, start)
    return match.end() if match else start
