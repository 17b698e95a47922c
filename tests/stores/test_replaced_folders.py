"""A database in a folder never harms another that is put in its place."""

import shutil

import numpy as np
import pytest

from latefold import Index

OLD, NEW = ([f"{name}{number}" for number in range(4)] for name in ("old", "new"))


def add(index, ids):
    index.add(ids, np.random.default_rng(0).standard_normal((len(ids), 3, 16)))


def held(url):
    with Index(url, create=False) as index:
        return {hit.id for hit in index.search(np.ones((2, 16)), 99)}


def replace(scheme, folder, how):
    if how == "remove":
        shutil.rmtree(folder)
    else:
        folder.rename(folder.with_name("aside"))
    with Index(f"{scheme}://{folder.with_name('built') if how == 'move' else folder}") as index:
        add(index, NEW)
    if how == "move":
        folder.with_name("built").rename(folder)


@pytest.mark.parametrize("how", ["move", "remove"])
def test_lancedb_follows_the_new_index(tmp_path, how):
    with Index(url := f"lancedb://{tmp_path}/db") as index:
        add(index, OLD)
        replace("lancedb", tmp_path / "db", how)
        assert set(index.ids()) == set(NEW)
        add(index, ["more"])
        index.optimize()
    assert held(url) == {*NEW, "more"}


def test_lancedb_drops_no_table_of_a_copy_that_is_put_back_during_cleanup(tmp_path, monkeypatch):
    with Index(url := f"lancedb://{tmp_path}/db") as index:
        add(index, OLD)
        shutil.copytree(tmp_path / "db", tmp_path / "copy")
        drop = index.store.driver.drop

        def restore_and_drop(generation):
            shutil.rmtree(tmp_path / "db")
            (tmp_path / "copy").rename(tmp_path / "db")
            monkeypatch.undo()
            drop(generation)

        monkeypatch.setattr(index.store.driver, "drop", restore_and_drop)
        index.optimize()
    assert held(url) == set(OLD)


@pytest.mark.parametrize("how", ["move", "remove"])
@pytest.mark.parametrize("scheme", ["qdrant", "milvus"])
def test_a_database_that_is_held_in_memory_stops_when_its_folder_is_replaced(tmp_path, scheme, how):
    with Index(url := f"{scheme}://{tmp_path}/db") as index:
        add(index, OLD)
        replace(scheme, tmp_path / "db", how)
        for call in (index.optimize, index.ids):
            with pytest.raises(OSError, match="open it again"):
                call()
    assert held(url) == set(NEW)
    assert how == "remove" or held(f"{scheme}://{tmp_path}/aside") == set(OLD)
