"""A folder among processes: readers who cannot write, forks at awkward moments, and open files."""

import os
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from test_durability import FORK, QUERY, commit, forked, succeeded, version, watch

from latefold import Document, Index, Passage
from latefold.core import batches
from latefold.stores.local import connection, maintenance

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@pytest.fixture
def public():
    """A folder that another user can read."""
    with tempfile.TemporaryDirectory() as parent:
        os.chmod(parent, 0o755)
        with Index(path := Path(parent, "index"), threads=1) as index:
            commit(index, 0)
            version(index)
        yield path


@contextmanager
def reader(path):
    """Gives a function that says which ids a process of another user finds."""
    ours, theirs = FORK.Pipe()

    def serve():
        os.setuid(65534)
        with Index(path) as index:
            while theirs.recv():
                theirs.send({hit.id for hit in index.search(QUERY, 999)})
            with pytest.raises(PermissionError, match="read-only"):
                index.delete(["1"])

    def ask():
        ours.send(True)
        return ours.recv()

    process = forked(serve)
    theirs.close()
    yield ask
    ours.send(False)
    assert succeeded(process)


@as_root
@pytest.mark.parametrize("start", ["closed", "closed long ago", "open", "killed", "folder writable"])
def test_a_reader_without_write_permission_sees_each_commit(public, start, monkeypatch):
    def die():
        (index := Index(public)).delete(["0"])
        os.kill(os.getpid(), signal.SIGKILL)
        return index

    if start == "closed long ago":
        monkeypatch.setattr(connection, "_CLOCK_STEP", 0)
    elif start == "killed":
        forked(die).join()
    elif start == "folder writable":
        public.chmod(0o777)
    with reader(public) as ask:
        writer = Index(public)
        writer.delete(["1"]) if start == "open" else writer.close()
        seen = ask()
        assert len(seen) == 40 - (start == "open") - (start == "killed")
        for number in range(6):
            if number in (0, 1, 4):
                writer.close()
                writer = Index(public)
            added = [f"{number}-{each}" for each in range(50)]
            writer.add(added, [QUERY] * 50)
            writer.delete([str(number + 2)])
            if number in (0, 3):
                writer.close()
            assert ask() == (seen := seen - {str(number + 2)} | set(added))
        writer.close()
        assert {file.owner() for file in public.iterdir()} == {"root"}


@as_root
def test_such_a_reader_sees_whole_commits_while_writers_come_and_go(public):
    process = forked(lambda: (os.setuid(65534), watch(Index(public), 40)))
    for number in range(1, 41):
        with Index(public, threads=1) as writer:
            commit(writer, number)
    assert succeeded(process)


def document(id):
    return Document(id, [Passage(QUERY, f"word {id}")], {"id": id})


def use_and_close(index, id):
    index.put([document(id)])
    assert [hit.id for hit in index.search(QUERY, text=id, where={"id": id})] == [id]
    index.close()


@pytest.mark.parametrize("where", ["folder", "memory"])
def test_a_fork_while_another_thread_is_in_add(tmp_path, where, monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_ROWS", 1)  # so that it has a file half written
    inside, forked_off = threading.Event(), threading.Event()

    def documents():
        yield document("a")
        inside.set()
        forked_off.wait()
        yield document("b")

    with Index(tmp_path if where == "folder" else None) as index, ThreadPoolExecutor() as pool:
        adding = pool.submit(index.put, documents())
        inside.wait()
        try:
            writer = forked(use_and_close, index, "child")
            assert succeeded(forked(lambda: (index.search(QUERY), index.close())))
            assert "child" not in index  # it waits for the write lock
        finally:
            forked_off.set()
        assert adding.result() == 2 and succeeded(writer)
        index.check()
        assert set(index.ids()) == {"a", "b"} | ({"child"} if where == "folder" else set())


def test_a_child_that_unwinds_through_its_parents_add_leaves_that_alone(tmp_path, monkeypatch):
    from filelock import FileLock, Timeout

    monkeypatch.setattr(batches, "_BATCH_ROWS", 1)
    parent = os.getpid()

    def documents():
        yield document("a")
        if not (child := os.fork()):
            sys.exit()
        os.waitpid(child, 0)
        with pytest.raises(Timeout):
            FileLock(tmp_path / "latefold.lock").acquire(0)
        yield document("b")

    with Index(tmp_path) as index:
        try:
            index.put(documents())
        finally:
            if os.getpid() != parent:
                os._exit(0)
        index.check()
        assert index.ids() == ["a", "b"]


def test_forks_among_threads_that_write_search_open_and_load_kernels(tmp_path):
    done = threading.Event()

    def repeat(work):
        while not done.wait(0.001):
            work()

    def load():
        with global_compiler_lock:
            done.wait(0.005)

    def child(id):
        load()
        use_and_close(index, id)

    with Index(tmp_path, threads=1) as index, ThreadPoolExecutor() as pool:
        use_and_close(Index(tmp_path), "first")
        works = [
            lambda: (index.put([document("a")]), done.wait(0.03)),
            lambda: index.search(QUERY, text="word " * 999, where={"id": "a"}),
            lambda: Index(tmp_path).close(),
            load,
        ]
        threads = [pool.submit(repeat, work) for work in works]
        try:
            assert all(succeeded(forked(child, f"child{number}")) for number in range(8))
        finally:
            done.set()
        assert [thread.result() for thread in threads] == [None] * 4
        index.check()
        assert len(index) == 10


@pytest.mark.parametrize("where", ["folder", "memory"])
def test_a_store_that_is_closed_under_a_call_says_so(tmp_path, where):
    with Index(tmp_path if where == "folder" else None) as index:
        store = index.store
    for call in (store.count, lambda: store.delete({"a"}, None)):
        with pytest.raises(ValueError, match="this index is closed: open it again"):
            call()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_segments_take_few_descriptors_and_are_unmapped_when_replaced(tmp_path, monkeypatch):
    def maps():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return len(
            {line.split(maxsplit=5)[-1] for line in lines if str(tmp_path) in line and ".latefold" in line}
        )

    with monkeypatch.context() as patch:
        patch.setattr(maintenance, "is_due", lambda _: False)
        before = len(os.listdir("/proc/self/fd"))
        with Index(tmp_path) as writer:
            for number in range(30):
                writer.add([str(number)], [np.eye(16)])
            with Index(tmp_path) as index:
                assert len(index.search(QUERY, 99)) == len(index.store.snapshot.segments) == 30
                assert len(os.listdir("/proc/self/fd")) <= before + 8
    with Index(tmp_path) as index:
        index.optimize()
        assert maps() == 1
