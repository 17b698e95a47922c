"""Delete documents by id, by the file or folder that they came from, or by a filter."""

import argparse
import os

from ..core.messages import count
from . import selection, terminal

configure = selection.configure


def run(args: argparse.Namespace) -> int:
    from ..index import Index
    from ..ingest import sources
    from ..stores import shown

    with Index(args.index, create=False) as index:
        ids, where, missing = selection.select(index, args, "delete")
        deleted, total = index.delete(ids, where=where), len(index)
        # Or the next sync would bring them back.
        named = [args.source] if args.source else list(filter(os.path.isfile, args.ids))
        sources.forget(index, sources.located(named))
    if args.json:
        terminal.emit({"deleted": deleted, "missing": missing, "documents": total})
    else:
        terminal.say(f"Deleted {count(deleted, 'document')}. {shown(args.index)} holds {total:,}.")
    return 0
