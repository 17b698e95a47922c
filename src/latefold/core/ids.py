"""Ids to look up in many segments, hashed once for all of them."""

import zlib
from collections.abc import Iterable

import numpy as np

from .caching import cached_property

ROW_BITS = 31  # a hash is shifted by these, which leaves room for a row's number in an int64


def id_hash(id: str) -> int:
    return zlib.crc32(id.encode(errors="surrogatepass")) << ROW_BITS


class IdSet(frozenset[str]):
    @classmethod
    def of(cls, ids: Iterable[str]) -> "IdSet":
        return ids if isinstance(ids, cls) else cls(ids)

    @cached_property
    def hashed(self) -> tuple[list[str], np.ndarray]:
        """The ids and their hashes, in the order of the hashes."""
        ids = list(self)
        hashes = np.fromiter(map(id_hash, ids), np.int64, len(ids))
        order = np.argsort(hashes)
        return [ids[at] for at in order.tolist()], hashes[order]
