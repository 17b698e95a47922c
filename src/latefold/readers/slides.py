"""PowerPoint and OpenDocument slides: a slide is one document, whose id is the file's path and `#slide=N`.

anydoc does not say where a slide begins, so it is given a copy of the deck with a divider before each.
"""

import io
import re
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, tostring

from ..core.text import is_blank
from . import office
from .archives import check_size, read_bytes
from .record import NoText, Record

_DECK, _RELATIONS, _CONTENT = "ppt/presentation.xml", "ppt/_rels/presentation.xml.rels", "content.xml"
_OOXML, _ODF = "http://schemas.openxmlformats.org", "urn:oasis:names:tc:opendocument:xmlns"
_RELATION = f"{_OOXML}/officeDocument/2006/relationships"
_PPTX_DIVIDER = (
    f'<sld xmlns="{_OOXML}/presentationml/2006/main"><cSld><spTree><sp><txBody>'
    f'<p xmlns="{_OOXML}/drawingml/2006/main"><r><t>%s</t></r></p></txBody></sp></spTree></cSld></sld>'
)
_ODP_DIVIDER = f'<page xmlns="{_ODF}:drawing:1.0"><rect><p xmlns="{_ODF}:text:1.0">%s</p></rect></page>'


def read(path: Path) -> Iterator[Record]:
    check_size(path)
    content, mark = read_bytes(path), uuid.uuid4().hex
    try:
        divided = _divided(content, mark)
    except (zipfile.BadZipFile, KeyError, ParseError, RuntimeError) as error:
        office.convert(content)  # which names what is wrong with a locked or damaged deck
        raise ValueError("not a deck of slides, or a damaged one; download or export it again") from error
    slides = list(map(office.tidy, re.split(rf"(?m)^[# ]*{mark}$", office.convert(divided))[1:]))
    if all(map(is_blank, slides)):
        raise NoText("the slides have no text")
    for number, text in enumerate(slides, 1):
        yield Record(f"{path}#slide={number}", text, {"slide": number})


def _divided(content: bytes, mark: str) -> bytes:
    """The deck without its media, and with a slide that says `mark` before each of its own."""
    with zipfile.ZipFile(io.BytesIO(content)) as deck:
        names = [name for name in deck.namelist() if name.endswith((".xml", ".rels", "mimetype"))]
        parts = {name: deck.read(name) for name in names}
    if _CONTENT in parts:
        parts[_CONTENT] = _interleaved(
            parts[_CONTENT], "presentation", "page", fromstring(_ODP_DIVIDER % mark)
        )
    else:
        relations = fromstring(parts[_RELATIONS])
        target = {"Id": mark, "Type": f"{_RELATION}/slide", "Target": f"slides/{mark}.xml"}
        SubElement(relations, relations.tag.removesuffix("s"), target)
        entry = Element(f"{{{_OOXML}/presentationml/2006/main}}sldId", {f"{{{_RELATION}}}id": mark})
        parts[_RELATIONS] = tostring(relations)
        parts[_DECK] = _interleaved(parts[_DECK], "sldIdLst", "sldId", entry)
        parts[f"ppt/slides/{mark}.xml"] = (_PPTX_DIVIDER % mark).encode()
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as deck:
        for name, part in parts.items():
            deck.writestr(name, part)
    return copy.getvalue()


def _interleaved(part: bytes, parent: str, child: str, divider: Element) -> bytes:
    root = fromstring(part)
    if (slides := root.find(f".//{{*}}{parent}")) is None or not len(slides):
        raise NoText("the deck has no slides, and so no text")
    slides[:] = [each for slide in slides.findall(f"{{*}}{child}") for each in (divider, slide)]
    return tostring(root)
