"""Encodings as one bit a number and a factor (RaBitQ), and their dot product with a query in SQL.

pgvector compares bits only by Hamming distance, which would drown a sparse query in the buckets that it never
touched. But a sum of three distances, weighted 1, 2 and 3, gives each number of the query one of seven
levels, and one of those is zero.
"""

import numpy as np

_UNITS = 10**9  # in 1. A factor is at most 1e4, and a product under 1e5
# For each level from -3 to 3, the three bits whose signs, so weighted, add up to twice that level.
_BITS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]], bool)
_STEPS = np.array([0.5, 0.7, 1.0, 1.4, 2.0])  # to try, in root mean squares of the numbers that are not zero


def stored(vector: np.ndarray) -> tuple[str, float]:
    """Its signs as PostgreSQL reads a `bit`, and the factor that restores their scale."""
    total = float(np.abs(vector).sum())
    return f"x{_hex(vector > 0)}", float(np.einsum("i,i", vector, vector)) / total if total else 0.0


def _hex(bits: np.ndarray) -> str:
    return np.packbits(bits).tobytes().hex()


def _levels(query: np.ndarray) -> np.ndarray:
    """The multiple of the query, in integers from -3 to 3, that points most its way."""
    touched, levels = np.flatnonzero(query), np.zeros(-(-len(query) // 8) * 8, np.intp)
    tried = np.rint(query[touched] * len(touched) ** 0.5 / _STEPS[:, None]).clip(-3, 3)
    cosines = (tried * query[touched]).sum(axis=1) / np.sqrt(np.square(tried).sum(axis=1).clip(1))
    levels[touched] = tried[cosines.argmax()]
    return levels


def estimate(query: np.ndarray, has_factor: bool) -> str:
    """SQL for a multiple of a row's product with a query of length 1: an integer, which sorts quickest."""
    levels = _levels(query) + 3
    one, two, three = (f"(signs <~> X'{_hex(bits.take(levels))}')" for bits in _BITS.T)
    product = f"({3 * len(levels)} - {one} - 2 * {two} - 3 * {three})"
    return f"({product} * factor * {_UNITS})::bigint" if has_factor else f"{product}::bigint"
