"""Token vectors that were made elsewhere, in NumPy's .npz or in Parquet."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from ..core.documents import Document, Passage
from ..core.npz import Arrays
from ..core.tokens import token_sets
from . import errors_naming, parquet, with_source
from .columns import Columns
from .record import Record


@contextmanager
def read_vectors(path: Path) -> Iterator[Mapping[str, Any]]:
    """The arrays of an .npz by name, each read when it is asked for."""
    with path.open("rb") as file:
        yield Arrays(file, f"{path}: ")


def holds_vectors(path: Path, columns: Columns) -> bool:
    if path.suffix.lower() == ".parquet":
        with errors_naming(path):
            return parquet.vectors_column(path, columns) is not None
    return path.suffix.lower() == ".npz"


def read_documents(path: Path, columns: Columns) -> Iterator[Document]:
    """A file's documents, checked. One with no tokens has no passages. A bad file raises ValueError.

    `vectors_digest` in the metadata shows when the vectors change, since an index holds only lossy copies.
    """
    with errors_naming(path):
        if path.suffix.lower() == ".npz":
            rows = _npz(path)
        else:
            rows = parquet.rows(path, columns, parquet.vectors_column(path, columns))
        dim = None
        for record, tokens in rows:
            id, text, metadata = with_source(record, path)
            if tokens is None or getattr(tokens, "shape", ())[:1] == (0,):
                yield Document(id, [], metadata)
                continue
            sets = token_sets([tokens], "document", dim=dim, holder="those before it have", names=[id])
            dim, [tokens] = sets.dim, sets.arrays
            metadata["vectors_digest"] = blake2b(tokens.data, digest_size=8).hexdigest()
            yield Document(id, [Passage(tokens, text or None)], metadata)


def _npz(path: Path) -> Iterator[tuple[Record, Any]]:
    with path.open("rb") as file:
        arrays = Arrays(file)
        ids = next((name for name in ("ids", "document_ids") if name in arrays), None)
        packed = next((name for name in ("vectors", "tokens", "embeddings") if name in arrays), None)
        if ids and packed:
            pairs = _unpacked(arrays[ids], arrays[packed], arrays)
        elif packed and len(arrays) == 1:
            raise ValueError(f"it has {packed!r} but no 'ids' to say whose they are")
        else:
            pairs = iter(arrays.items())
        yield from ((Record(id, "", {}), tokens) for id, tokens in pairs)


def _unpacked(ids: Any, tokens: Any, arrays: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Documents from a padded 3-D array, or from a 2-D array of all tokens with `offsets` or `lengths`."""
    if ids.ndim != 1 or ids.dtype.kind not in "USiu":
        raise ValueError("its ids must be a list of strings or of whole numbers")
    lengths = arrays.get("lengths")
    if tokens.ndim == 3:
        if len(tokens) != len(ids):
            raise ValueError(f"it has {len(ids):,} ids, but vectors for {len(tokens):,} documents")
        sets = list(tokens)
        if lengths is not None:
            if not _are_lengths(lengths, len(ids)) or (lengths > tokens.shape[1]).any():
                raise ValueError(f"'lengths' must give each id a count from 0 to {tokens.shape[1]:,}")
            sets = [each[:length] for each, length in zip(sets, lengths, strict=True)]
    else:
        if "offsets" in arrays and (offsets := arrays["offsets"]).ndim == 1 and not offsets[:1].any():
            lengths = np.diff(offsets)
        if (
            tokens.ndim != 2
            or lengths is None
            or not _are_lengths(lengths, len(ids))
            or lengths.sum() != len(tokens)
        ):
            raise ValueError(
                f"vectors of shape {tokens.shape} need 'lengths', a count for each id that sums to their "
                "number, or 'offsets', from 0 to their number and one more than the ids"
            )
        sets = np.split(tokens, np.cumsum(lengths))
    yield from zip(
        np.char.decode(ids).tolist() if ids.dtype.kind == "S" else map(str, ids), sets, strict=False
    )


def _are_lengths(lengths: Any, count: int) -> bool:
    return (
        lengths is not None and lengths.shape == (count,) and lengths.dtype.kind in "iu" and all(lengths >= 0)
    )
