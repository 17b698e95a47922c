"""PDFs and pictures as pages for an image model. `read` lists a file's pages, and `draw` renders one."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.extras import require
from . import errors_naming, pdf, with_source
from .record import Record

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = (".pdf", ".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", ".gif")
SIDE = 1536  # pixels on a page's longer side, at most: Letter at 140 dots an inch

# Only these decoders are tried, whatever a file is called: Pillow's PostScript decoder runs a program.
_DECODERS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF")


def is_supported(path: Path) -> bool:
    return path.suffix.lower() in FORMATS


def read(path: Path) -> list[Record]:
    """A record for each page, with a PDF's text if it has any. A bad file raises ValueError."""
    with errors_naming(path):
        if not is_supported(path):
            raise ValueError(f"not a format that an image model reads ({', '.join(FORMATS)})")
        return [with_source(record, path) for record in (pdf.pages(path) if _is_pdf(path) else _frames(path))]


def draw(record: Record) -> "Image":
    """Render the page of a record that `read` has just returned."""
    path, number = Path(record.metadata["source"]), record.metadata.get("page", 1) - 1
    with errors_naming(path):
        if not _is_pdf(path):
            with _opened(path) as picture:
                picture.seek(number)
                return flatten(picture)
        require("PIL.Image", extra="images")
        with (
            pdf.opened(path) as document,
            closing(document[number]) as page,
            closing(page.render(scale=SIDE / max(page.get_size()))) as bitmap,
        ):
            return flatten(bitmap.to_pil())


def flatten(picture: "Image") -> "Image":
    """A copy as a person sees it: upright, in 8-bit RGB, on white, and no larger than a model needs."""
    pillow = require("PIL.Image", extra="images")
    picture = require("PIL.ImageOps", extra="images").exif_transpose(picture)
    if picture.mode.startswith("I;16"):  # Pillow would clip a 16-bit scan to white
        picture = pillow.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.thumbnail((SIDE, SIDE))
    page = pillow.new("RGB", picture.size, "white")
    page.paste(picture, mask=picture if picture.mode == "RGBA" else None)
    return page


def _is_pdf(path: Path) -> bool:
    return path.suffix.lower() == ".pdf"


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    pillow = require("PIL.Image", extra="images")
    try:
        with pillow.open(path, formats=_DECODERS) as picture:
            yield picture
    except pillow.DecompressionBombError as error:
        raise ValueError("the picture has too many pixels; scale it down") from error
    except (pillow.UnidentifiedImageError, LookupError, SyntaxError, TypeError) as error:
        raise ValueError("not a picture, or a damaged one; download or export it again") from error


def _frames(path: Path) -> list[Record]:
    """A TIFF may hold a scan's pages. Other formats' further frames are animation, and are left out."""
    with _opened(path) as picture:
        count = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
        for number in range(count):
            picture.seek(number)
            picture.load()  # so that damage shows before anything is encoded
    if count == 1:
        return [Record(str(path), "", {})]
    return [Record(pdf.page_id(path, number), "", {"page": number}) for number in range(1, count + 1)]
