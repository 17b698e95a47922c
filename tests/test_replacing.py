"""An open index follows its path to whatever index is put there, and harms neither."""

import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from crashes import at_line
from test_durability import forked, succeeded

from latefold import Index
from latefold.compat.pylate import Latefold
from latefold.stores.local import reopening

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
OLD, NEW = ([f"{name}{number}" for number in range(12)] for name in ("old", "new"))


def add(index, ids, dim=16):
    index.add(ids, np.random.default_rng(0).standard_normal((len(ids), 3, dim)))


def build(path, ids, dim=16, **options):
    with Index(path, **options) as index:
        add(index, ids, dim)
    return path


def found(index, dim=16):
    return {hit.id for hit in index.search(np.ones((2, dim)), 99)}


def held(path):
    with Index(path, create=False) as index:
        index.check()
        return set(index.ids())


def move(path, new):
    path.rename(path.with_name("aside"))
    new.rename(path)


def remove_and_copy(path, new):
    shutil.rmtree(path)
    shutil.copytree(new, path)


def empty_and_fill(path, new):
    for file in path.iterdir():
        file.unlink()
    shutil.copytree(new, path, dirs_exist_ok=True)


def move_the_files(path, new):
    for file in new.iterdir():
        file.rename(path / file.name)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index"


@pytest.fixture
def index(path):
    with Index(path, threads=1) as opened:
        add(opened, [*OLD, "deleted"])
        opened.delete(["deleted"])
        assert found(opened) == set(OLD)
        yield opened


@pytest.mark.parametrize("first", ["read", "write", "close", "fork"])
@pytest.mark.parametrize("swap", [move, remove_and_copy, empty_and_fill, move_the_files])
def test_a_handle_follows_the_new_index(index, path, swap, first):
    if first == "fork":  # which closes the catalog, so that the new one may get its inode
        assert succeeded(forked(int))
    swap(path, build(path.with_name("new"), NEW, 24, token_bits=32))
    if first == "close":
        index.close()
        assert held(path) == set(NEW)
    else:
        assert index.delete(["unknown"]) == 0 if first == "write" else found(index, 24) == set(NEW)
        add(index, ["more"], 24)
        assert index.delete(["new0", "old0"]) == 1 and index.info()["token_bits"] == 32
        assert found(index, 24) == held(path) == {*NEW[1:], "more"}
    if swap is move:
        assert held(path.with_name("aside")) == set(OLD)


def test_the_new_index_may_be_open_with_commits_in_its_log(index, path):
    with Index(path.with_name("new")) as builder:
        add(builder, NEW)
        move(path, path.with_name("new"))
        index.close()
        assert held(path) == set(NEW)


def test_a_handle_that_follows_late_leaves_the_new_commits_alone(path):
    with Index(build(path, OLD)) as early, Index(path) as late:
        move_the_files(path, build(path.with_name("new"), NEW))
        for id in NEW[:6]:
            early.delete([id])
        assert found(late) == found(early) == set(NEW[6:])
    assert held(path) == set(NEW[6:])


def test_a_link_that_is_pointed_elsewhere_is_followed(tmp_path):
    (link := tmp_path / "current").symlink_to(build(tmp_path / "one", OLD))
    with Index(link) as index:
        (tmp_path / "next").symlink_to(build(tmp_path / "two", NEW))
        (tmp_path / "next").replace(link)
        add(index, ["more"])
    assert (held(tmp_path / "one"), held(tmp_path / "two")) == (set(OLD), {*NEW, "more"})


@pytest.mark.parametrize("fork", [False, True])
def test_an_earlier_copy_with_the_same_file_names_is_followed(path, tmp_path, fork):
    copy = shutil.copytree(build(path, OLD), tmp_path / "copy")
    with Index(path) as index:
        index.delete(["old1"])
        assert found(index) == set(OLD) - {"old1"} and (not fork or succeeded(forked(int)))
        remove_and_copy(path, copy)
        index.delete(["old2"])
        assert found(index) == held(path) == set(OLD) - {"old2"}


def test_pylates_override_is_followed(tmp_path):
    first = Latefold(tmp_path).add_documents(OLD, np.ones((12, 2, 16)))
    second = Latefold(tmp_path, override=True).add_documents(NEW, np.ones((12, 2, 8)))
    first.remove_documents("new0")
    assert found(first.index, 8) == found(second.index, 8) == set(NEW[1:])
    assert os.listdir(tmp_path / "colbert") == ["latefold_index"]


def test_with_no_index_there_calls_fail_and_make_none(index, path, monkeypatch):
    monkeypatch.setattr(reopening, "TIMEOUT", 0.02)
    shutil.rmtree(path)
    for call in (found, len, lambda index: add(index, ["more"]), Index.check):
        with pytest.raises(FileNotFoundError, match="no index"):
            call(index)
    assert not path.exists()
    build(path, NEW)
    assert found(index) == set(NEW)


def test_searches_never_fail_while_indexes_are_swapped(index, path, monkeypatch):
    monkeypatch.setattr(reopening, "TIMEOUT", 60)
    done, new = threading.Event(), build(path.with_name("source"), NEW)

    def search():
        while not done.is_set():
            assert found(index) in (set(OLD), set(NEW))

    with ThreadPoolExecutor() as pool:
        searches = [pool.submit(search) for _ in range(2)]
        for number in range(10):
            path.rename(path.with_name(f"aside{number}"))
            shutil.copytree(new, path)
        done.set()
        assert [each.result() for each in searches] == [None, None]
    assert found(index) == held(path) == set(NEW)


@pytest.mark.parametrize("swap", [move, remove_and_copy])
def test_a_swap_at_any_moment_of_a_write_harms_neither_index(tmp_path, swap):
    """The new index is a copy, so it has the very files that the write replaces."""
    source, outcomes = build(tmp_path / "source", OLD), set()
    for moment in count(0, 7):
        path, new = (shutil.copytree(source, tmp_path / str(moment) / name) for name in ("index", "new"))
        with Index(path, threads=1) as index:
            lines = at_line(moment, lambda path=path, new=new: swap(path, new))
            try:
                add(index, [*OLD, "more"])
                failed = False
            except OSError as error:
                failed = "replaced or removed" in str(error) or pytest.fail(repr(error))
            finally:
                sys.settrace(None)
            if next(lines) <= moment:
                break
            assert found(index) == held(path) >= set(OLD)
            written = "more" in index
            assert set(index.store.snapshot.files()) == {file.name for file in path.glob("*.latefold")}
        assert not (failed and written)
        if swap is move:
            assert held(path.with_name("aside")) == {*OLD, *([] if failed or written else ["more"])}
        outcomes.add((failed, written))
    assert len(outcomes) == 3  # it went to the new index, failed, or had gone to the old one


def test_a_write_removes_no_file_of_another_index(index, path):
    """As when a copy into the folder is under way."""
    others = {shutil.copy(file, path) for file in build(path.with_name("new"), NEW).glob("*.latefold")}
    index.optimize()
    assert set(map(str, path.glob("*.latefold"))) == others | {
        str(path / n) for n in index.store.snapshot.files()
    }


def test_a_copy_clears_away_the_files_that_it_came_with(path, monkeypatch):
    shutil.copytree(build(path.with_name("source"), OLD), path)
    with Index(path) as index, monkeypatch.context() as patch:
        patch.setattr(type(path), "unlink", lambda _: None)  # as if it were killed after each commit
        index.optimize()
        index.optimize()
    with Index(path) as index:
        index.delete(["unknown"])
        assert {file.name for file in path.glob("*.latefold")} == set(index.store.snapshot.files())
