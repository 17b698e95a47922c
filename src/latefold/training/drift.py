"""When to retrain an index, and on what.

A review compares the trained state with a sample of the rows that the index holds now.
"""

import numpy as np

from ..codecs.encoding_codec import EncodingCodec
from ..core.batches import BATCH_BYTES
from ..core.tokens import TokenSets
from .trained_state import MAX_PARTITIONS, TrainedState

SAMPLED_ROWS = 2048


def review_is_due(changes: int, rows: int) -> bool:
    return bool(rows) and changes >= max(32, rows // 8)


def sample_rows(rows: int, tokens: float, dim: int, most: int = SAMPLED_ROWS) -> np.ndarray:
    """Random row numbers, in order: as many as fit in memory if rows have `tokens` tokens on average."""
    size = int(np.clip(2 * BATCH_BYTES / (4 * dim * tokens), 32, most))
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, size), replace=False))


def retraining_is_due(
    trained: TrainedState,
    sample: TokenSets,
    assignments: np.ndarray,
    trained_rows: int,
    rows: int,
    most: int = MAX_PARTITIONS,
) -> bool:
    """Whether the `trained_rows` that it learned from were too few, or a sample of today's `rows` differs."""
    enough = EncodingCodec.sample_size(trained.partitions[0].codec.kind)
    return (trained_rows < enough and rows >= 2 * trained_rows) or trained.is_stale(sample, assignments, most)
