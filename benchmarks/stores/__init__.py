"""latefold on a database, against rivals on the same one: `python -m benchmarks.stores --help`."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ..collection import Collection

K = 10


class Rival(Protocol):
    def __init__(self, url: str, name: str, data: Collection) -> None:
        """Build the table `name`, unless it is there already."""

    def search(self, query: np.ndarray, depth: int) -> Sequence[str]:
        """The top K ids, from a shortlist of `depth`."""

    def size(self) -> int | None: ...


def rerank(query: np.ndarray, ids: Sequence[str], documents: Sequence[np.ndarray]) -> list[str]:
    """The usual recipe's last step."""
    scores = np.array([(query @ tokens.T).max(axis=1).sum() for tokens in documents])
    return [ids[position] for position in np.argsort(-scores)[:K]]
