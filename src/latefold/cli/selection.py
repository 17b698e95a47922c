"""How `delete` and `update` are told which documents to change."""

import argparse
from typing import TYPE_CHECKING, Any, NamedTuple

from . import options, terminal

if TYPE_CHECKING:
    from ..index import Index


class Selection(NamedTuple):
    ids: set[str] | None
    where: dict[str, Any] | None
    missing: list[str]  # the arguments that stand for no document


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ids", metavar="ID", nargs="*", help="an id, or a file's path for all that came from it"
    )
    parser.add_argument("--source", metavar="PATH", help="everything from this file or folder")
    options.add_where(parser)


def select(index: "Index", args: argparse.Namespace, verb: str) -> Selection:
    from ..ingest.sources import located, source_filter

    if [bool(args.ids), bool(args.source), bool(args.where)].count(True) != 1:
        raise ValueError(f"say what to {verb} in one way: ids, --source, or a --where that is not empty")
    if not args.ids:
        return Selection(None, args.where or source_filter(*located(args.source)), [])
    found = {given: _resolve(index, given) for given in args.ids}
    missing = [given for given, ids in found.items() if not ids]
    for id in missing:
        terminal.warn(f"No document has the id {id!r}")
    return Selection({id for ids in found.values() for id in ids}, None, missing)


def _resolve(index: "Index", given: str) -> list[str]:
    """The ids that an argument stands for. It is tried as an id, then as a path, then as a source file."""
    from ..readers import locate

    if given in index:
        return [given]
    path = str(locate(given))
    return [path] if path in index else index.ids(where={"source": path})
