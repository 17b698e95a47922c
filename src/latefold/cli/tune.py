"""Try other shapes of the encoding on a sample, name the knee, and apply it on request."""

import argparse

from ..core.extras import require
from . import measuring, terminal

_AXES = ("repetitions", "buckets", "block")


def configure(parser: argparse.ArgumentParser) -> None:
    measuring.configure(parser)
    for name in _AXES:
        parser.add_argument(
            f"--{name}",
            type=int,
            nargs="+",
            metavar="N",
            help="the values to try (default: half, once and twice the current one)",
        )
    parser.add_argument(
        "--sample", type=int, default=2000, metavar="N", help="how many documents (default: 2000)"
    )
    parser.add_argument("--plot", type=measuring.output, metavar="FILE", help="draw a .png, .svg or .pdf")
    parser.add_argument("--apply", action="store_true", help="refold the index to the knee")


def run(args: argparse.Namespace) -> int:
    from ..evaluation import tune
    from ..retriever import Retriever

    if args.plot:
        require("matplotlib", extra="eval")
        if args.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"{args.plot}: a plot's name must end in .png, .svg or .pdf")
    queries, _ = measuring.queries_and_qrels(args)
    options = measuring.keywords(args) | {name: getattr(args, name) for name in (*_AXES, "sample", "apply")}
    with Retriever(args.index, model=args.model, create=False) as retriever, terminal.progress() as bars:
        task = bars.add_task("Trying shapes", total=None)
        tuning = tune(
            retriever,
            queries,
            progress=lambda done, of: bars.update(task, completed=done, total=of),
            **options,
        )
    measuring.show(tuning, as_json=args.json)
    if args.plot:
        tuning.plot(args.plot)
    if not args.apply and tuning.knee is not tuning.current:
        terminal.warn("Run this again with --apply to refold the index to it.")
    return 0
