"""Which columns of a CSV hold numbers, so that filters can compare them. Every cell must agree."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_MISSING = re.compile(r"|-|n/?a|nan|null|none|[+-]?inf(inity)?|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
# A pattern for each decimal mark. Postcodes, phone numbers, addresses and long serials match neither.
_NUMBERS = {
    mark: re.compile(
        rf"-?(0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}({groups}|([{other} ]\d{{3}}){{1,4}}(?=[{mark}])))"
        rf"([{mark}]\d+)?([eE][+-]\d\d?)?",
        re.ASCII,
    )
    for mark, other, groups in ((".", ",", r"(,\d{3}){1,4}"), (",", ".", r"\.\d{3}"))
}


def decimal_marks(
    rows: Iterable[dict[str, str]], names: Sequence[str], *, usual: str | None
) -> dict[str, str]:
    """Each numeric column's decimal mark. If it is ambiguous, as in 1,234, it is `usual`, if given."""
    marks = {name: set(_NUMBERS) for name in names}
    filled, marked = set(), set()
    for row in rows:
        for name, possible in marks.items():
            if possible and not _MISSING.fullmatch(cell := _normalized(row.get(name, ""))):
                possible -= {mark for mark in possible if not _NUMBERS[mark].fullmatch(cell)}
                filled.add(name)
                if "." in cell or "," in cell:
                    marked.add(name)
    found = {}
    for name in filled:
        if len(marks[name]) == 2:
            marks[name] &= {usual if name in marked else "."}
        if marks[name]:
            found[name] = marks[name].pop()
    return found


def number(cell: str, mark: str) -> int | float | None:
    """A cell of a numeric column, or None for `n/a` and its like."""
    if _MISSING.fullmatch(cell := _normalized(cell)):
        return None
    digits = re.sub("[, ]" if mark == "." else "[. ]", "", cell).replace(",", ".")
    return int(digits) if digits.lstrip("-").isdigit() else float(digits)


def _normalized(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
