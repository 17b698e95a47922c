"""What `eval` and `tune` share: the queries to measure with, and how results are printed."""

import argparse
from pathlib import Path
from typing import Any

from . import options, terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "queries",
        metavar="QUERIES",
        nargs="?",
        type=Path,
        help="a BEIR folder, or a .jsonl, .txt or .npz file (default: probes made from stored documents)",
    )
    parser.add_argument("--split", default="test", help="a BEIR folder's split (default: test)")
    parser.add_argument("--drop-self", action="store_true", help="drop the hit whose id is the query's")
    parser.add_argument("-k", type=int, default=10, metavar="N", help="how many hits (default: 10)")
    parser.add_argument(
        "--recall", type=float, default=0.95, metavar="R", help="the recall to aim for (default: 0.95)"
    )
    parser.add_argument("--probes", type=int, default=200, metavar="N", help="how many probes (default: 200)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for all that is drawn at random")
    options.add_model(parser)


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("k", "recall", "drop_self", "probes", "seed")}


def queries_and_qrels(args: argparse.Namespace) -> tuple[dict[str, Any] | None, Any]:
    from ..readers.beir import read_beir
    from ..readers.queries import read_queries

    if args.queries is None:
        return None, None
    if not args.queries.exists():
        raise ValueError(f"{args.queries}: no such file or folder")
    if args.queries.is_dir():
        return read_beir(args.queries, args.split)
    return read_queries(args.queries), None


def output(text: str) -> Path:
    """A file to write. It is checked now, and not after minutes of measuring."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    return path


def show(result: Any, *, as_json: bool) -> None:
    if as_json:
        terminal.emit(result.as_dict())
    else:
        for line in str(result).splitlines():
            terminal.say(line)
