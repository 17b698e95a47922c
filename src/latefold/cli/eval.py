"""Measure an index's recall, relevance, latency and size."""

import argparse
from contextlib import nullcontext
from pathlib import Path

from . import measuring, options, terminal


def configure(parser: argparse.ArgumentParser) -> None:
    measuring.configure(parser)
    options.add_device(parser)
    parser.add_argument("--qrels", type=Path, metavar="FILE", help="judgments, in BEIR's or TREC's form")
    parser.add_argument("--candidates", type=int, metavar="N", help="fix the shortlist's length")
    parser.add_argument(
        "--originals",
        type=Path,
        metavar="NPZ",
        help="the vectors that were added, by id, to measure against float MaxSim",
    )
    parser.add_argument("--save-run", type=measuring.output, metavar="FILE", help="write a TREC run file")
    parser.add_argument(
        "--save-qrels", type=measuring.output, metavar="FILE", help="write TREC judgments to match the run"
    )


def run(args: argparse.Namespace) -> int:
    from ..evaluation import evaluate
    from ..readers.qrels import read_qrels
    from ..readers.vectors import read_vectors
    from ..retriever import Retriever

    queries, qrels = measuring.queries_and_qrels(args)
    if args.qrels:
        qrels = read_qrels(args.qrels)
    if args.save_qrels and not qrels:
        raise ValueError("--save-qrels needs judgments: give a BEIR folder or --qrels")
    with (
        Retriever(args.index, model=args.model, create=False, device=args.device) as retriever,
        read_vectors(args.originals) if args.originals else nullcontext() as originals,
        terminal.progress() as bars,
    ):
        bars.add_task("Measuring", total=None)
        report = evaluate(
            retriever,
            queries,
            qrels=qrels,
            originals=originals,
            candidates=args.candidates,
            **measuring.keywords(args),
        )
    measuring.show(report, as_json=args.json)
    if args.save_run:
        report.write_run(args.save_run)
    if args.save_qrels:
        report.write_qrels(args.save_qrels)
    return 0
