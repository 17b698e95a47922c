"""Read documents from files. Each format has a module, and an entry in `FORMATS` or `TABLES`."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import delimited, html, jsonl, parquet, pdf, plain
from .columns import Columns
from .record import NoText, Record

__all__ = [
    "ENDINGS",
    "FORMATS",
    "TABLES",
    "Columns",
    "NoText",
    "Record",
    "is_supported",
    "locate",
    "read",
    "walk",
]

FORMATS: dict[str, Callable[[Path], Iterator[Record]]] = {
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
ENDINGS = (*FORMATS, *TABLES, ".npz")  # `vectors` reads .npz

_COLLECTIONS = (".jsonl", ".jsonl.gz", *TABLES, ".npz")
_TOOL_FOLDERS = {"node_modules", "site-packages", "__pycache__", "__MACOSX"}


def locate(path: str | os.PathLike[str]) -> Path:
    """The absolute path that identifies a file or folder. A link to a file keeps its own name."""
    path = Path(path)
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def is_supported(path: Path) -> bool:
    return path.name.lower().endswith(ENDINGS)


def walk(root: Path, on_error: Callable[[Path, ValueError], None]) -> Iterator[Path]:
    """The files under a folder, in a fixed order, without hidden ones and BEIR's queries and qrels.

    `on_error` is called for each folder that cannot be listed.
    """
    try:
        with errors_naming(root):
            entries = sorted(root.iterdir())
    except ValueError as error:
        return on_error(root, error)
    left_out = set(_TOOL_FOLDERS)
    if any(entry.name.removeprefix("corpus") in _COLLECTIONS for entry in entries):
        left_out.update(["qrels"], (name + end for name in ("queries", "qrels") for end in _COLLECTIONS))
    for entry in entries:
        if entry.name.startswith((".", "~$")) or entry.name in left_out:
            continue
        if os.path.isdir(entry) and not entry.is_symlink():
            yield from walk(entry, on_error)
        elif os.path.isfile(entry) or not os.path.exists(entry):  # a broken link is reported when read
            yield entry


def read(path: Path, columns: Columns | None = None) -> Iterator[Record]:
    """The documents of a file, each with the file's path as `source`. A bad file raises ValueError."""
    with errors_naming(path):
        endings = [*FORMATS, *TABLES]
        if (end := next(filter(path.name.lower().endswith, endings), None)) is None:
            raise ValueError(f"not a format that latefold reads text from ({', '.join(endings)})")
        records = TABLES[end](path, columns or Columns()) if end in TABLES else FORMATS[end](path)
        yield from (with_source(record, path) for record in records)


def with_source(record: Record, path: Path) -> Record:
    """The record, with the file's path as its `source`. A `source` of its own becomes `original_source`."""
    str(path).encode()  # raises if the name is not UTF-8
    if "source" in record.metadata:
        record.metadata["original_source"] = record.metadata["source"]
    record.metadata["source"] = str(path)
    return record


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into a ValueError that names it."""
    try:
        yield
    except NoText as error:
        raise NoText(f"{path}: {error}") from error
    except UnicodeEncodeError as error:
        raise ValueError(f"{path}: the file's name is not UTF-8; rename it") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
