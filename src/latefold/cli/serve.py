"""Serve an index over HTTP, with a search page."""

import argparse
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from ..core.extras import require
from ..core.messages import count, shorten
from . import options, terminal

if TYPE_CHECKING:
    from ..ingest.sync_report import SyncReport
    from ..retriever import Retriever

_CLOSING = 3  # seconds for closing the index, after the requests' grace period


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=int, default=8000, metavar="N", help="0 takes a free one (default: 8000)"
    )
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="any but a loopback address needs a key in LATEFOLD_API_KEY (default: 127.0.0.1)",
    )
    writes = parser.add_mutually_exclusive_group()
    writes.add_argument("--create", action="store_true", help="make the index if there is none")
    writes.add_argument("--read-only", action="store_true", help="refuse to add, update and delete")
    parser.add_argument("--no-model", action="store_true", help="take only vectors, and load no model")
    parser.add_argument("--watch", action="store_true", help="keep the index in step with its folders")
    parser.add_argument(
        "--prune", action="store_true", help="with --watch, delete the documents of lost files"
    )
    options.add_model(parser)
    options.add_pool(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    if args.model and args.no_model:
        raise ValueError("give --model or --no-model, not both")
    if args.pool and args.no_model:
        raise ValueError("--pool is for the vectors that the model makes: leave --no-model out")
    if args.watch and args.no_model:
        raise ValueError("--watch indexes files with the model: leave --no-model out")
    if args.prune and not args.watch:
        raise ValueError("--prune is for the files that are watched: give --watch too")
    if args.watch:
        require("watchfiles", extra="files")

    from ..retriever import Retriever
    from ..server import create_app, listen, serve, url
    from ..server.guard import KEY_VARIABLE
    from ..stores import shown

    key = os.environ.get(KEY_VARIABLE)
    with (
        listen(args.host, args.port, key) as listener,
        Retriever(
            args.index, model=args.model, pool=args.pool, create=args.create, device=args.device
        ) as retriever,
    ):
        text = retriever.model_name and not args.no_model
        with terminal.progress() as bars:
            bars.add_task("Loading the model" if text else "Opening the index", total=None)
            app = create_app(
                retriever, text=False if args.no_model else None, api_key=key, read_only=args.read_only
            )
        if args.json:
            terminal.emit({"url": url(listener), "documents": len(retriever)})
        else:
            documents = count(len(retriever), "document")
            terminal.say(f"Serving {shown(args.index)}, {documents}, at {url(listener)} (Ctrl-C stops it)")
        sys.stdout.flush()
        # uvicorn raises the signal again when it is done. Unhandled, that would skip closing the index.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        with _watching(retriever, args.prune) if args.watch else nullcontext():
            try:
                serve(app, listener)
            except (SystemExit, KeyboardInterrupt) as stop:
                # A thread that is still at work cannot be stopped. What it has not committed was never
                # acknowledged, and the index survives a crash at any point.
                status = 130 if isinstance(stop, KeyboardInterrupt) else 0
                deadline = threading.Timer(_CLOSING, os._exit, [status])
                deadline.daemon = True
                deadline.start()
                raise
    return 0


@contextmanager
def _watching(retriever: "Retriever", prune: bool) -> Iterator[None]:
    """Sync on another thread, and report on standard error."""
    from ..ingest.watching import watch

    def on_report(report: "SyncReport") -> None:
        for path, error in report.failed.items():
            terminal.fail(f"{shorten(path)}: {error}")
        if report.kept:
            terminal.warn(f"Kept {count(report.kept, 'document')} that no file holds now; see --prune")
        for line in (*report.notices(), report.summary()):
            terminal.warn(line)

    if not retriever.index.sources:
        terminal.warn("This index has no folders to watch yet: add one with latefold index")
    stop = threading.Event()
    thread = threading.Thread(target=watch, args=(retriever, stop, on_report), kwargs={"prune": prune})
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
