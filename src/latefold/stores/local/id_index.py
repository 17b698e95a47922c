"""Find a segment's documents by id, and list them in order, with no Python object for each."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence

import numpy as np

from ...core.caching import cached_property
from ...core.errors import damaged
from ...core.ids import ROW_BITS, IdSet, id_hash
from .array_file import expect
from .strings import Strings

_ROW = (1 << ROW_BITS) - 1
_FEW = 8  # ids that are quicker to find one by one


class IdIndex:
    """The first row of each document, twice: in the order of the ids, and under the id's hash, sorted.

    Finding an id checks only the rows that it meets.
    """

    def __init__(self, ids: Strings, passages: np.ndarray, arrays: Mapping[str, np.ndarray]) -> None:
        count = max(1, len(arrays["id_order"]))
        self._ids, self._passages = ids, passages.data
        self._order = expect(arrays, "id_order", np.int32, count)
        self._hashes = expect(arrays, "id_hashes", np.int64, count)
        self._entries = self._hashes.data

    def __len__(self) -> int:
        return len(self._order)

    def find(self, id: str, hashed: int) -> int | None:
        at = bisect_left(self._entries, hashed)
        if at == len(self._entries) or self._entries[at] & ~_ROW != hashed:
            return None
        return self._confirmed(id, self._entries[at] & _ROW)

    def find_all(self, ids: IdSet) -> list[int]:
        listed, hashes = ids.hashed
        if len(listed) <= _FEW:
            found = map(self.find, listed, hashes.tolist())
        else:
            entries = self._hashes.take(np.searchsorted(self._hashes, hashes), mode="clip")
            met = np.flatnonzero(entries & ~_ROW == hashes)
            found = map(
                self._confirmed, map(listed.__getitem__, met.tolist()), (entries[met] & _ROW).tolist()
            )
        return [row for row in found if row is not None]

    def _confirmed(self, id: str, row: int) -> int | None:
        """The id's row, given that of an id with its hash. Bisection is quick however many ids share one."""
        if self._id(row) == id:
            return row
        row = int(self._order[self._position(id) - 1])
        return row if self._id(row) == id else None

    def _id(self, row: int) -> str:
        if not 0 <= row < len(self._passages) or self._passages[row]:
            raise damaged(self._ids.file, "its index of ids names a row that begins no document")
        return self._ids[row]

    def _position(self, id: str) -> int:
        return bisect_right(self._order.data, id, key=self._id)

    @cached_property
    def _valid_order(self) -> np.ndarray:
        rows, passages = self._order, np.asarray(self._passages)
        if not np.array_equal(np.sort(rows), np.flatnonzero(passages == 0)):
            raise damaged(self._ids.file, "its index of ids does not list each document once")
        return rows

    def after(self, id: str) -> np.ndarray:
        """The rows of the ids that sort after this one, in order."""
        return self._valid_order[self._position(id) :]

    def check(self, passages: np.ndarray) -> None:
        stored = self._order, self._hashes
        if not all(map(np.array_equal, stored, self.arrays(self._ids, passages).values())):
            raise ValueError("its index of ids does not match its ids")

    @staticmethod
    def arrays(ids: Sequence[str] | Strings, passages: np.ndarray) -> dict[str, np.ndarray]:
        rows = np.flatnonzero(passages == 0)
        names = [ids[row] for row in rows.tolist()]
        return {
            "id_order": rows[sorted(range(len(names)), key=names.__getitem__)].astype(np.int32),
            "id_hashes": np.sort(np.fromiter(map(id_hash, names), np.int64, len(names)) | rows),
        }
