"""A segment's keyword index. It lies in the segment's file, so it is committed and dropped with the text."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from ...core.caching import cached_property
from ...core.errors import damaged
from ..words import posting_lists
from .array_file import check_offsets, expect


class Keywords:
    """The words end to end, in order; for each, the rows that hold it and how often; each row's length."""

    def __init__(self, name: str, arrays: Mapping[str, np.ndarray], count: int) -> None:
        """The lists are too long to read on opening, so `postings.find` checks the ones that it uses."""
        edges, pairs = max(2, len(arrays["word_offsets"])), len(arrays["word_rows"])
        self.file, self._words = name, expect(arrays, "words", np.uint8, len(arrays["words"]))
        self._offsets = expect(arrays, "word_offsets", np.int64, edges)
        self._starts = expect(arrays, "word_starts", np.int64, edges)
        self._rows = expect(arrays, "word_rows", np.int32, pairs)
        self._counts = expect(arrays, "word_counts", np.int32, pairs)
        self._lengths = expect(arrays, "word_lengths", np.int32, count)

    @cached_property
    def lengths(self) -> np.ndarray:
        if self._lengths.min() < 0 or not self._lengths.any():
            raise damaged(self.file, "its word_lengths are out of range")
        return self._lengths

    def entry(self, first: int) -> list[int]:
        """Its entry in the table that the kernels of `postings` take."""
        arrays = self._words, self._offsets, self._starts, self._rows, self._counts, self.lengths
        sizes = len(self.lengths), len(self._words), len(self._offsets) - 1, len(self._rows)
        return [first, *sizes, *(array.ctypes.data for array in arrays)]

    def check(self) -> None:
        check_offsets("word_offsets", self._offsets, len(self._words))
        check_offsets("word_starts", self._starts, len(self._rows))
        data = self._words.tobytes()
        words = (data[start:stop] for start, stop in pairwise(self._offsets.tolist()))
        restarts = np.flatnonzero(self._rows[1:] <= self._rows[:-1]) + 1
        if any(one >= other for one, other in pairwise(words)) or not np.isin(restarts, self._starts).all():
            raise ValueError("its words or their rows are out of order")
        in_range = self._rows.min() >= 0 and self._rows.max() < len(self.lengths) and self._counts.min() > 0
        if not in_range or not np.array_equal(
            np.bincount(self._rows, self._counts, len(self.lengths)), self.lengths
        ):
            raise ValueError("its word_counts do not add up to its word_lengths")

    @staticmethod
    def arrays(texts: Sequence[str | None]) -> dict[str, np.ndarray]:
        """The keyword index's arrays, or none if the texts have no words."""
        words, starts, rows, counts = posting_lists(texts)
        if not words:
            return {}
        return {
            "words": np.frombuffer(b"".join(words), np.uint8),
            "word_offsets": np.cumsum([0, *map(len, words)], dtype=np.int64),
            "word_starts": starts,
            "word_rows": rows,
            "word_counts": counts,
            "word_lengths": np.bincount(rows, counts, len(texts)).astype(np.int32),
        }
