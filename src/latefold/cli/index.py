"""Add files and folders to an index, skipping what has not changed."""

import argparse
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .. import readers
from ..core.messages import count, shorten
from ..readers import jsonl
from . import options, terminal

if TYPE_CHECKING:
    from ..ingest.intake import Progress
    from ..ingest.sync import SyncReport
    from ..ingest.sync_plan import SyncPlan
    from ..retriever import Retriever


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", help=f"a folder, or a file ({', '.join(readers.ENDINGS)})"
    )
    options.add_model(parser)
    parser.add_argument(
        "--token-bits", type=int, metavar="N", help="bits for each stored number (default: 8)"
    )
    parser.add_argument(
        "--pool", type=int, choices=(1, 2, 3), help="with an image model, divide a page's vectors by this"
    )
    parser.add_argument(
        "--passage-length", type=int, metavar="N", help="tokens in a new index's passages (default: 300)"
    )
    parser.add_argument("--prefix", default="", help="put this before every id, to keep collections apart")
    parser.add_argument(
        "--prune", action="store_true", help="delete documents that came from these paths and are gone"
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="index on the running Ray cluster at HOST:PORT")
    parser.add_argument("--workers", type=int, metavar="N", help="with --ray (default: as many as fit)")
    table = parser.add_argument_group("columns of CSV, TSV and Parquet").add_argument
    table(
        "--id-column", metavar="NAME", help="the ids (default: _id or id; with neither, or '', row numbers)"
    )
    table("--text-column", metavar="NAME", action="append", help="repeatable (default: title and text)")
    table("--metadata-column", metavar="NAME", action="append", help="repeatable (default: all the others)")
    table("--vectors-column", metavar="NAME", help="precomputed token vectors, in Parquet")


def run(args: argparse.Namespace) -> int:
    from .. import cluster
    from ..ingest.sync import SyncReport, add_records, reads_pages, sync
    from ..ingest.sync_plan import SyncPlan

    if args.ray is not None:
        cluster.check_shared(args.index)
        cluster.find_head(args.ray)
    elif args.workers is not None:
        raise ValueError("--workers counts a cluster's workers: give --ray too")
    pages = reads_pages(args.index, args.model)
    if pages and args.ray:
        raise ValueError("--ray indexes text, and this model reads pages: leave --ray out")
    if not pages and args.pool not in (None, 1):
        raise ValueError("--pool is for an image model's pages: leave it out, or give such a --model")

    roots = [readers.locate(path) for path in args.paths]
    if any(map(jsonl.is_export, roots)):
        return _index_exports(args, roots, pages)
    columns = readers.Columns(
        args.id_column, args.text_column or (), args.metadata_column, args.vectors_column
    )
    plan = SyncPlan(roots, args.prefix, columns, pages, notify=terminal.warn, on_error=terminal.fail)
    with terminal.progress() as bars:
        plan.scan(partial(bars.track, description="Reading"))
    try:
        retriever = _open(args, create=plan.documents > 0)
    except FileNotFoundError:
        if plan.documents:
            raise
        if plan.failed:
            return _show(args, SyncReport(), 0, plan.empty, plan.failed)
        raise ValueError(f"found nothing to index in {', '.join(args.paths)}") from None
    with retriever, terminal.progress() as bars:
        progress = partial(bars.advance, bars.add_task("Indexing", total=plan.characters + plan.tokens))
        add = partial(_add_on_ray, args) if args.ray else add_records
        report = sync(retriever, plan, prune=args.prune, vectors_model=args.model, progress=progress, add=add)
        total = len(retriever)
    return _show(args, report, total, plan.empty, plan.failed)


def _open(args: argparse.Namespace, *, create: bool) -> "Retriever":
    from ..retriever import Retriever

    settings = {"model": args.model, "pool": args.pool, "token_bits": args.token_bits}
    return Retriever(args.index, create=create, passage_length=args.passage_length, **settings)


def _index_exports(args: argparse.Namespace, files: list[Path], pages: bool) -> int:
    from ..ingest.exports import ExportPlan
    from ..ingest.sync import SyncReport

    if args.prune or args.ray or not all(map(jsonl.is_export, files)):
        raise ValueError("an export is indexed on its own: leave out other paths, --prune and --ray")
    if pages:
        raise ValueError("an export holds text, and this model reads pages: index the pages' own files")
    plan = ExportPlan(list(dict.fromkeys(files)), args.prefix)
    plan.scan()
    if not plan.documents:
        raise ValueError("no document of this export has text; latefold backup copies an index of vectors")
    with _open(args, create=True) as retriever, terminal.progress() as bars:
        indexed = plan.add(retriever, partial(bars.advance, bars.add_task("Indexing", total=plan.characters)))
        total = len(retriever)
    for id in plan.without_text:
        terminal.fail(f"left out {shorten(id)!r}, which has no text: add its vectors again")
    _show(args, SyncReport(indexed, plan.documents - indexed), total, plan.without_text, {})
    return 1 if plan.without_text else 0


def _add_on_ray(args: argparse.Namespace, _: object, plan: "SyncPlan", progress: "Progress") -> int:
    from .. import cluster

    if not plan.characters:
        return 0
    with redirect_stdout(sys.stderr), cluster.connect(args.ray):  # Ray prints its workers' status
        documents = cluster.read(plan.files, prefix=plan.prefix, columns=plan.columns)
        settings = {"model": args.model, "passage_length": args.passage_length, "workers": args.workers}
        return cluster.index(args.index, documents, progress=progress, **settings)


def _show(
    args: argparse.Namespace, report: "SyncReport", total: int, empty: list[str], failed: dict[Path, str]
) -> int:
    """Print the outcome, and return the exit status."""
    from ..stores import shown

    if report.kept:
        terminal.warn(f"Kept {count(report.kept, 'document')} that these paths no longer hold; see --prune")
    if args.json:
        terminal.emit(
            {
                "indexed": report.indexed,
                "unchanged": report.unchanged,
                "deleted": report.deleted,
                "empty": empty,
                "failed": [{"source": path, "error": error} for path, error in failed.items()],
                "documents": total,
            }
        )
    else:
        rest = {"unchanged": report.unchanged, "empty": len(empty), "deleted": report.deleted}
        notes = "".join(f", {number:,} {label}" for label, number in rest.items() if number)
        terminal.say(
            f"Indexed {count(report.indexed, 'document')}{notes}. {shown(args.index)} holds {total:,}."
        )
        if failed:
            terminal.say(f"Left out {count(len(failed), 'file')}: {', '.join(map(shorten, failed))}")
    return 1 if failed else 0
