"""HTML: a file is one document, of the words that a browser shows, and its path is the id."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.extras import require
from .record import Record

_HIDDEN = "script, style, template, noscript, noembed, noframes, iframe, nav, title, rp, [hidden]"
_BLOCKS = (
    "address article aside blockquote caption details dialog div dl fieldset figcaption figure footer form "
    "h1 h2 h3 h4 h5 h6 header hr legend main ol p pre section summary table ul"
)
# The white space that an element puts around its text. Other elements may stand inside a word.
_GAPS = {
    **dict.fromkeys(("button", "img", "input", "option", "td", "text", "textarea", "th"), " "),
    **dict.fromkeys(("br", "dd", "dt", "li", "tr"), "\n"),
    **dict.fromkeys(_BLOCKS.split(), "\n\n"),
}


def read(path: Path) -> Iterator[Record]:
    content = path.read_bytes()
    page = require("selectolax.lexbor", extra="files").LexborHTMLParser(
        content, encoding=True, scripting=True
    )
    heading = page.css_first("title:not(svg title)")
    title = " ".join(heading.text().split()) if heading else ""
    body = "".join(_pieces(page.root, {node.mem_id for node in page.css(_HIDDEN)}))
    if "\ufffd" in title + body:
        content.decode()  # the parser replaces bad bytes in silence; this raises for them
    text = body if body.partition("\n")[0] == title else f"{title}\n\n{body}".strip()
    yield Record(str(path), text, {"title": title} if title else {})


def _pieces(root: Any, hidden: set[int]) -> Iterator[str]:
    """The visible text, in order. It uses a stack, since pages can nest past Python's recursion limit."""
    stack: list[tuple[Any, bool]] = [(root, False)]
    gap, started = "", False
    while stack:
        node, verbatim = stack.pop()
        if isinstance(node, str):
            gap = max(gap, node, key=["", " ", "\n", "\n\n"].index)
        elif node.is_text_node:
            text = node.text_content.replace("\xad", "")
            for piece in [text] if verbatim else re.split(r"(\s)\s*", text):
                if piece.isspace() and not verbatim:
                    gap = gap or " "
                elif piece:
                    yield gap + piece if started else piece
                    gap, started = "", True
        elif node.is_element_node and node.mem_id not in hidden:
            edge = _GAPS.get(node.tag, "")
            children = reversed(list(node.iter(include_text=True)))
            stack += [(each, verbatim or node.tag == "pre") for each in (edge, *children, edge)]
