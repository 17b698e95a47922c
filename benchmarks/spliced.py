"""Synthetic documents in any number, spliced from spans of real token vectors."""

from collections.abc import Sequence

import numpy as np

from .datasets import Collection


class Spliced(Sequence):
    """Each document is three spans of 10 to 30 tokens, put together when it is asked for."""

    def __init__(self, sources: Sequence[Collection], count: int) -> None:
        rng = np.random.default_rng(0)
        sizes = np.array([len(source.tokens) - 30 for source in sources])
        origins = rng.choice(len(sources), (count, 3), p=sizes / sizes.sum())
        starts = rng.integers(sizes[origins])
        self._tokens = [source.tokens for source in sources]
        self._spans = np.stack(
            [origins, starts, starts + rng.integers(10, 31, (count, 3))], axis=2, dtype=np.int32
        )

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, number: int) -> np.ndarray:
        spans = self._spans[number].tolist()
        return np.concatenate([self._tokens[origin][start:stop] for origin, start, stop in spans])
