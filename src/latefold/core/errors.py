"""The error for stored data that is corrupt."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

# What parsing corrupt data can raise. JSON that nests too deeply gives the RecursionError.
SYMPTOMS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class DamagedIndexError(ValueError):
    """What is stored is truncated, inconsistent or from a newer latefold."""


def damaged(place: object, reason: object) -> DamagedIndexError:
    return DamagedIndexError(f"{place} is damaged ({reason}): restore a backup")


@contextmanager
def damage_in(place: object) -> Iterator[None]:
    """Report an error in parsing this file or row as a `DamagedIndexError` that names it."""
    try:
        yield
    except DamagedIndexError:
        raise
    except SYMPTOMS as error:
        raise damaged(place, error) from error


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"it holds {constant}, which is not JSON")


read_json = json.JSONDecoder(parse_constant=_refuse).decode
