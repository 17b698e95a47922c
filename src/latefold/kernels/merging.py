"""Merge the tokens of one set that point nearly the same way."""

import numpy as np
from numba import carray

from . import blocks
from .arrays import empty, zeros
from .jit import inner, jit, pointer

_COMPARED = 256  # a token may join this many of the latest sums


@inner
def alike_sums(
    tokens: np.ndarray, own: np.ndarray, alike: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add each token, whose length is in `own`, to the sum that is most like it, or begin a new one.

    `alike` is the least cosine. Returns the sums, their lengths, and the length of each one's longest token.
    """
    (count, width), made = tokens.shape, np.int64(0).item()
    sums, lengths, longest = (
        empty((count, width), np.float32),
        empty(count, np.float64),
        zeros(count, np.float32),
    )
    for at, token in enumerate(tokens):
        nearest, most = made, np.float64(alike * own[at])
        for other in range(max(0, made - _COMPARED), made):
            along = np.float64(blocks.dot(token, sums[other], width)) / lengths[other]
            if along > most:
                nearest, most = other, along
        if nearest == made:
            blocks.scale(sums[made], token, width, 1.0)
            made += 1
        else:
            blocks.add(sums[nearest], token, width)
        lengths[nearest] = np.sqrt(blocks.square(sums[nearest], width)) + 1e-30
        longest[nearest] = max(longest[nearest], own[at])
    return sums[:made], lengths[:made], longest[:made]


@jit
def merged(address: int, count: int, center: np.ndarray, alike: float, gain: float) -> np.ndarray:
    """A set with one token for those that lie alike from `center`, `gain` times as far as their furthest."""
    dim = len(center)
    tokens, offsets = carray(pointer(address), (count, dim), np.float32), empty((count, dim), np.float32)
    own = empty(count, np.float32)
    for at in range(count):
        for i in range(dim):
            offsets[at, i] = tokens[at, i] - center[i]
        own[at] = np.sqrt(blocks.square(offsets[at], dim))
    sums, lengths, longest = alike_sums(offsets, own, alike)
    for at in range(len(sums)):
        scale = np.float32(gain * longest[at] / lengths[at])
        for i in range(dim):
            sums[at, i] = center[i] + scale * sums[at, i]
    return sums
