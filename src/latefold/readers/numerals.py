"""Which columns of a CSV hold numbers, so that filters can compare them. No cell may change its meaning."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

_DECIMAL = re.compile(r"(?!-0$)-?(0|[1-9]\d{0,14})(\.\d+)?(e-\d\d)?", re.ASCII)
_WORD = re.compile(r"\D*|#DIV/0!")  # such as n/a
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_MONEY = re.compile(r"(?<![a-z])(price|cost|amount|total|balance|fee|salary|revenue|usd|eur|gbp)s?(?![a-z])")
# Money with one or two decimals, which leave no doubt about its marks: 1,250.75, 1.250,75 or 4,5.
_AMOUNT = re.compile(
    r"-?([1-9]\d{0,2}(?P<group>[,. \xa0\u202f])(\d{3}(?P=group)){0,3}\d{3}(?!(?P=group))"
    r"|0|[1-9]\d{0,11})[.,]\d\d?",
    re.ASCII,
)


def numeric_columns(rows: Iterable[dict[str, str]], names: Sequence[str], *, decimal_comma: bool) -> set[str]:
    """The columns in which every cell with a digit is plainly a number.

    With `decimal_comma`, the file may be from a country where 1.234 is over a thousand.
    """
    found = set(names)
    for row in rows:
        found -= {name for name in found if not _fits(row.get(name, ""), name, decimal_comma)}
        if not found:
            break
    return found


def number(cell: str) -> int | float | str:
    """A cell of a numeric column. A word stays as it is."""
    if _WORD.fullmatch(cell):
        return cell
    if _AMOUNT.fullmatch(cell):
        *groups, fraction = re.split(r"[^\d-]", cell)
        return float(f"{''.join(groups)}.{fraction}")
    return int(cell) if cell.lstrip("-").isdigit() else float(cell)


def _fits(cell: str, name: str, decimal_comma: bool) -> bool:
    if _AMOUNT.fullmatch(cell) and _MONEY.search(name):
        return True
    if not (match := _DECIMAL.fullmatch(cell)):
        return bool(_WORD.fullmatch(cell))
    fraction = match[2] or ""
    if len(fraction) > 2 and fraction.endswith("0"):
        return False  # version 1.10 is not 1.1
    if decimal_comma and _THOUSANDS.fullmatch(cell):
        return False
    return Decimal(repr(float(cell))) == Decimal(cell)
