"""The metadata that updates have put in place of a segment's own, until a merge writes it into one."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from ...core.filters import Filter
from ...core.metadata_index import MetadataIndex
from .stored_metadata import parsed

_ENTRY_BYTES = 1024  # copying these takes about as long as reading one entry on opening


class _Layer:
    def __init__(self, texts: Mapping[int, str]) -> None:
        self.texts, self.rows = texts, np.fromiter(texts, np.int64, len(texts))
        self.index = MetadataIndex.of(len(texts), lambda: parsed(texts.values()))


@dataclass(frozen=True, eq=False)
class Overlay:
    """JSON by a document's first row, in layers that are each under half the size of the one before.

    So a small update neither copies the entries of a large one, nor makes a filter read them again.
    """

    layers: tuple[_Layer, ...] = ()
    checksum: int = 0  # the sum of the entries' hashes
    cost: int = 0  # of keeping it, as the bytes of a segment that are worth rewriting to be rid of it

    def __bool__(self) -> bool:
        return bool(self.layers)

    def get(self, row: int) -> str | None:
        for layer in reversed(self.layers):
            if row in layer.texts:
                return layer.texts[row]
        return None

    def updated(self, texts: Mapping[int, str]) -> "Overlay":
        layers, checksum, cost = list(self.layers), self.checksum, self.cost
        for row, text in texts.items():
            checksum, cost = checksum + _hash(row, text), cost + len(text) + _ENTRY_BYTES
            if (old := self.get(row)) is not None:
                checksum, cost = checksum - _hash(row, old), cost - len(old) - _ENTRY_BYTES
        while layers and len(layers[-1].texts) <= 2 * len(texts):
            texts = {**layers.pop().texts, **texts}
        return Overlay((*layers, _Layer(texts)), checksum % 2**63, cost)

    def correct(self, mask: np.ndarray, where: Filter) -> None:
        """Set the entries of its rows in a mask of those that match."""
        for layer in self.layers:
            mask[layer.rows] = layer.index.matches(where)


def _hash(row: int, text: str) -> int:
    return int.from_bytes(blake2b(f"{row} {text}".encode(errors="surrogatepass"), digest_size=8).digest())
