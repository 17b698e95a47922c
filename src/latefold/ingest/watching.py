"""Keep an index's remembered sources up to date, by syncing whenever something in their folders changes."""

import logging
import os
import threading
import time
from collections.abc import Callable, Container
from contextlib import closing, suppress
from typing import Any, Protocol

from ..core.extras import require
from ..index import Index
from .sync_report import SyncReport
from .walk import GITIGNORE, is_hidden

_QUIET = 200  # milliseconds without a change, after which a save is taken to be complete
_TICK = 1000  # milliseconds between looks at the list of sources, which another process may add to
_RETRY = 10  # seconds until a sync that failed is tried again
_RECHECK = 60  # seconds until a sync that nothing prompted: network disks and links' targets send no events


class Syncing(Protocol):
    """What watching needs of a `Retriever`."""

    index: Index

    def sync(self, *, prune: bool, progress: Any) -> SyncReport: ...


class _Stopped(Exception):
    pass


def _log(error: Exception) -> None:
    logging.getLogger("latefold").warning("latefold: cannot sync, and will try again: %s", error)


def watch(
    retriever: Syncing,
    stop: threading.Event,
    on_report: Callable[[SyncReport], None] = lambda report: None,
    *,
    on_error: Callable[[Exception], None] = _log,
    prune: bool = False,
) -> None:
    """Sync now and after each change, until `stop` is set. Other threads may search meanwhile.

    `on_report` is given the first report, and each that changed the index or has something new to say.
    After an error, such as a database that is down, it goes on.
    """
    watchfiles = require("watchfiles", extra="files")
    folders: set[str] = set()
    last: SyncReport | None = None

    def progress(*_: object) -> None:
        if stop.is_set():
            raise _Stopped

    def sync() -> set[str]:
        nonlocal last
        if not retriever.index.sources:
            return set()
        report = retriever.sync(prune=prune, progress=progress)
        if last is None or report.adds_to(last):
            on_report(report)
        last = report
        return set(report.folders)

    def follow() -> set[str]:
        """Watch the folders until the set of them changes. Each is watched alone, to pass ignored ones by."""
        due, paths = 0.0, retriever.index.sources.keys()
        events = watchfiles.watch(
            *filter(os.path.isdir, folders),
            watch_filter=lambda _, path: _matters(path, paths),
            step=_QUIET,
            stop_event=stop,
            rust_timeout=_TICK,
            yield_on_timeout=True,
            recursive=False,
            ignore_permission_denied=True,
        )
        with closing(events):
            for (
                changes
            ) in events:  # the first sync follows the start of watching, so that no change is missed
                if changes or time.monotonic() >= due or paths != retriever.index.sources.keys():
                    paths = retriever.index.sources.keys()
                    # A folder that was replaced by another of the same name must be watched anew.
                    if (found := sync()) != folders or any(path in folders for _, path in changes):
                        return found
                    due = time.monotonic() + _RECHECK
        return folders

    with suppress(_Stopped):
        while not stop.is_set():
            try:
                folders = follow() if folders else sync()
                if not folders:
                    stop.wait(_TICK / 1000)
            except (ValueError, OSError, ImportError) as error:
                on_error(error)
                folders = set()  # so that it still syncs if it is the watching that fails
                stop.wait(_RETRY)


def _matters(path: str, sources: Container[str]) -> bool:
    name = os.path.basename(path)
    return name == GITIGNORE or not is_hidden(name) or path in sources
