"""Parquet: a row is one document, of text or of token vectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..core.extras import require
from .cells import plain
from .columns import Columns, TableLayout, find_column, normalize_name, require_column
from .record import Record

_VECTOR_NAMES = ("vectors", "token_vectors", "tokens", "embeddings", "embedding", "multivector")
_BATCH = 64  # rows; a page image's vectors take half a megabyte


def read(path: Path, columns: Columns) -> Iterator[Record]:
    return (record for record, _ in rows(path, columns, None))


def vectors_column(path: Path, columns: Columns) -> str | None:
    """The column of token vectors. Beside text it needs a known name, as bounding boxes share its type."""
    with _opened(path) as file:
        schema = file.schema_arrow
    if columns.vectors:
        name = require_column(schema.names, columns.vectors, "vectors")
        if _ndim(schema.field(name).type) != 2:
            raise ValueError(f"the column {name!r} must hold a list of vectors of floats in each row")
        return name
    has_text = columns.text or find_column(schema.names, "text")
    found = [
        field.name
        for field in schema
        if _ndim(field.type) == 2 and (not has_text or normalize_name(field.name) in _VECTOR_NAMES)
    ]
    if len(found) > 1:
        raise ValueError(f"{found[0]!r} and {found[1]!r} both hold vectors; choose with --vectors-column")
    return found[0] if found else None


def rows(path: Path, columns: Columns, vectors: str | None) -> Iterator[tuple[Record, Any]]:
    """Each row that is not empty, with what it holds in the column `vectors`."""
    with _opened(path) as file:
        schema = file.schema_arrow
        layout = TableLayout(f"{path}#", schema.names, columns, needs_text=vectors is None)
        readable = [field.name for field in schema if _is_metadata(field)]
        if columns.metadata is None:
            layout.metadata = [name for name in layout.metadata if name in readable]
        shown = [] if layout.text or vectors else readable
        names = list(dict.fromkeys(filter(None, [layout.id, *layout.text, *shown, *layout.metadata])))
        number = 0
        for batch in file.iter_batches(_BATCH, columns=list({*names, vectors} - {None})):
            cells = {name: batch[name].to_pylist(maps_as_pydicts="lossy") for name in names}
            for at in range(len(batch)):
                number += 1
                try:
                    row = {name: _cell(name, column[at]) for name, column in cells.items()}
                    tokens = _array(batch[vectors][at]) if vectors else None
                    if tokens is not None or any(value not in (None, "") for value in row.values()):
                        yield layout.record(number, row, [(name, row[name]) for name in shown]), tokens
                except ValueError as error:
                    raise ValueError(f"row {number} {error}") from error


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    arrow, parquet = require("pyarrow", extra="files"), require("pyarrow.parquet", extra="files")
    try:
        with path.open("rb") as stream, parquet.ParquetFile(stream, buffer_size=1 << 20) as file:
            yield file
    except arrow.ArrowException as error:
        raise ValueError(f"not a Parquet file, or a damaged one ({error})") from error


def _ndim(kind: Any) -> int | None:
    """0 for a float, 1 for a vector of them, 2 for a list of vectors; None for anything else."""
    from pyarrow import FixedShapeTensorType, types

    if isinstance(kind, FixedShapeTensorType):
        return len(kind.shape)
    kind = getattr(kind, "storage_type", kind)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        inner = _ndim(kind.value_type)
        return None if inner is None else inner + 1
    return 0 if types.is_floating(kind) else None


def _is_metadata(field: Any) -> bool:
    """Whether a column is kept as metadata. Embeddings, blobs and a data frame's row labels are not."""
    return not (_ndim(field.type) or "binary" in str(field.type) or field.name.startswith("__index_level_"))


def _array(cell: Any) -> Any:
    if not cell.is_valid:
        return None
    if hasattr(cell, "to_numpy"):  # a tensor
        return cell.to_numpy()
    tokens = getattr(cell, "value", cell).values
    if not len(tokens):
        return None
    if tokens.null_count or len(tokens.value_lengths().unique()) > 1:
        raise ValueError("has vectors of different widths")
    return tokens.flatten().to_numpy(zero_copy_only=False).reshape(len(tokens), -1)


def _cell(name: str, value: Any) -> Any:
    try:
        return plain(value)
    except UnicodeDecodeError:
        raise ValueError(f"has bytes that are not UTF-8 text in {name!r}") from None
    except ValueError as error:
        raise ValueError(f"has in {name!r} {error}") from None
