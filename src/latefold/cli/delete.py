"""Delete documents by id, by the file or folder that they came from, or by a filter."""

import argparse

from ..core.messages import count
from . import selection, terminal

configure = selection.configure


def run(args: argparse.Namespace) -> int:
    from ..index import Index
    from ..stores import shown

    with Index(args.index, create=False) as index:
        ids, where, missing = selection.select(index, args, "delete")
        deleted, total = index.delete(ids, where=where), len(index)
    if args.json:
        terminal.emit({"deleted": deleted, "missing": missing, "documents": total})
    else:
        terminal.say(f"Deleted {count(deleted, 'document')}. {shown(args.index)} holds {total:,}.")
    return 0
