"""Write documents' ids, texts and metadata as JSON Lines, which `latefold index` reads back."""

import argparse
import gzip
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from ..core.messages import count, shorten
from . import options, terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", nargs="?", type=Path, help="a new .jsonl or .jsonl.gz file (default: print)"
    )
    options.add_where(parser)


def run(args: argparse.Namespace) -> int:
    from ..index import Index
    from ..ingest import exports

    with (
        Index(args.index, create=False) as index,
        _new_file(args.file) if args.file else nullcontext(sys.stdout) as lines,
    ):
        written, without_text = exports.write(index, args.where, lines)
        if "images" in (index.model or {}):
            terminal.warn("An export holds no pictures: for another image model, index the pages' files")
    if without_text:
        terminal.warn(
            f"Found no text in {count(len(without_text), 'document')}, such as {shorten(without_text[0])!r}. "
            "An export holds no vectors, so those cannot be indexed from it; latefold backup copies all"
        )
    if args.file and args.json:
        terminal.emit({"exported": written, "without_text": without_text})
    elif args.file:
        terminal.say(f"Exported {count(written, 'document')} to {args.file}.")
    return 0


@contextmanager
def _new_file(path: Path) -> Iterator[IO[str]]:
    """A file that gets its name only once it is whole."""
    from ..readers import jsonl

    if not path.name.lower().endswith(jsonl.ENDINGS) or not path.parent.is_dir():
        raise ValueError(f"{path}: give a name that ends in .jsonl or .jsonl.gz, in a folder that exists")
    if os.path.lexists(path):
        raise ValueError(f"{path} exists already: remove it, or give another name")
    partial = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(partial, "wt", encoding="ascii") as lines:
            yield lines
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)
