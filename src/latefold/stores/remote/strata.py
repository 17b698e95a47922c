"""Divide a generation's rows into the strata that the depth policy shortlists one by one.

A row outside the typical stratum has a term for its own, and the state lists those that have been written.
"""

from typing import NamedTuple

from .driver import Boolean, HasAny, TermFilter
from .generation import Generation
from .terms import all_of, stratum_term

_RARE = 64  # rows: a smaller stratum is quicker to score than to shortlist
_MOST = 128  # strata: more would take more requests than scoring every row, and pass a filter's limits


class Stratum(NamedTuple):
    where: TermFilter | None
    rows: int  # roughly


def divide(
    generation: Generation, where: TermFilter | None, rows: int, untypical: list[int]
) -> tuple[list[Stratum], set[str]]:
    """The strata to shortlist among the rows that match, and the keys of those in rare ones.

    Counts may be seconds old, so they only choose between those two ways, and never leave a row out. The
    typical stratum's shortlist may hold rare rows too, which spares most collections a filter.
    """
    if len(untypical) > _MOST:
        return [], set()

    def among(terms: list[int]) -> TermFilter | None:
        return all_of(where, HasAny(tuple(terms)))

    terms, counts = list(map(stratum_term, untypical)), {}
    if terms and generation.cached_count(among(terms)) > _RARE:
        counts = {term: generation.cached_count(among([term])) for term in terms}
    common = [term for term, count in counts.items() if count > _RARE]
    strata = [Stratum(among([term]), counts[term]) for term in common]
    typical = all_of(where, Boolean("none", (HasAny(tuple(common)),))) if common else where
    strata.append(Stratum(typical, max(1, rows - sum(stratum.rows for stratum in strata))))
    rare = [term for term in terms if term not in common]
    return strata, set(generation.keys(among(rare)) if rare else ())
