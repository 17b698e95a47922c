"""PDF: a page is one document, whose id is the file's path and `#page=N`, as in a link to that page."""

import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

from ..core.extras import require
from ..core.text import is_blank
from .archives import open_seekable
from .record import NoText, PlainText, Record

# PDFium allows one call at a time in a process, even on different files.
_PDFIUM = threading.RLock()
# It writes a hyphen that splits a word over two lines as U+0002 or U+FFFE, and ends lines with CRLF.
_MARKS = str.maketrans("", "", "\x00\x02\r\ufffe")
# TeX draws an accent as a character of its own. These are the accents, and their combining forms.
_ACCENTS = dict(
    zip(
        "`\xb4\u02c6\u02dc\xaf\u02d8\u02d9\xa8\u02da\u02dd\u02c7\xb8\u02db",
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)
_MARGIN = 0.07  # of a page's height, at its top and its foot
_ACCENT = re.compile(f"[{''.join(_ACCENTS)}]")


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open a `pypdfium2.PdfDocument`, holding PDFium's lock. A bad file raises ValueError."""
    pdfium = require("pypdfium2", extra="files")
    try:
        with _PDFIUM, open_seekable(path) as file, closing(pdfium.PdfDocument(file)) as document:
            document.init_forms()  # or what was typed into a form is left out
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
        texts = _without_running_lines([_text(document, index) for index in range(len(document))])
    return [
        Record(page_id(path, number), PlainText(text), {"page": number})
        for number, text in enumerate(texts, 1)
    ]


def read(path: Path) -> Iterator[Record]:
    records = pages(path)
    if all(is_blank(record.text) for record in records):
        raise NoText("the PDF has no text; if it is a scan, run OCR on it or use an image model")
    yield from records


def _without_running_lines(pages: list[tuple[str, set[str]]]) -> list[str]:
    """Each page's text. A line in the margins of three pages or more is kept only on the first of them."""

    def pattern(line: str, number: int) -> str:
        return re.sub(rf"\b{number}\b", "#", line.strip(), count=1)

    margins = [{pattern(line, number) for line in lines} for number, (_, lines) in enumerate(pages, 1)]
    counts, seen, texts = Counter(line for lines in margins for line in lines), set[str](), []
    for number, ((text, _), own) in enumerate(zip(pages, margins, strict=True), 1):
        running = {line for line in own & seen if counts[line] >= 3}
        lines = text.split("\n")
        for at in reversed(range(len(lines)) if running else ()):
            if (line := pattern(lines[at], number)) in running:
                running.remove(line)  # the body may say the same again
                del lines[at]
        texts.append("\n".join(lines))
        seen |= own
    return texts


def _text(document: Any, index: int) -> tuple[str, set[str]]:
    """A page's text, and the lines that lie in its top and bottom margins."""
    raw = require("pypdfium2", extra="files").raw
    with closing(document[index]) as page:  # makes its fields and annotations part of the page, in memory
        page.set_mediabox(*page.get_bbox())  # or a page that inherits its size would be cut to Letter
        raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    with closing(document[index]) as page, closing(page.get_textpage()) as characters:
        # The first keeps table cells apart. Only the second leaves out what lies off a cropped page.
        whole, shown = characters.get_text_range(), characters.get_text_bounded()
        is_cropped = _length(whole) != _length(shown)
        left, bottom, right, top = page.get_bbox()
        band = _MARGIN * (top - bottom)
        margins = (characters.get_text_bounded(left, low, right, low + band) for low in (bottom, top - band))
        lines = {line for text in margins for line in text.translate(_MARKS).split("\n") if line.strip()}
        return (shown if is_cropped else _with_accents(whole, characters)).translate(_MARKS), lines


def _length(text: str) -> int:
    return sum(map(len, text.translate(_MARKS).split()))


def _with_accents(text: str, characters: Any) -> str:
    """Join each accent to the letter that it is drawn over. One that stands alone is an apostrophe."""
    if not (accents := [match.start() for match in _ACCENT.finditer(text)]):
        return text
    raw = require("pypdfium2", extra="files").raw
    offsets = list(accumulate((1 + (each > "\uffff") for each in text), initial=0))  # in UTF-16

    def box(at: int) -> tuple[float, float, float, float]:
        return characters.get_charbox(raw.FPDFText_GetCharIndexFromTextIndex(characters, offsets[at]))

    letters = list(text)
    for at in accents:
        left, _, right, _ = box(at)
        for near in at + 1, at - 1:
            if 0 <= near < len(text) and text[near].isalpha() and text[near] not in _ACCENTS:
                start, _, end, _ = box(near)
                if start < (left + right) / 2 < end:
                    letter = letters[near].replace("\u0131", "i")  # an i loses its dot under an accent
                    letters[near], letters[at] = unicodedata.normalize("NFC", letter + _ACCENTS[text[at]]), ""
                    break
    return "".join(letters)
