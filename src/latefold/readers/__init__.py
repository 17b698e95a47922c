"""Files to documents. A format is one module and a line in `FORMATS` or `TABLES`."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from . import delimited, html, jsonl, parquet, pdf, plain
from .columns import Columns
from .record import Record

__all__ = ["ENDINGS", "FORMATS", "TABLES", "Columns", "Record", "is_supported", "locate", "read", "walk"]

_Reader = Callable[[Path], Iterator[Record]]

FORMATS: dict[str, _Reader] = {
    ".txt": plain.read,
    ".md": plain.read,
    ".markdown": plain.read,
    ".pdf": pdf.read,
    ".html": html.read,
    ".htm": html.read,
    ".jsonl": jsonl.read,
    ".jsonl.gz": jsonl.read,
}
TABLES = {
    ".csv": delimited.read,
    ".tsv": delimited.read,
    ".parquet": parquet.read,
}
ENDINGS = (*FORMATS, *TABLES, ".npz")  # for the last, see `vectors`

_COLLECTIONS = (".jsonl", ".jsonl.gz", *TABLES, ".npz")
_TOOL_FOLDERS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}


def locate(path: str | os.PathLike[str]) -> Path:
    """The one spelling of a path, whatever the working directory. A link to a file keeps its own name."""
    path = Path(path)
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def is_supported(path: Path) -> bool:
    return path.name.lower().endswith(ENDINGS)


def walk(root: Path, failed: Callable[[Path, ValueError], None] | None = None) -> Iterator[Path]:
    """The files under a folder, in a fixed order, less hidden ones and a BEIR collection's queries and qrels.

    A folder that cannot be listed raises ValueError, or is given to `failed`.
    """
    try:
        with errors_naming(root):
            entries = sorted(root.iterdir())
    except ValueError as error:
        if failed is None:
            raise
        return failed(root, error)
    left_out = _TOOL_FOLDERS
    if any(entry.name.removeprefix("corpus") in _COLLECTIONS for entry in entries):
        left_out = (
            left_out | {"qrels"} | {name + end for name in ("queries", "qrels") for end in _COLLECTIONS}
        )
    for entry in entries:
        if entry.name.startswith((".", "~$")) or entry.name in left_out:
            continue
        if os.path.isdir(entry) and not entry.is_symlink():
            yield from walk(entry, failed)
        elif os.path.isfile(entry) or not os.path.exists(
            entry
        ):  # a broken link is a file that cannot be read
            yield entry


def read(path: Path, columns: Columns | None = None) -> Iterator[Record]:
    """The documents of a file, each with the file's path as `source`. A bad file raises ValueError."""
    tables: dict[str, _Reader] = {
        end: partial(reader, columns=columns or Columns()) for end, reader in TABLES.items()
    }
    reader = next(
        (reader for end, reader in {**FORMATS, **tables}.items() if path.name.lower().endswith(end)), None
    )
    if reader is None:
        raise ValueError(
            f"{path}: not a format that latefold reads text from ({', '.join([*FORMATS, *TABLES])})"
        )
    with errors_naming(path):
        yield from (sourced(record, path) for record in reader(path))


def sourced(record: Record, path: Path) -> Record:
    str(path).encode()
    if "source" in record.metadata:
        record.metadata["original_source"] = record.metadata["source"]
    record.metadata["source"] = str(path)
    return record


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into a ValueError that names it."""
    try:
        yield
    except UnicodeEncodeError as error:
        raise ValueError(f"{path}: the file's name is not UTF-8; rename it") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
