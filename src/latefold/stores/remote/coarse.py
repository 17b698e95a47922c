"""Coarse records: a passage's distinct tokens at one bit a number, by which a search picks records to fetch.

One is the passage's sketch in 8 bytes, and then a record as `rows.py` stores it.
"""

from collections.abc import Sequence

import numpy as np

from ...codecs.token_codec import TokenCodec
from ...core.tokens import TokenSets
from ...kernels.jit import parallel_for
from ...kernels.merging import merged
from ...training.centers import Moments
from ...training.strata import Profile
from .rows import read_records, stored_record

LEAST_BITS = 4  # of an index's own records: smaller ones are about as quick to fetch
_ALIKE = 0.8  # the cosine from which tokens are merged. That leaves under 60% of an abstract's
_GAIN = 1.2  # signs understate how far a good match stands out from its passage's centre


class CoarseCodec:
    def __init__(self, dim: int) -> None:
        self._codec = TokenCodec(dim, 1)

    def encode(self, sets: TokenSets, profile: Profile, threads: int | None) -> list[bytes]:
        means, arrays = Moments(sets).means.astype(np.float32), list(sets.arrays)

        def work(some: slice) -> None:
            for item in range(some.start, some.stop):
                arrays[item] = merged(sets.addresses[item], sets.lengths[item], means[item], _ALIKE, _GAIN)

        parallel_for(work, len(sets), threads, grain=64)
        records = self._codec.encode(TokenSets.trusted(arrays, sets.dim), means, threads)
        return [
            sketch.astype("<i8").tobytes() + stored_record(record, len(tokens))
            for sketch, record, tokens in zip(profile.sketches, records, arrays, strict=True)
        ]

    def score(self, query: np.ndarray, stored: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Estimates of these passages' MaxSim, and their sketches."""
        scores = self._codec.score(query, *read_records(stored, start=8))
        return scores, np.frombuffer(b"".join([each[:8] for each in stored]), "<i8")
