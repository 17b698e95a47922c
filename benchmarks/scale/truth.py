"""The right answers: the best by float MaxSim, among the best when every 8-bit passage is scored."""

from pathlib import Path

import numpy as np

import latefold

from ..shards import Shards
from .indexes import Queries, search

K = 10
FINALISTS = 40


def write(documents: Shards, folder: Path, queries: Queries, path: Path) -> None:
    _, finalists = search(folder, queries, k=FINALISTS, recall=1.0)
    wanted = set().union(*finalists)
    kept = {number: tokens.astype(np.float32) for number, tokens in enumerate(documents) if number in wanted}
    scores = [
        latefold.maxsim(query, [kept[number] for number in numbers])
        for query, numbers in zip(queries, finalists, strict=True)
    ]
    np.savez(path, finalists=finalists, scores=scores)


class Truth:
    """`right` has each query's best K documents, and any that tie with the K-th."""

    def __init__(self, path: Path) -> None:
        with np.load(path) as arrays:
            finalists, scores = arrays["finalists"], arrays["scores"]
        kths = np.sort(scores)[:, -K, None]
        self.right = list(map(np.compress, scores >= kths - 1e-6 * abs(kths), finalists))
        self.of_scoring_all = self.recall(finalists[:, :K].tolist())

    def recall(self, found: list[list[int]]) -> float:
        pairs = zip(found, self.right, strict=True)
        return float(np.mean([np.isin(numbers, right).sum() / K for numbers, right in pairs]))
