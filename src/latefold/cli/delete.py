"""Delete documents by id, by the file or folder that they came from, or by a filter."""

import argparse
import os

from ..core.messages import count, shorten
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
        sources.forget(index, paths := sources.located(named))
        followed = index.sources
    for path in filter(os.path.exists, paths if deleted else ()):
        if folder := sources.nearest(path, followed):
            terminal.warn(
                f"{shorten(path)} will be indexed again with {shorten(folder)}: move it away, or --exclude it"
            )
    if args.json:
        terminal.emit({"deleted": deleted, "missing": missing, "documents": total})
    else:
        terminal.say(f"Deleted {count(deleted, 'document')}. {shown(args.index)} holds {total:,}.")
    return 0
