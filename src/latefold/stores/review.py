"""When a store looks at its fit again, when it replaces it, and what if it cannot."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..codecs.encodings import EncodingCodec
from ..fitting import MAX_PARTS, Fit
from ..tokens import TokenSets
from .protocol import DamagedIndexError


@contextmanager
def deferrable() -> Iterator[None]:
    """For the upkeep after a write. The write itself is safe, and must not be reported as lost."""
    try:
        yield
    except (OSError, DamagedIndexError) as error:
        logging.getLogger("latefold").warning("latefold: upkeep is put off until the next write: %s", error)


def review_is_due(changes: int, rows: int) -> bool:
    return bool(rows) and changes >= max(32, rows // 8)


def refit_is_due(
    fit: Fit, sample: TokenSets, homes: np.ndarray, fitted: int, rows: int, most: int = MAX_PARTS
) -> bool:
    """Whether a fit to `fitted` rows had too few to go on, or no longer suits a sample of `rows`."""
    enough = EncodingCodec.sample_size(fit.parts[0].codec.kind)
    return (fitted < enough and rows >= 2 * fitted) or fit.is_stale(sample, homes, most)
