"""PDF: a page is one document, whose id is the file's path and `#page=N`, as in a link to that page."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ..core.extras import require
from ..core.text import is_blank
from .record import NoText, Record

# PDFium allows one call at a time in a process, even on different files.
_PDFIUM = threading.RLock()
# It writes a hyphen that splits a word over two lines as U+0002, and ends lines with CRLF.
_MARKS = str.maketrans("", "", "\x00\x02\r\ufffe")


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open a `pypdfium2.PdfDocument`, holding PDFium's lock. A bad file raises ValueError."""
    pdfium = require("pypdfium2", extra="files")
    try:
        with _PDFIUM, path.open("rb") as file, closing(pdfium.PdfDocument(file)) as document:
            yield document
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise ValueError("the PDF is locked; save a copy without its password") from error
        raise ValueError("not a PDF, or a damaged one; download or export it again") from error


def page_id(path: Path, number: int) -> str:
    return f"{path}#page={number}"


def pages(path: Path) -> list[Record]:
    """Every page, counted from 1, with or without text."""
    with opened(path) as document:
        return [
            Record(page_id(path, number), _text(page), {"page": number})
            for number, page in enumerate(document, 1)
        ]


def read(path: Path) -> Iterator[Record]:
    records = pages(path)
    if all(is_blank(record.text) for record in records):
        raise NoText("the PDF has no text; if it is a scan, run OCR on it or use an image model")
    yield from records


def _text(page: Any) -> str:
    with closing(page), closing(page.get_textpage()) as text:
        return text.get_text_bounded().translate(_MARKS)
