"""Add files and folders to an index, skipping what has not changed."""

import argparse
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING

from .. import readers
from ..ingest.file_keys import with_user_keys
from . import options, pages, precomputed, terminal
from .survey import Survey, list_files, missing, refuse_overwrites
from .terminal import count, short

if TYPE_CHECKING:
    from ..retriever import Retriever

Progress = Callable[[int], None]

# Characters to a commit. An interrupted run loses no more than this: under a minute on a small CPU.
COMMIT = 100_000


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
    if args.ray is None:
        if args.workers is not None:
            raise ValueError("--workers counts a cluster's workers: give --ray too")
        return _run(args, _add)
    from .. import cluster

    cluster.check_shared(args.index)
    cluster.find_head(args.ray)
    return _run(args, partial(_add_on_ray, args))


def _add(retriever: "Retriever", survey: Survey, progress: Progress) -> int:
    from ..ingest.intake import batched_by_size

    if survey.pages:
        return pages.add(retriever, survey.records(), progress)
    read = batched_by_size(survey.records(), COMMIT)
    batches = (zip(*with_user_keys(retriever.index, batch), strict=True) for batch in read)
    return sum(
        retriever.add(ids, texts, metadata=fields, progress=progress) for ids, texts, fields in batches
    )


def _add_on_ray(args: argparse.Namespace, _: "Retriever", survey: Survey, progress: Progress) -> int:
    from .. import cluster

    if not survey.characters:
        return 0
    with redirect_stdout(sys.stderr), cluster.connect(args.ray):  # Ray prints news of its workers
        documents = cluster.read(survey.files, prefix=survey.prefix, columns=survey.columns)
        return cluster.index(args.index, documents, model=args.model, workers=args.workers, progress=progress)


def _run(args: argparse.Namespace, add: Callable[["Retriever", Survey, Progress], int]) -> int:
    from ..ingest.intake import changed_documents
    from ..retriever import Retriever

    roots = [readers.locate(path) for path in args.paths]
    columns = readers.Columns(
        args.id_column, args.text_column or (), args.metadata_column, args.vectors_column
    )
    survey = Survey(args.prefix, columns, pages.wanted(args))
    with terminal.progress() as bars:
        for path in bars.track(list_files(roots, survey), description="Reading"):
            survey.add(path)
    for id in survey.empty:
        terminal.warn(f"Skipped the empty document {short(id)!r}")
    documents = len(survey.sources) - len(survey.empty)

    try:
        retriever = Retriever(
            args.index, model=args.model, pool=args.pool, token_bits=args.token_bits, create=documents > 0
        )
    except FileNotFoundError:
        if documents:
            raise
        if survey.failed:
            return _report(args, survey, 0, 0, 0)
        raise ValueError(f"found nothing to index in {', '.join(args.paths)}") from None
    with retriever, terminal.progress() as bars:
        refuse_overwrites(retriever.index, survey, roots if args.prune else [])
        if survey.widths:
            precomputed.admit(retriever, survey.widths, model=args.model, with_text=survey.characters > 0)
        progress = partial(bars.advance, bars.add_task("Indexing", total=survey.characters + survey.tokens))
        written = add(retriever, survey, progress)
        for path in survey.vector_files:
            read = with_user_keys(retriever.index, survey.documents(path))
            written += retriever.index.put(changed_documents(retriever.index, read, progress))
        stale, gone = missing(retriever.index, roots, survey)
        # An emptied document must not live on under its old text, nor a shortened file's last pages.
        deleted = retriever.delete(survey.empty + stale + (gone if args.prune else []))
        total = len(retriever)

    if gone and not args.prune:
        terminal.warn(f"Kept {count(len(gone), 'document')} that these paths no longer hold; see --prune")
    return _report(args, survey, written, deleted, total)


def _report(args: argparse.Namespace, survey: Survey, written: int, deleted: int, total: int) -> int:
    from ..stores import shown

    documents = len(survey.sources) - len(survey.empty)
    if args.json:
        terminal.emit(
            {
                "indexed": written,
                "unchanged": documents - written,
                "deleted": deleted,
                "empty": survey.empty,
                "failed": [{"source": path, "error": error} for path, error in survey.failed.items()],
                "documents": total,
            }
        )
    else:
        rest = {"unchanged": documents - written, "empty": len(survey.empty), "deleted": deleted}
        notes = "".join(f", {number:,} {label}" for label, number in rest.items() if number)
        terminal.say(f"Indexed {count(written, 'document')}{notes}. {shown(args.index)} holds {total:,}.")
        if survey.failed:
            names = ", ".join(short(str(path)) for path in survey.failed)
            terminal.say(f"Left out {count(len(survey.failed), 'file')}: {names}")
    return 1 if survey.failed else 0
