"""Put another engine's candidates in order, best first. It needs no index."""

import argparse
from pathlib import Path

from ..core.text import is_blank
from . import terminal

TAKES_INDEX = False


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUESTION")
    parser.add_argument("file", metavar="FILE", type=Path, help="text, with a candidate on each line")
    parser.add_argument("-k", type=int, metavar="N", help="how many to print (default: all)")
    parser.add_argument("--model", help="a Hugging Face name or a folder (default: ColBERTv2)")


def run(args: argparse.Namespace) -> int:
    from .. import readers
    from ..retriever import Retriever

    with readers.errors_naming(args.file):
        lines = args.file.read_text(encoding="utf-8-sig").split("\n")
    candidates = [(number, line) for number, line in enumerate(lines, 1) if not is_blank(line)]
    with Retriever(model=args.model) as retriever, terminal.progress() as bars:
        bars.add_task("Reranking", total=None)
        ranked = retriever.rerank(args.query, [line for _, line in candidates], args.k)
    rows = [{"line": candidates[at][0], "score": score, "text": candidates[at][1]} for at, score in ranked]
    if args.json:
        terminal.emit({"results": rows})
    else:
        for row in rows:
            terminal.say(f"{row['score']:.2f}  {row['line']}: {row['text']}")
    return 0
