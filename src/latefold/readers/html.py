"""HTML: a file is one document, of the words that a browser shows, and its path is the id.

Headings, lists, tables and preformatted text are written as Markdown, by which a long text is cut.
"""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from ..core.extras import require
from .record import Record

_HIDDEN = "script, style, template, noscript, noembed, noframes, iframe, nav, title, rp, [hidden]"
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_LISTS = ("menu", "ol", "ul")
_BLOCKS = (
    "address article aside blockquote caption details dialog div dl fieldset figcaption figure footer form "
    "header hr legend main p pre section summary table"
)
# The white space that an element puts around its text. Other elements may stand inside a word.
_GAPS = {
    **dict.fromkeys(("button", "img", "input", "option", "td", "text", "textarea", "th"), " "),
    **dict.fromkeys(("br", "dd", "dt", "li", "tr"), "\n"),
    **dict.fromkeys((*_BLOCKS.split(), *_HEADINGS, *_LISTS), "\n\n"),
}
# Text that Markdown would take for a heading, a fence or raw HTML, if it began a line.
_MARKUP = re.compile(r"#{1,6}$|```|~~~|[-=]+$|<[A-Za-z!?]")
_MAX_INDENT = 24  # or deeply nested lists would make a text far longer than its page


class _Context(NamedTuple):
    """What a node lies inside."""

    verbatim: bool = False
    indent: str = ""  # for the marker of a list item
    numbers: Iterator[int] | None = None  # of an ordered list's items


class _Marker(NamedTuple):
    """Goes before a list item's first words. An empty one ends the item."""

    text: str


def read(path: Path) -> Iterator[Record]:
    content = path.read_bytes()
    page = require("selectolax.lexbor", extra="files").LexborHTMLParser(
        content, encoding=True, scripting=True
    )
    heading = page.css_first("title:not(svg title)")
    title = " ".join(heading.text().split()) if heading else ""
    body = _Writer(page).text(page.root, markdown=True)
    if "\ufffd" in title + body:
        content.decode()  # the parser replaces bad bytes in silence; this raises for them
    first_line = body.partition("\n")[0]
    if not title or (first_line.startswith("#") and first_line.partition(" ")[2] == title):
        text = body
    else:
        text = f"# {body}" if first_line == title else f"# {title}\n\n{body}".strip()
    yield Record(str(path), text, {"title": title} if title else {})


class _Writer:
    def __init__(self, page: Any) -> None:
        self._hidden = {node.mem_id for node in page.css(_HIDDEN)}
        # A table that holds one of these lays out the page, and a row of it cannot be one line.
        self._layout: set[int] = set()
        for node in page.css(", ".join(("table", "pre", *_HEADINGS))):
            while (node := node.parent) is not None and node.mem_id not in self._layout:
                self._layout.add(node.mem_id)

    def text(self, root: Any, *, markdown: bool = False) -> str:
        """The visible text, in order. It uses a stack, since pages can nest past Python's recursion limit."""
        stack: list[tuple[Any, _Context]] = [(root, _Context())]
        pieces: list[str] = []
        gap = marker = ""

        def write(piece: str) -> None:
            nonlocal gap, marker
            pieces.append((gap if pieces else "") + marker + piece)
            gap = marker = ""

        while stack:
            node, context = stack.pop()
            if isinstance(node, _Marker):
                marker = node.text
            elif isinstance(node, str):
                gap = gap if marker else max(gap, node, key=["", " ", "\n", "\n\n"].index)
            elif node.is_text_node:
                text = node.text_content.replace("\xad", "")
                for piece in [text] if context.verbatim else re.split(r"(\s)\s*", text):
                    if piece.isspace() and not context.verbatim:
                        gap = gap or " "
                    elif piece:
                        starts_line = markdown and ("\n" in gap or not pieces)
                        write("\\" + piece if starts_line and _MARKUP.match(piece) else piece)
            elif node.is_element_node and node.mem_id not in self._hidden:
                if markdown and (block := self._block(node)) is not None:
                    if block:
                        gap, marker = "\n\n", ""
                        write(block)
                    gap = "\n\n"
                else:
                    stack += self._contents(node, context, markdown)[::-1]
        return "".join(pieces)

    def _contents(self, node: Any, context: _Context, markdown: bool) -> list[tuple[Any, _Context]]:
        """An element's children, between the gaps and markers that it puts around them."""
        edge, children = _GAPS.get(node.tag, ""), list(node.iter(include_text=True))
        if node.tag == "pre":
            context = context._replace(verbatim=True)
        elif node.tag in _LISTS:
            first = re.fullmatch(r"\d{1,9}", node.attributes.get("start") or "")
            numbers = count(int(first[0]) if first else 1) if node.tag == "ol" else None
            context, edge = context._replace(numbers=numbers), "\n" if context.indent else edge
        elif node.tag == "li" and markdown:
            marker = context.indent + (f"{next(context.numbers)}. " if context.numbers else "- ")
            context = _Context(indent=" " * min(len(marker), _MAX_INDENT))
            children = [_Marker(marker), *children, _Marker("")]
        return [(each, context) for each in (edge, *children, edge)]

    def _block(self, node: Any) -> str | None:
        """A heading, a code fence or a table. None for any other element."""
        if node.tag in _HEADINGS:
            line = self._line(node)
            return line and f"{'#' * int(node.tag[1])} {line}"
        if node.tag == "pre":
            code = self.text(node).strip("\n").rstrip()
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
            return code and f"{fence}\n{code}\n{fence}"
        if node.tag == "table" and node.mem_id not in self._layout:
            return self._table(node)
        return None

    def _table(self, table: Any) -> str | None:
        rows = [
            [self._line(cell).replace("|", "\\|") for cell in self._children(row, "td", "th")]
            for group in self._children(table, "thead", "tbody", "tfoot")
            for row in self._children(group, "tr")
        ]
        rows = list(filter(any, rows))
        if len(rows) < 2 or (width := max(map(len, rows))) < 2:  # a frame around text
            return None
        rows[:1] = [rows[0] + [""] * (width - len(rows[0])), ["---"] * width]
        captions = [f"{self._line(caption)}\n" for caption in self._children(table, "caption")]
        return "".join(captions) + "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def _children(self, node: Any, *tags: str) -> list[Any]:
        return [child for child in node.iter() if child.tag in tags and child.mem_id not in self._hidden]

    def _line(self, node: Any) -> str:
        return " ".join(self.text(node).split())
