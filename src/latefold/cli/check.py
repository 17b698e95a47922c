"""Verify everything in an index against its checksums."""

import argparse

from . import terminal


def run(args: argparse.Namespace) -> int:
    from ..index import Index

    with Index(args.index, create=False) as index:
        index.check()
        count = len(index)
    if args.json:
        terminal.emit({"sound": True, "documents": count})
    else:
        terminal.say(f"The index is sound. Documents: {count:,}")
    return 0
