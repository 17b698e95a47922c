"""Find the documents that best answer a question."""

import argparse

from rich.padding import Padding
from rich.text import Text

from ..core.messages import shorten
from . import options, terminal
from .terminal import escape

_OPTIONS = ("recall", "where", "hybrid", "per_document", "group_by", "context", "offset", "min_score")
_PARTS = ("page", "slide", "message", "sheet", "row")  # named beside an id that does not tell them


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
    parser.add_argument("--hybrid", action="store_true", help="also score by the question's words (BM25)")
    parser.add_argument(
        "--per-document", type=int, default=1, metavar="N", help="passages from one document (default: 1)"
    )
    parser.add_argument("--group-by", metavar="KEY", help="apply --per-document to each value of this key")
    parser.add_argument(
        "--context", type=int, default=0, metavar="N", help="show this many passages on each side of a hit"
    )
    parser.add_argument("--offset", type=int, default=0, metavar="N", help="skip the hits of earlier pages")
    parser.add_argument("--min-score", type=float, metavar="S", help="drop the hits that score less")
    parser.add_argument(
        "--explain", action="store_true", help="show each query token's best match and its share of the score"
    )
    options.add_model(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    from ..retriever import Retriever
    from .explanations import explanation, shading, table
    from .snippets import snippet, threshold

    with (
        Retriever(args.index, model=args.model, create=False, device=args.device) as retriever,
        terminal.progress() as bars,
    ):
        bars.add_task("Loading the model", total=None)
        hits = retriever.search(args.query, args.k, **{name: getattr(args, name) for name in _OPTIONS})
        alignments = retriever.explain(args.query, hits) if args.explain or not args.json else []
        maps = retriever.heatmaps(args.query, hits) if args.explain else [None] * len(hits)

    if args.json:
        fields = ("id", "score", "text", "metadata", "passage", "headings", "context")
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
    console, least = terminal.console(), threshold(alignments)
    for rank, (hit, alignment, heat) in enumerate(zip(hits, alignments, maps, strict=True), args.offset + 1):
        name = escape(shorten(hit.id))
        title = escape(" ".join(str(hit.metadata.get("title", "")).split())[:100])
        parts = [part for part in _PARTS if part in hit.metadata and f"{part}=" not in hit.id]
        place = escape("".join(f"  {part} {hit.metadata[part]!s:.40}" for part in parts))
        score = f"  {hit.score:.2f}  ", "dim"
        heading = Text.assemble(f"{rank}. ", (name, "bold cyan"), (place, "cyan"), score, title)
        heading.rstrip()
        terminal.say(heading)
        if hit.headings:
            console.print(Padding(Text(escape(" > ".join(hit.headings)), "cyan"), (0, 0, 0, 3), expand=False))
        if hit.context:
            whole = "\n".join(map(escape, hit.context.strip().expandtabs(4).splitlines()))
            console.print(Padding(Text(whole), (0, 0, 0, 3), expand=False))
        elif hit.text:
            body = snippet(hit.text, alignment, least, styled=console.color_system is not None)
            console.print(Padding(body, (0, 0, 0, 3), expand=False))
        if args.explain:
            matches = table(explanation(args.query, hit.text, alignment))
            console.print(Padding(matches, (1, 0, 0, 3), expand=False))
        if heat is not None:
            console.print(Padding(shading(heat), (1, 0, 0, 3), expand=False))
        console.line()
    return 0
