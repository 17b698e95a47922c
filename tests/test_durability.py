"""Nothing acknowledged is lost, and readers see each commit whole."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from latefold import Document, Encoder, Index, Passage
from latefold.cli import main
from latefold.stores.local.catalog import Catalog

IDS = list(map(str, range(40)))
QUERY = np.ones((2, 16))
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def commit(index, version):
    documents = np.random.default_rng(version).standard_normal((len(IDS), 3, 16))
    index.add(IDS, documents, metadata=[{"version": version}] * len(IDS))


def version(index):
    """The one commit that a search sees."""
    hits = index.search(QUERY, 100)
    assert sorted(hit.id for hit in hits) == sorted(IDS)
    (seen,) = {hit.metadata["version"] for hit in hits}
    return seen


def watch(index, last):
    seen = 0
    while seen < last:
        seen, before = version(index), seen
        assert seen >= before


def forked(work, *arguments):
    process = FORK.Process(target=work, args=arguments, daemon=True)
    process.start()
    return process


def succeeded(process):
    process.join(120)
    return process.exitcode == 0


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "index", threads=1) as opened:
        commit(opened, 0)
        version(opened)
        yield opened


@pytest.mark.parametrize("how", ["kill", "timer", "interrupt", "limit", "full"])
def test_an_interrupted_writer_loses_nothing(how):
    script = [sys.executable, Path(__file__).with_name("crashes.py"), how, "12"]
    if how == "full":
        alone = ["unshare", "--map-root-user", "--mount"]
        if not shutil.which("unshare") or subprocess.run([*alone, "true"]).returncode:
            pytest.skip("needs a mount namespace of its own")
        script = [*alone, *script]
    done = subprocess.run(script, capture_output=True, text=True, timeout=600)
    assert done.stdout.startswith("12 survived") and "add" in done.stdout, done.stderr


def test_files_then_the_folder_then_the_catalog_are_synced_before_anything_is_removed(index, monkeypatch):
    events, folder = [], index.store.path
    fsync, unlink, record = os.fsync, Path.unlink, Catalog.commit

    def synced(descriptor):
        status = os.fstat(descriptor)
        events.append("folder" if status.st_ino == folder.stat().st_ino else (status.st_ino, status.st_size))
        fsync(descriptor)

    def committed(catalog, *arguments):
        record(catalog, *arguments)
        synchronous = catalog._writer.use(lambda db: db.execute("PRAGMA synchronous").fetchone())
        assert synchronous == (2,)  # FULL: the log is synced at a commit
        events.append("catalog")

    monkeypatch.setattr(os, "fsync", synced)
    monkeypatch.setattr(Catalog, "commit", committed)
    monkeypatch.setattr(Path, "unlink", lambda path, **_: (events.append("remove"), unlink(path)))
    index.optimize()
    whole = {(file.stat().st_ino, file.stat().st_size) for file in folder.glob("*.latefold")}
    assert set(events[:2]) == whole and events[2:6] == ["folder", "catalog", "remove", "remove"]


def test_a_read_only_folder_is_searched_and_refuses_writes(index):
    def use(path):
        if os.geteuid() == 0:  # root may write anywhere
            os.setuid(65534)
        with Index(path) as opened:
            assert version(opened) == 0
            opened.check()
            with pytest.raises(PermissionError, match="read-only"):
                opened.delete(["1"])

    with tempfile.TemporaryDirectory() as parent:
        os.chmod(parent, 0o755)
        index.backup(copy := Path(parent, "copy"))
        copy.chmod(0o555)
        assert succeeded(forked(use, copy))


def test_threads_and_forked_workers_see_whole_commits(index):
    workers = [forked(watch, index, 15), forked(lambda: watch(Index(index.store.path), 15))]
    with ThreadPoolExecutor() as pool:
        watchers = [pool.submit(watch, index, 15) for _ in range(2)]
        for number in range(1, 16):
            commit(index, number)
        assert [watcher.result() for watcher in watchers] == [None, None]
    assert all(map(succeeded, workers))


def test_writers_take_turns(index):
    def add(name):
        for number in range(10):
            index.add([f"{name}{number}"], [QUERY])

    workers = [forked(add, name) for name in "ab"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(add, "cd"))
    assert all(map(succeeded, workers))
    assert set(index.ids()) == {*IDS, *(f"{name}{number}" for name in "abcd" for number in range(10))}


def test_a_generator_cannot_change_the_index_that_it_feeds(index):
    with pytest.raises(RuntimeError, match="generator"):
        index.add(["new"], (index.delete(["1"]) for _ in range(1)))
    assert version(index) == 0


def test_backups_of_a_live_index_are_whole(index, tmp_path):
    writer = forked(lambda: [commit(index, number) for number in range(1, 20)])
    for number in range(4):
        assert main(["backup", str(index.store.path), str(tmp_path / str(number))]) == 0
        with Index(tmp_path / str(number)) as copy:
            assert version(copy) in range(20)
            copy.check()
    assert succeeded(writer)
    assert not list(tmp_path.glob("*partial*"))


def test_a_backup_keeps_deletions_and_settings_and_overwrites_nothing(tmp_path):
    index = Index(token_bits=4, encoder=Encoder.muvera(16))
    commit(index, 0)
    index.delete(["3"])
    index.backup(tmp_path / "copy")
    with Index(tmp_path / "copy", encoder=Encoder.muvera(16)) as copy:
        assert copy.search(QUERY, 50) == index.search(QUERY, 50) and "3" not in copy
    with pytest.raises(ValueError, match="new or empty folder"):
        index.backup(tmp_path / "copy")


@pytest.mark.parametrize("token_bits", [32, 8, 2])
def test_a_backup_holds_nothing_of_a_deleted_or_replaced_document(tmp_path, token_bits):
    rng = np.random.default_rng(0)

    def document(id, word):
        passages = [Passage(rng.standard_normal((9, 16)), f"{word}1", f"{word}2".encode()) for _ in "ab"]
        return Document(id, passages, {"note": f"{word}3"})

    with Index(tmp_path / "index", token_bits=token_bits) as index:
        changed = Document("changed", document("", "kept").passages, {"note": "gone5"})
        index.put(
            [
                changed,
                *(document(id, "kept") for id in IDS),
                document("gone4", "gone"),
                document("old", "gone"),
            ]
        )
        found = map(index.store.snapshot.find, ["gone4", "old"])
        secrets = [
            b"gone",
            *(record.tobytes() for segment, rows in found for record in segment.records(rows)),
        ]
        index.delete(["gone4"])
        for note in ("gone6", "new"):
            index.update(["changed"], set={"note": note})
        index.put([document("old", "new")])
        index.backup(tmp_path / "copy")
        with Index(tmp_path / "copy") as copy:
            copy.check()
            assert copy.ids() == index.ids()
            assert copy.search(QUERY, 50, text="kept1") == index.search(QUERY, 50, text="kept1")
    stored = [b"".join(map(Path.read_bytes, (tmp_path / name).iterdir())) for name in ("index", "copy")]
    assert all(secret in stored[0] and secret not in stored[1] for secret in secrets)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    shutil.copy(__file__, tmp_path / "notes.txt")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        Index(tmp_path)
    assert os.listdir(tmp_path) == ["notes.txt"]
