"""Bring an index in step with files and folders."""

import argparse
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.extras import require
from ..core.messages import count, shorten
from . import options, terminal

if TYPE_CHECKING:
    from ..ingest.intake import Progress
    from ..ingest.source_file import SourceFile
    from ..ingest.sync_plan import StepProgress
    from ..ingest.sync_report import SyncReport
    from ..retriever import Retriever


def configure(parser: argparse.ArgumentParser) -> None:
    paths = parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="+",
        default=[],
        help="a folder or a file (default: all that the index remembers)",
    )
    paths.required = False  # with nargs="*", argparse would refuse paths that follow an option
    options.add_model(parser)
    parser.add_argument(
        "--token-bits", type=int, metavar="N", help="bits for each stored number (default: 8)"
    )
    options.add_pool(parser)
    parser.add_argument(
        "--passage-length", type=int, metavar="N", help="tokens in a new index's passages (default: 300)"
    )
    parser.add_argument("--prefix", help="put this before every id, to keep collections apart")
    parser.add_argument(
        "--prune", action="store_true", help="delete documents that came from these paths and are gone"
    )
    parser.add_argument(
        "--exclude",
        metavar="PATTERN",
        action="append",
        help="leave out paths, as .gitignore does; repeatable",
    )
    parser.add_argument(
        "--metadata",
        metavar="KEY=VALUE",
        type=options.key_value,
        action="append",
        help="set this on every document; repeatable",
    )
    parser.add_argument("--watch", action="store_true", help="keep the index up to date until Ctrl-C")
    parser.add_argument("--ray", metavar="ADDRESS", help="index on the running Ray cluster at HOST:PORT")
    parser.add_argument("--workers", type=int, metavar="N", help="with --ray (default: as many as fit)")
    table = parser.add_argument_group("columns of tables").add_argument
    table(
        "--id-column", metavar="NAME", help="the ids (default: _id or id; with neither, or '', row numbers)"
    )
    table("--text-column", metavar="NAME", action="append", help="repeatable (default: title and text)")
    table("--metadata-column", metavar="NAME", action="append", help="repeatable (default: all the others)")
    table("--vectors-column", metavar="NAME", help="precomputed token vectors, in Parquet")


def run(args: argparse.Namespace) -> int:
    from .. import cluster, models
    from ..index import Index
    from ..ingest import sources
    from ..ingest.survey import Survey
    from ..ingest.sync import Sync
    from ..ingest.sync_plan import SyncPlan
    from ..ingest.sync_report import SyncReport
    from ..readers import jsonl

    if args.ray is not None:
        cluster.check_shared(args.index)
        cluster.find_head(args.ray)
    elif args.workers is not None:
        raise ValueError("--workers counts a cluster's workers: give --ray too")
    if args.watch:
        require("watchfiles", extra="files")
    paths, choices = sources.located(args.paths), _choices(args)

    # These are `Retriever.sync`'s steps, taken apart so that no index is made when there is nothing for it.
    with ExitStack() as stack:
        try:
            index = stack.enter_context(Index(args.index, create=False))
        except FileNotFoundError as error:
            if not paths:
                raise ValueError(f"{error}; to make one, name files or folders after it") from None
            index = None
        pages = models.reads_pages(None if index is None else index.model, args.model)
        if pages and args.ray:
            raise ValueError("--ray indexes text, and this model reads pages: leave --ray out")
        if any(jsonl.is_export(Path(path)) for path in paths):
            return _index_exports(args, list(map(Path, paths)), pages)
        with _steps() as progress:
            survey = Survey(index, paths, choices, pages=pages, prune=args.prune)
            plan = stack.enter_context(closing(SyncPlan(survey, progress)))
            _warn(plan.report, SyncReport())  # before the slow work
            retriever, shown = None, deepcopy(plan.report)
            if index is not None or plan.documents or args.watch:
                retriever = stack.enter_context(_open(args))
                Sync(retriever, plan).run(args.model, elsewhere=partial(_on_ray, args) if args.ray else None)
        if retriever is None and not plan.report.failed:
            raise ValueError(f"found nothing to index in {', '.join(args.paths)}")
        status = _show(args, plan.report, 0 if retriever is None else len(retriever), shown)
        if args.watch and retriever is not None:
            _watch(args, retriever, plan.report)
            return 0
        return status


def _choices(args: argparse.Namespace) -> dict[str, Any]:
    from ..ingest import sources
    from ..readers import Columns

    chosen = args.id_column, args.text_column, args.metadata_column, args.vectors_column
    columns = None
    if any(each is not None for each in chosen):
        columns = Columns(chosen[0], list(filter(None, chosen[1] or ())), *chosen[2:])
    metadata = args.metadata and {key: value for pair in args.metadata for key, value in pair.items()}
    return sources.given(args.prefix, columns, args.exclude or (), metadata)


@contextmanager
def _steps() -> Iterator["StepProgress"]:
    """A bar for each step of a sync."""
    with terminal.progress() as bars:
        task = cache(bars.add_task)
        yield lambda step, done, total: bars.update(task(step), completed=done, total=total)


def _watch(args: argparse.Namespace, retriever: "Retriever", shown: "SyncReport") -> None:
    from ..ingest.watching import watch

    def on_report(report: "SyncReport") -> None:
        nonlocal shown
        if report.adds_to(shown):
            _show(args, report, len(retriever), shown)
        shown = report

    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    terminal.warn("Watching for changes (Ctrl-C stops it)")
    watch(retriever, stop, on_report, on_error=lambda error: terminal.fail(str(error)), prune=args.prune)


def _open(args: argparse.Namespace) -> "Retriever":
    from ..retriever import Retriever

    settings = {"model": args.model, "pool": args.pool, "token_bits": args.token_bits}
    return Retriever(args.index, passage_length=args.passage_length, **settings)


def _index_exports(args: argparse.Namespace, files: list[Path], pages: bool) -> int:
    from ..ingest.exports import ExportPlan
    from ..ingest.sync_report import SyncReport
    from ..readers import jsonl

    if args.prune or args.ray or args.watch or args.metadata or not all(map(jsonl.is_export, files)):
        raise ValueError(
            "an export is indexed on its own: leave out other paths, --prune, --watch, --metadata and --ray"
        )
    if pages:
        raise ValueError("an export holds text, and this model reads pages: index the pages' own files")
    plan = ExportPlan(list(dict.fromkeys(files)), args.prefix or "")
    plan.scan()
    if not plan.documents:
        raise ValueError("no document of this export has text; latefold backup copies an index of vectors")
    with _open(args) as retriever, terminal.progress() as bars:
        indexed = plan.add(retriever, partial(bars.advance, bars.add_task("Indexing", total=plan.characters)))
        total = len(retriever)
    for id in plan.without_text:
        terminal.fail(f"left out {shorten(id)!r}, which has no text: add its vectors again")
    report = SyncReport(indexed, plan.documents - indexed, empty=plan.without_text)
    _show(args, report, total, report)
    return 1 if plan.without_text else 0


def _on_ray(
    args: argparse.Namespace, files: list["SourceFile"], progress: "Progress", notify: Callable[[str], None]
) -> None:
    from .. import cluster

    with redirect_stdout(sys.stderr), cluster.connect(args.ray):  # Ray prints its workers' status
        settings = {"model": args.model, "passage_length": args.passage_length, "pool": args.pool}
        documents = cluster.read_planned(files)
        cluster.index(
            args.index, documents, workers=args.workers, progress=progress, notify=notify, **settings
        )


def _warn(report: "SyncReport", shown: "SyncReport") -> None:
    """Print the notices and failures that have not been shown yet."""
    for notice in report.notices():
        if notice not in shown.notices():
            terminal.warn(notice)
    for path, error in report.failed.items():
        if shown.failed.get(path) != error:
            terminal.fail(f"{shorten(path)}: {error}")


def _show(args: argparse.Namespace, report: "SyncReport", total: int, shown: "SyncReport") -> int:
    """Print the outcome, and return the exit status."""
    from ..stores import shown as location

    _warn(report, shown)
    if report.kept:
        terminal.warn(f"Kept {count(report.kept, 'document')} that these paths no longer hold; see --prune")
    if args.json:
        result = {name: value for name, value in vars(report).items() if name != "folders"}
        failed = [{"source": path, "error": error} for path, error in report.failed.items()]
        terminal.emit(result | {"failed": failed, "documents": total})
    else:
        terminal.say(f"{report.summary()} {location(args.index)} holds {total:,}.")
        if report.failed:
            names = ", ".join(map(shorten, sorted(report.failed)))
            terminal.say(f"Left out {count(len(report.failed), 'file')}: {names}")
    sys.stdout.flush()
    return 1 if report.failed else 0
