"""Cutting calls to fit a database's limits."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from .driver import Row

S = TypeVar("S", str, bytes, list[str])


def cut(whole: S, size: int) -> list[S]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def requests(rows: Sequence[Row], limit: int, number_bytes: int, database: str) -> Iterator[Sequence[Row]]:
    """Split rows into requests of under `limit` bytes, counting blobs as base64. A row that is too large by
    itself is refused before anything is sent.
    """
    sizes = [
        1024 + (len(row.vector) + len(row.terms)) * number_bytes + sum(map(len, row[3:])) * 1334 // 1000
        for row in rows
    ]
    if max(sizes, default=0) > limit:
        raise ValueError(
            f"a passage takes {max(sizes) / 2**20:.0f} MiB with its text and metadata, but {database} takes "
            f"{limit / 2**20:.0f} MiB a request: split it into smaller passages"
        )
    start = total = 0
    for end, size in enumerate(sizes):
        # A quarter of the limit is quick enough to arrive within a timeout.
        if total and total + size > limit // 4:
            yield rows[start:end]
            start, total = end, 0
        total += size
    if total:
        yield rows[start:]
