"""Find the documents that best answer a question."""

import argparse

from rich.padding import Padding
from rich.text import Text

from ..core.messages import shorten
from . import options, terminal
from .terminal import escape


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUESTION")
    parser.add_argument("-k", type=int, default=10, metavar="N", help="how many hits (default: 10)")
    options.add_where(parser)
    parser.add_argument(
        "--recall",
        type=float,
        default=0.95,
        metavar="R",
        help="the share of the exact best hits to find; 1 scores every document (default: 0.95)",
    )
    parser.add_argument(
        "--hybrid", action="store_true", help="also rank by the question's words (BM25), and fuse the ranks"
    )
    parser.add_argument(
        "--explain", action="store_true", help="show each query token's best match and its share of the score"
    )
    options.add_model(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    from ..retriever import Retriever
    from .explanations import explanation, shading, table
    from .snippets import snippet

    with (
        Retriever(args.index, model=args.model, create=False, device=args.device) as retriever,
        terminal.progress() as bars,
    ):
        bars.add_task("Loading the model", total=None)
        hits = retriever.search(args.query, args.k, recall=args.recall, where=args.where, hybrid=args.hybrid)
        alignments = retriever.explain(args.query, hits) if args.explain or not args.json else []
        maps = retriever.heatmaps(args.query, hits) if args.explain else [None] * len(hits)

    if args.json:
        fields = ("id", "score", "text", "metadata")
        rows = [{field: getattr(hit, field) for field in fields} for hit in hits]
        for row, alignment in zip(rows, alignments, strict=False):
            row["explanation"] = explanation(args.query, row["text"], alignment)
        for row, heat in zip(rows, maps, strict=True):
            if heat is not None:
                row["heatmap"] = heat.astype(float).round(3).tolist()
        terminal.emit({"hits": rows})
        return 0
    if not hits:
        terminal.say("No hits.")
    console = terminal.console()
    for rank, (hit, alignment, heat) in enumerate(zip(hits, alignments, maps, strict=True), 1):
        name = escape(shorten(hit.id))
        title = escape(" ".join(str(hit.metadata.get("title", "")).split())[:100])
        score = f"{hit.score:.{4 if args.hybrid else 2}f}"
        heading = Text.assemble(f"{rank}. ", (name, "bold cyan"), (f"  {score}  ", "dim"), title)
        heading.rstrip()
        terminal.say(heading)
        if hit.text:
            body = snippet(hit.text, alignment, styled=console.color_system is not None)
            console.print(Padding(body, (0, 0, 0, 3), expand=False))
        if args.explain:
            matches = table(explanation(args.query, hit.text, alignment))
            console.print(Padding(matches, (1, 0, 0, 3), expand=False))
        if heat is not None:
            console.print(Padding(shading(heat), (1, 0, 0, 3), expand=False))
        console.line()
    return 0
