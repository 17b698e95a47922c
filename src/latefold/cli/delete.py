"""Delete documents by id, by the file or folder that they came from, or by a filter."""

import argparse
from typing import TYPE_CHECKING

from .. import readers
from ..core.messages import count
from . import options, terminal

if TYPE_CHECKING:
    from ..index import Index


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ids", metavar="ID", nargs="*", help="an id, or a file's path for all that came from it"
    )
    parser.add_argument("--source", metavar="PATH", help="everything from this file or folder")
    options.add_where(parser)


def run(args: argparse.Namespace) -> int:
    from ..index import Index
    from ..ingest.sync import source_filter
    from ..stores import shown

    if [bool(args.ids), bool(args.source), bool(args.where)].count(True) != 1:
        raise ValueError("say what to delete in one way: ids, --source, or a --where that is not empty")
    missing = []
    with Index(args.index, create=False) as index:
        if args.ids:
            found = {given: _resolve(index, given) for given in args.ids}
            missing = [given for given, ids in found.items() if not ids]
            deleted = index.delete({id for ids in found.values() for id in ids})
        else:
            deleted = index.delete(where=args.where or source_filter(readers.locate(args.source)))
        total = len(index)

    for id in missing:
        terminal.warn(f"No document has the id {id!r}")
    if args.json:
        terminal.emit({"deleted": deleted, "missing": missing, "documents": total})
    else:
        terminal.say(f"Deleted {count(deleted, 'document')}. {shown(args.index)} holds {total:,}.")
    return 0


def _resolve(index: "Index", given: str) -> list[str]:
    """The ids that an argument stands for. It is tried as an id, then as a path, then as a source file."""
    if given in index:
        return [given]
    path = str(readers.locate(given))
    return [path] if path in index else index.ids(where={"source": path})
