"""Kernels over posting lists: for each word, the rows that hold it and how often.

`table` has an entry for each set of lists. Its rows are numbered from the entry's FIRST on.
"""

import numpy as np
from numba import carray

from ..kernels.arrays import empty, zeros
from ..kernels.jit import inner, jit, pointer

# Its columns: the number of its first row, four sizes, and then addresses.
FIRST, ROW_COUNT, BYTE_COUNT, WORD_COUNT, PAIR_COUNT, WORDS, OFFSETS, STARTS, ROWS, COUNTS, LENGTHS = range(
    11
)


@jit
def find(
    table: np.ndarray, words: np.ndarray, offsets: np.ndarray, alive: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Each word's list in each entry as (start, stop), and how many live rows hold each word.

    The last result is the number of a damaged entry, or -1. If it is -1, the lists are safe to read.
    """
    spans, holders = zeros((len(offsets) - 1, len(table), 2), np.int64), zeros(len(offsets) - 1, np.int64)
    for number, entry in enumerate(table):
        starts = carray(pointer(entry[STARTS]), entry[WORD_COUNT] + 1, np.int64)
        rows = carray(pointer(entry[ROWS]), entry[PAIR_COUNT], np.int32)
        counts = carray(pointer(entry[COUNTS]), entry[PAIR_COUNT], np.int32)
        lengths = carray(pointer(entry[LENGTHS]), entry[ROW_COUNT], np.int32)
        for word in range(len(holders)):
            at = _bisect(entry, words[offsets[word] : offsets[word + 1]])
            if at == -1:
                continue
            if at < 0 or not 0 <= starts[at] <= starts[at + 1] <= len(rows):
                return spans, holders, number
            last, held = -1, 0
            for pair in range(starts[at], starts[at + 1]):
                if not (last < rows[pair] < len(lengths) and 0 < counts[pair] <= lengths[rows[pair]]):
                    return spans, holders, number
                last = rows[pair]
                held += alive[entry[FIRST] + last]
            holders[word] += held
            spans[word, number, 0], spans[word, number, 1] = starts[at], starts[at + 1]
    return spans, holders, -1


@inner
def _bisect(entry: np.ndarray, word: np.ndarray) -> int:
    """The word's number, or -1 if the entry lacks it, or -2 if its offsets are out of range."""
    words = carray(pointer(entry[WORDS]), entry[BYTE_COUNT], np.uint8)
    offsets = carray(pointer(entry[OFFSETS]), entry[WORD_COUNT] + 1, np.int64)
    low, high = 0, entry[WORD_COUNT]
    while low < high:
        middle = (low + high) >> 1
        start, stop, same = offsets[middle], offsets[middle + 1], 0
        if not 0 <= start <= stop <= len(words):
            return -2
        while same < len(word) and start + same < stop and words[start + same] == word[same]:
            same += 1
        if same == len(word) == stop - start:
            return middle
        if same < len(word) and (start + same == stop or words[start + same] < word[same]):
            low = middle + 1
        else:
            high = middle
    return -1


@jit
def bm25(table: np.ndarray, spans: np.ndarray, weights: np.ndarray, saturations: np.ndarray) -> np.ndarray:
    """For each row, the sum over words of weight * count / (count + the row's saturation)."""
    scores = zeros(len(saturations), np.float32)
    for number, entry in enumerate(table):
        rows = carray(pointer(entry[ROWS]), entry[PAIR_COUNT], np.int32)
        counts = carray(pointer(entry[COUNTS]), entry[PAIR_COUNT], np.int32)
        for word, weight in enumerate(weights):
            for pair in range(spans[word, number, 0], spans[word, number, 1]):
                row, count = entry[FIRST] + rows[pair], np.float32(counts[pair])
                scores[row] += weight * count / (count + saturations[row])
    return scores


@jit
def intersect(table: np.ndarray, spans: np.ndarray, words: np.ndarray, alive: np.ndarray) -> np.ndarray:
    """The live rows that hold all of these words, in order. It is quickest with the rarest word first."""
    room = size = 0
    for number in range(len(table)):
        room += spans[words[0], number, 1] - spans[words[0], number, 0]
    found, next_pairs = empty(room, np.int64), empty(len(words), np.int64)
    for number, entry in enumerate(table):
        rows = carray(pointer(entry[ROWS]), entry[PAIR_COUNT], np.int32)
        for i, word in enumerate(words):
            next_pairs[i] = spans[word, number, 0]
        for row in rows[next_pairs[0] : spans[words[0], number, 1]]:
            held = alive[entry[FIRST] + row]
            for i, word in enumerate(words):
                at, stop = next_pairs[i], spans[word, number, 1]
                while held and at < stop and rows[at] < row:
                    at += 1
                next_pairs[i], held = at, held and at < stop and rows[at] == row
            found[size] = entry[FIRST] + row
            size += held
    return found[:size]
