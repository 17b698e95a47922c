"""Change documents' metadata, without running the model."""

import argparse

from ..core.messages import count
from . import options, selection, terminal


def configure(parser: argparse.ArgumentParser) -> None:
    selection.configure(parser)
    parser.add_argument(
        "--set",
        metavar="JSON",
        type=options.json_object,
        action="append",
        help="""keys and their new values, like '{"acl": ["hr"]}'; repeatable""",
    )
    parser.add_argument("--unset", metavar="KEY", action="append", help="a key to remove; repeatable")


def run(args: argparse.Namespace) -> int:
    from ..index import Index

    values = {key: value for given in args.set or () for key, value in given.items()}
    if not values and not args.unset:
        raise ValueError("say what to change: give --set or --unset")
    with Index(args.index, create=False) as index:
        ids, where, missing = selection.select(index, args, "update")
        updated = index.update(ids, where=where, set=values or None, unset=args.unset)
    if args.json:
        terminal.emit({"updated": updated, "missing": missing})
    else:
        terminal.say(f"Updated {count(updated, 'document')}.")
    return 1 if missing else 0  # a misspelt id would leave an old access list in force
