"""Read documents from files. Each format has a module, and an entry in `FORMATS` or `TABLES`."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import (
    delimited,
    html,
    jsonl,
    mail,
    markdown,
    notebook,
    office,
    parquet,
    pdf,
    plain,
    rst,
    slides,
    spreadsheet,
)
from .archives import is_gzipped, read_head
from .columns import Columns
from .decoding import detect, without_colours
from .record import NoText, PlainText, Record

__all__ = [
    "ENDINGS",
    "FORMATS",
    "TABLES",
    "Columns",
    "NoText",
    "PlainText",
    "Record",
    "is_supported",
    "locate",
    "read",
]

Reader = Callable[[Path], Iterator[Record]]

FORMATS: dict[str, Reader] = {
    ".txt": plain.read,
    **dict.fromkeys((".md", ".markdown", ".mdx", ".qmd", ".rmd"), markdown.read),
    ".rst": rst.read,
    ".pdf": pdf.read,
    **dict.fromkeys((".html", ".htm", ".xhtml"), html.read),
    **dict.fromkeys((".docx", ".docm", ".doc", ".odt", ".rtf", ".epub", ".ppt"), office.read),
    **dict.fromkeys((".pptx", ".pptm", ".ppsx", ".odp"), slides.read),
    **dict.fromkeys((".eml", ".mht", ".mhtml"), mail.read),
    ".mbox": mail.read_mailbox,
    ".ipynb": notebook.read,
    **dict.fromkeys((".jsonl", ".json"), jsonl.read),
}
TABLES = {
    ".csv": delimited.read,
    ".tsv": delimited.read,
    ".parquet": parquet.read,
    **dict.fromkeys(spreadsheet.ENDINGS, spreadsheet.read),
}
ENDINGS = (*FORMATS, *TABLES, ".npz")  # `vectors` reads .npz

MAX_UNLISTED = 8 << 20  # bytes. In a folder, a larger text with no listed ending is a log or a dump
# Text that programs write for programs.
_GENERATED = (
    ".svg",
    ".eps",
    ".ps",
    ".map",
    ".min.js",
    ".min.css",
    ".lock",
    "-lock.json",
    "-lock.yaml",
    "go.sum",
)
_HEAD = 8192  # bytes that tell what a file holds


def locate(path: str | os.PathLike[str]) -> Path:
    """The absolute path that identifies a file or folder. A link to a file keeps its own name."""
    path = Path(path)
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def is_supported(path: Path) -> bool:
    """Whether to read a file that lies in a folder. One with no listed ending is judged by how it begins."""
    if _name(path).endswith(_GENERATED):
        return False
    if _ending(path) in ENDINGS:
        return True
    try:
        head = read_head(path, MAX_UNLISTED + 1 if is_gzipped(path) else _HEAD)
        if (reader := _sniff(path, head[:_HEAD])) is plain.read:
            return max(len(head), path.stat().st_size) <= MAX_UNLISTED
        return reader is not None
    except (OSError, EOFError, zlib.error):
        return os.path.exists(path)  # so that reading it reports the fault, and its documents are kept


def _name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz")


def _ending(path: Path) -> str:
    return Path(_name(path)).suffix


def _sniff(path: Path, head: bytes) -> Reader | None:
    """The reader for a file with no listed ending, or None if it is binary."""
    found = detect(without_colours(head))
    if mail.is_message(head):
        return mail.read_mailbox if head.startswith(b"From ") else mail.read
    if not _ending(path):  # an .ai file is a PDF too, and a .vue file looks like a page
        by_type = {"application/pdf": pdf.read, "text/html": html.read}
        if reader := by_type.get(found["mime_type"]):
            return reader
    return plain.read if found["encoding"] else None


def read(path: Path, columns: Columns | None = None) -> Iterator[Record]:
    """The documents of a file, each with the file's path as `source`. A bad file raises ValueError."""
    with errors_naming(path):
        if (ending := _ending(path)) in TABLES:
            records = TABLES[ending](path, columns or Columns())
        elif reader := FORMATS.get(ending) or _sniff(path, read_head(path, _HEAD)):
            records = reader(path)
        else:
            raise ValueError(f"not a format that latefold reads text from ({', '.join([*FORMATS, *TABLES])})")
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
        raise ValueError(f"{path}: not text in any one encoding; save it as UTF-8") from error
    except RecursionError as error:
        raise ValueError(f"{path}: its parts are nested too deeply") from error
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
