"""Keep the record of a passage that is put back as it was read, so that it is quantised only once."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from ..core.batches import batched
from ..core.errors import DamagedIndexError
from ..core.tokens import TokenSets
from .token_codec import TokenCodec

_DECODED = 32  # records at a time, so that their tokens stay in the cache


def reuse_records(
    codec: TokenCodec, sets: TokenSets, records: Sequence[np.ndarray], held: Iterable[tuple[np.ndarray, int]]
) -> list[np.ndarray]:
    """The records of `sets`, each replaced by one of those `held` if that decodes to exactly its set.

    `held` gives each record with its token count. It is not read at 32 bits, which lose nothing.
    """
    lengths, starts, kept = set(sets.lengths.tolist()), set[bytes](), {}
    for run in batched((each for each in held if each[1] in lengths), _DECODED) if codec.bits < 32 else ():
        starts = starts or {tokens[0].tobytes() for tokens in sets.arrays}
        stored, counts = zip(*run, strict=True)
        with suppress(DamagedIndexError):  # replacing a damaged passage must stay possible
            for record, tokens in zip(stored, codec.decode(stored, counts).arrays, strict=True):
                if tokens[0].tobytes() in starts:
                    kept[tokens.tobytes()] = record
    if not kept:
        return list(records)
    return [kept.get(tokens.tobytes(), record) for tokens, record in zip(sets.arrays, records, strict=True)]
