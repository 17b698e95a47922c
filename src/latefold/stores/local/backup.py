"""Verifying an index, and copying one while it is in use."""

import shutil
import uuid
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ...core.errors import damaged
from ..disk import sync
from . import list_policy
from .snapshot import Snapshot, sizes
from .storage import Folder
from .token_lists import TokenLists
from .transaction import Transaction


def check(path: Path) -> None:
    """Read the folder afresh, and verify all of it."""
    with closing(Folder(path, create=False)) as folder:
        snapshot = folder.current()  # this verifies the manifest, the deletions and the trained state
        folder.verify()
        if snapshot is None:
            return
        seen, rows = set[str](), sizes(snapshot.segments)
        for live in snapshot.segments:
            live.check()
            seen.update(map(live.segment.id, live.select(None)))
        for lists in snapshot.lists:
            lists.check(rows)
        for file in snapshot.build.files if snapshot.build else ():
            if file.name not in rows:
                file.verify()
        if len(seen) != sum(live.documents for live in snapshot.segments):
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
            with Transaction(folder, empty, None, prefers_lists=True) as transaction:
                transaction.settings, transaction.trained = snapshot.settings, snapshot.trained
                _copy(snapshot, transaction)
                transaction.commit()
        partial.rename(target)
        sync(target.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _copy(snapshot: Snapshot, transaction: Transaction) -> None:
    """Copy all but the deleted rows and replaced metadata. Token lists with deleted rows are built anew."""
    names = {}
    for live in snapshot.segments:
        live.check()
        if live.survivors is None and not (live.overlay and live.segment.is_encoded):
            file = (
                transaction.files.updated(live, transaction.settings.dim or 0)
                if live.overlay
                else transaction.files.copy(live.segment.data)
            )
            transaction.keep(file, live.partition)
            names[live.segment.name] = file.name
        else:
            transaction.rewrite(live)
            transaction.flush()
    for lists in snapshot.lists:
        if names.keys() >= set(lists.segments):
            lists.check(sizes(snapshot.segments))
            directory, *shards = (transaction.files.copy(file.data) for file in lists.files)
            segments = tuple(map(names.__getitem__, lists.segments))
            transaction.lists.append(TokenLists(directory, tuple(shards), segments, lists.dim))
    list_policy.finish_bulk_load(transaction)
