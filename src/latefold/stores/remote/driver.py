"""What a database must do to hold an index. A driver knows nothing of documents, metadata or encoders.

An index is one small *state*, which changes only by compare-and-swap, and *generations*. A generation is a
table of rows, one a passage, with the trained state that encoded them. A driver's module has `connect(url)`,
which creates nothing. The URL's `?table=` names the index (see `urls.py`), and every table or collection that
the driver makes has a name that begins with it. A driver must:

- Never alter what it did not create. It marks what it makes, and raises ValueError if a name is taken.
- Let every read, in any process, see every write that has returned.
- Split calls that are past its database's request limit. Blobs may be empty, or many megabytes long.
- Be safe to call from several threads, and usable again after a failure.
- Raise `Unavailable` within the URL's timeout when the database is down, and `Gone` for a missing generation.

It may also keep an inverted index of the rows' words, as `text_index.py` describes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from ...training.trained_state import Shape

MAX_TERMS = 4096  # in a row, and in one `HasAny`
Field = Literal["record", "label", "text", "coarse"]
Found = tuple[str, list[bytes]]  # a row's key, and the fields that were asked for, in that order


class Unavailable(ConnectionError):
    """The database is down, too slow, or dropped the connection. The call can be repeated."""


class Gone(Exception):
    """The generation was dropped, because another has replaced it."""


class Row(NamedTuple):
    key: str  # 32 lower-case hex digits, so also a UUID
    terms: list[int]  # 1 to MAX_TERMS distinct integers in [0, 2**63): what filters test (see `terms.py`)
    vector: np.ndarray  # float32 with a mean near zero, of length near 1. Never read back, so quantise it
    record: bytes  # compressed tokens. Fetching these is most of a search's time, and they do not compress
    label: bytes  # the document's id and metadata (see `rows.py`)
    text: bytes
    coarse: bytes = b""  # see `coarse.py`


@dataclass(frozen=True)
class HasAny:
    """Rows that have at least one of these 1 to MAX_TERMS terms."""

    terms: tuple[int, ...]


@dataclass(frozen=True)
class Boolean:
    """Rows that match all, any or none of one or more parts."""

    how: Literal["all", "any", "none"]
    parts: tuple["TermFilter", ...]


TermFilter = HasAny | Boolean  # at most 8 levels deep, with at most 64 of `HasAny` and 16,384 terms


class Driver(Protocol):
    location: str  # the URL, without credentials
    encoding: str  # how it keeps vectors, for `info`: "bit", "half", ...
    shape: Shape  # the encoder that suits its ANN index best, for tokens of width 128
    graph: bool  # whether `nearest` visits only some rows, so that a larger limit finds better ones
    prunes: bool  # whether it keeps `Row.coarse`, which pays where a fetch costs by the byte
    max_size: int  # the longest vector that it can index
    max_limit: int  # the most rows that it can return

    def state(self) -> tuple[int, str] | None:
        """The revision and the state (ASCII, under 32 KB), or None if there is no index. Every call reads
        this, so make it quick.
        """

    def swap(self, revision: int, state: str) -> bool:
        """Store `state` as `revision + 1` if `revision` is the latest, and say whether it did. Of callers
        that race, exactly one succeeds. Revision 0 stands for no index, and creates it.
        """

    def create(self, generation: str, size: int, trained: bytes) -> None:
        """Make an empty generation for vectors of `size` numbers, and store `trained` (some megabytes) with
        it. Its name is 8 hex digits, and is never used twice.
        """

    def trained(self, generation: str) -> bytes: ...

    def generations(self) -> list[str]:
        """The names of all generations, including half-made ones."""

    def drop(self, generation: str) -> None:
        """Remove a generation, which may be half-made or missing."""

    def write(self, generation: str, rows: Sequence[Row], remove: Sequence[str]) -> None:
        """Insert or replace `rows`, in order, then delete the keys in `remove`, which need not exist. Either
        may be empty, and no key is given twice. Each row changes atomically; the whole call, if possible.
        """

    def compact(self, generation: str, *, everything: bool) -> None:
        """Build or refresh the ANN index if that is due; with `everything`, do so anyway, and compact. This
        follows each add and each retraining, so it must be quick when nothing is due.
        """

    def nearest(
        self, generation: str, query: np.ndarray, limit: int, where: TermFilter | None
    ) -> tuple[list[str], np.ndarray]:
        """About the `limit` matching rows whose vectors have the largest dot product with a float32 query of
        length 1, best first: their keys, and estimates that rise in step with that product. It sees rows
        that are not indexed yet. Returning fewer than `limit` is safe but slow: every match is then scored.
        """

    def fetch(self, generation: str, keys: Sequence[str], fields: Sequence[Field]) -> list[Found]:
        """Those of these distinct keys that exist, in any order. There is at least one key and one field.

        "coarse" is asked for alone.
        """

    def scan(self, generation: str, where: TermFilter | None, fields: Sequence[Field]) -> Iterator[Found]:
        """Every matching row, in any order and in bounded memory. `fields` may be empty. A row that exists
        throughout comes exactly once. The caller makes other calls meanwhile, and may stop early.
        """

    def count(self, generation: str, where: TermFilter | None) -> int:
        """Exactly how many rows match."""

    def size(self, generation: str) -> int | None:
        """Its bytes in the database, if the database tells."""

    def close(self) -> None: ...


@runtime_checkable
class ListsCoarse(Protocol):
    """A driver that prunes, and for which one more request costs more than a whole list's coarse records."""

    def nearest_with_coarse(
        self, generation: str, query: np.ndarray, limit: int, where: TermFilter | None
    ) -> tuple[list[str], np.ndarray, list[bytes]]: ...
