"""Verifying an index, and copying one while it is in use."""

import shutil
import uuid
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ...core.errors import damaged
from ..disk import sync
from .snapshot import Snapshot
from .storage import Folder
from .transaction import Transaction


def check(path: Path) -> None:
    """Read the folder afresh, and verify all of it."""
    with closing(Folder(path, create=False)) as folder:
        snapshot = folder.current()  # this verifies the manifest, the deletions and the trained state
        folder.verify()
        seen: set[str] = set()
        for live in snapshot.segments if snapshot else ():
            live.check()
            seen.update(map(live.segment.id, live.select(None)))
        if snapshot and len(seen) != sum(live.documents for live in snapshot.segments):
            raise damaged(path, "two of its documents have one id")


def backup(snapshot: Snapshot, target: Path) -> None:
    """Copy one commit. Its files stay mapped even if a writer removes them, so no writer has to wait.

    The copy is made beside `target` and renamed, so that one which exists is whole.
    """
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise ValueError(f"{target} is in use: a backup needs a new or empty folder")
    partial = target.with_name(f"{target.name}.partial-{uuid.uuid4().hex[:8]}")
    try:
        with closing(Folder(partial, create=True)) as folder, folder.writing():
            folder.commit(empty := Snapshot(replace(snapshot.settings, trained_file=None)), {}, {})
            with Transaction(folder, empty, None) as transaction:
                transaction.settings, transaction.trained = snapshot.settings, snapshot.trained
                for live in snapshot.segments:
                    transaction.copy(live)
                transaction.commit()
        partial.rename(target)
        sync(target.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
