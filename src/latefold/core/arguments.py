"""Validation of the numbers that several public calls take."""

from numbers import Integral, Real
from typing import Any


def check_count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, int | Integral) or value < least:
        raise ValueError(f"{name} is {value!r}, but must be a whole number of at least {least}")
    return int(value)


def check_recall(recall: Any) -> float:
    if not isinstance(recall, float | Real) or not 0 < float(recall) <= 1:
        raise ValueError(f"recall is {recall!r}, but must be above 0 and at most 1")
    return float(recall)
