"""Word, OpenDocument text, RTF and EPUB, by anydoc: a file is one document, and its path is the id."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.extras import require
from ..core.text import is_blank
from . import html
from .archives import check_size, read_bytes
from .record import NoText, Record

# A line of a table of contents is nothing but a link within the document.
_CONTENTS = re.compile(r"^ *+(?:- |\d+\. )?\[(?:\\.|[^\\\]\n])*+\]\(#[^()\s]*+\)\\?$", re.MULTILINE)
# OpenDocument numbers a heading by putting it in a list.
_LISTED_HEADING = re.compile(r"^(\d+\.) (#{1,6}) ", re.MULTILINE)
_ESCAPED_NOTE = re.compile(r"\\\[(\^\d+)\\\]")


def read(path: Path) -> Iterator[Record]:
    check_size(path)
    text = tidy(convert(read_bytes(path)))
    if is_blank(text):
        raise NoText("the document has no text; if it is a scan, run OCR on it")
    yield Record(str(path), text, {})


def convert(content: bytes) -> str:
    """Markdown. The format is told from the content, as a .doc is often RTF or .docx inside."""
    anydoc = require("anydoc", extra="files")
    try:
        return anydoc.to_markdown_bytes(content, ocr="reject")  # its other choice would upload the file
    except anydoc.EncryptedError as error:
        raise ValueError("the document is locked; save a copy without its password") from error
    except anydoc.ResourceLimitError as error:
        raise ValueError(f"it unpacks past a limit ({error}); split it into smaller files") from error
    except anydoc.ConvertError as error:
        raise ValueError(
            f"not a document, or a damaged one ({error}); download or export it again"
        ) from error


def tidy(markdown: str) -> str:
    """Without its table of contents, and written as a page is: with no anchors, addresses or emphasis."""
    markdown = _LISTED_HEADING.sub(r"\2 \1 ", _CONTENTS.sub("", markdown))
    return _ESCAPED_NOTE.sub(r"[\1]", html.convert(_renderer().render(markdown))[1])


@functools.cache
def _renderer() -> Any:
    from markdown_it import MarkdownIt  # imported late, since a search has no use for it

    # A footnote of one word would be taken for a link's definition, and dropped.
    return MarkdownIt("js-default", {"html": True}).disable("reference")
