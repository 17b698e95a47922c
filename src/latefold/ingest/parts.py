"""Step through a file that is stored as a document for each page, slide, message or row."""

import re

from ..index import LOOKUP, Index

_NUMBERED = re.compile(r"(.*[#&](?:page|slide|message|row)=)([0-9]{1,9})", re.DOTALL)


def neighbors(index: Index, id: str) -> dict[str, str | None]:
    """The ids of the nearest parts on either side. Blank ones are not stored."""
    return {"previous": _nearest(index, id, -1), "next": _nearest(index, id, 1)}


def _nearest(index: Index, id: str, step: int) -> str | None:
    if (match := _NUMBERED.fullmatch(id)) is None:
        return None
    stem, number = match[1], int(match[2])
    ids = [f"{stem}{n}" for n in range(number + step, max(-1, number + step * LOOKUP), step)]
    for some in (ids[:1], ids[1:16], ids[16:]):
        if found := next(filter(None, index.get_many(some, vectors=False)), None):
            return found.id
    return None
