"""When an index compares its trained state with what it holds now, and when it trains again."""

import numpy as np

from ..codecs.encoding_codec import EncodingCodec
from ..core.tokens import TokenSets
from .trained_state import MAX_PARTITIONS, TrainedState


def review_is_due(changes: int, rows: int) -> bool:
    return bool(rows) and changes >= max(32, rows // 8)


def refit_is_due(
    trained: TrainedState,
    sample: TokenSets,
    assignments: np.ndarray,
    fitted: int,
    rows: int,
    most: int = MAX_PARTITIONS,
) -> bool:
    """Whether a fit to `fitted` rows had too few to go on, or no longer suits a sample of `rows`."""
    enough = EncodingCodec.sample_size(trained.partitions[0].codec.kind)
    return (fitted < enough and rows >= 2 * fitted) or trained.is_stale(sample, assignments, most)
