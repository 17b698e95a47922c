"""HTML: a file is one document, of the words that a browser shows, and its path is the id.

Lexbor builds the tree as a browser would, and html-to-markdown writes what is kept of it.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.extras import require
from .decoding import read_text
from .markdown import titled
from .record import Record

_UNSEEN = (
    "head, script, style, template, noscript, noembed, noframes, iframe, audio, video, title, rp, [hidden]"
)
_HIDING_STYLE = re.compile(r"(?:^|;)\s*+(?:display\s*+:\s*+none|visibility\s*+:\s*+hidden)", re.IGNORECASE)
# A footer within the content, such as a quotation's author, stays. The classes are DocBook's and Sphinx's.
_NAVIGATION = (
    "nav, [role=navigation], [role=search], [role=contentinfo], div#footer, div.footer, div.toc, "
    "footer:not(:is(article, blockquote, figure, section) footer), .navheader, .navfooter, a.headerlink"
)
# Only their words are kept: addresses are noise to a model, and emphasis may fall inside a word.
_INLINE = ["a", "abbr", "b", "cite", "dfn", "em", "i", "mark", "strong", "u", "var"]
# XHTML closes an element so. To an HTML parser, all that follows <script/> would be script.
_SELF_CLOSED = re.compile(r"<(?!br\b)([a-z][\w:-]*+)([^<>]*)/>", re.IGNORECASE)


def read(path: Path) -> Iterator[Record]:
    title, text = convert(read_text(path))
    yield Record(str(path), titled(title, text), {"title": title} if title else {})


def convert(source: str) -> tuple[str, str]:
    """A page's title, and its body as Markdown."""
    parser = require("selectolax.lexbor", extra="files").LexborHTMLParser
    page = parser(_SELF_CLOSED.sub(r"<\1\2></\1>", source), scripting=True)
    heading = page.css_first("title:not(svg title)")
    title = " ".join(heading.text().split()) if heading else ""
    _prune(page)
    _undo_layout(page)
    library = require("html_to_markdown", extra="files")
    options = library.ConversionOptions(
        extract_metadata=False,
        compact_tables=True,
        bullets="-",
        wrap=True,  # each paragraph on one line, wherever the source broke it
        wrap_width=sys.maxsize // 2,
        strip_tags=_INLINE,
        preprocessing=library.PreprocessingOptions(enabled=False),  # it guesses from class names, like "menu"
    )
    text = library.convert(page.html.replace("\xad", ""), options).content or ""
    return title, text.replace("\xa0", " ").strip()


def _prune(page: Any) -> None:
    """Remove what does not show, and navigation. A picture gives way to its description."""
    styled = [node for node in page.css("[style]") if _HIDING_STYLE.search(node.attributes["style"] or "")]
    for node in *styled, *page.css(f"{_UNSEEN}, {_NAVIGATION}"):
        if node.tag not in ("html", "body"):  # which a script would show, once it had loaded
            node.decompose(recursive=False)
    for node in page.css("html, body"):
        for name in {"hidden", "style"} & node.attributes.keys():
            del node.attrs[name]
    for node in page.css("img, svg:not(svg svg)"):
        node.replace_with(f" {node.attributes.get('alt') or node.text(separator=' ')} ")


def _undo_layout(page: Any) -> None:
    """Unwrap the tables that lay out the page: those of one cell, or with a heading, code or table inside."""
    seen, frames = set(), {}
    for node in page.css("table, pre, h1, h2, h3, h4, h5, h6"):
        while (node := node.parent) is not None and node.mem_id not in seen:
            seen.add(node.mem_id)
            if node.tag == "table":
                frames[node.mem_id] = node
    for table in page.css("table"):
        if table.mem_id not in frames and len(table.css("td, th")) < 2:
            frames[table.mem_id] = table
    for table in frames.values():
        parts = [table]
        for part in parts:
            if part.tag not in ("td", "th", "caption"):
                parts += [child for child in part.iter() if child.is_element_node]
        for part in parts:
            if part.tag in ("td", "th", "caption"):
                part.insert_after(page.create_node("p"))
            part.unwrap(delete_empty=True)
