"""Tests on rows, in Lance's SQL."""

from collections.abc import Sequence

from ..driver import HasAny, TermFilter


def among(keys: Sequence[str]) -> str:
    return "key IN ('" + "','".join(keys) + "')"  # they are hex digits


def condition(where: TermFilter) -> str:
    if isinstance(where, HasAny):
        return f"array_has_any(terms, [{','.join(map(str, where.terms))}])"
    parts = (" AND " if where.how == "all" else " OR ").join(map(condition, where.parts))
    return f"(NOT ({parts}))" if where.how == "none" else f"({parts})"
