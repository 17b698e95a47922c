"""Token sets as other MUVERA libraries read them: an all-zero row is a token, not padding."""

from typing import Any

import numpy as np

from ..core.tokens import token_sets


def every_row(vectors: Any, name: str, dim: int) -> np.ndarray:
    """A checked float32 (tokens, dim) array that keeps its all-zero rows, and may have no rows."""
    array = np.asarray(vectors)
    if array.shape[1:] != (dim,) or array.dtype.kind not in "biuf" or array.any():
        token_sets([array], name, dim=dim, holder="this encoder takes", names=[None])
    return np.require(array, np.float32, ["C", "ALIGNED"])
