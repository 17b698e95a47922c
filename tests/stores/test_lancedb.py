"""What is LanceDB's own. The contract suite has the rest."""

import multiprocessing
import os
import runpy
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import oracle
import pytest

import latefold
from latefold.stores.remote.driver import Gone, HasAny, Row
from latefold.stores.remote.urls import Url

lancedb = pytest.importorskip("lancedb")
from latefold.stores import disk  # noqa: E402
from latefold.stores.remote.lancedb import driver as store  # noqa: E402
from latefold.stores.remote.lancedb import nearest, tables  # noqa: E402

NAME = "0123abcd"


def rows(numbers):
    keys = [f"{number * 2654435761 % 2**32:08x}{number:024x}" for number in numbers]
    vectors = [oracle.random_sets(number, [1], 64)[0][0] for number in numbers]
    return [
        Row(key, [n % 7], vector, b"r", b"%d" % n, b"")
        for n, key, vector in zip(numbers, keys, vectors, strict=True)
    ]


def connect(folder):
    return store.Lance(Url.parse(f"lancedb://{folder}"))


@pytest.fixture
def driver(tmp_path):
    driver = connect(tmp_path)
    driver.create(NAME, 64, b"fit")
    return driver


@pytest.fixture
def table(driver, tmp_path):
    return lambda: lancedb.connect(tmp_path).open_table(f"latefold-{NAME}")


def add(driver, some, remove=()):
    driver.write(NAME, some, [row.key for row in remove])
    driver.compact(NAME, everything=False)


def test_maintenance_follows_single_adds_and_seldom_rewrites_a_row(driver, table, tmp_path):
    files, data = {}, tmp_path / f"latefold-{NAME}.lance" / "data"
    large = [row._replace(record=os.urandom(20_000)) for row in rows(range(400))]
    for row in large:
        add(driver, [row])
        files |= {path: path.stat().st_size for path in data.iterdir()}
    assert sum(files.values()) < 5 * 400 * 20_000 and driver.size(NAME) < 1.25 * 400 * 20_000
    assert table().stats()["fragment_stats"]["num_fragments"] <= 32
    assert {index.index_type for index in table().list_indices()} == {"BTree", "LabelList", "IvfRq"}
    assert all(index.num_unindexed_rows <= 32 and index.num_segments <= 4 for index in table().list_indices())
    assert all(driver.nearest(NAME, row.vector, 1, None)[0] == [row.key] for row in large[::57])


def test_an_index_that_began_small_does_not_keep_small_partitions(driver, table, capfd):
    for start, stop in [(0, 256), (256, 512), (512, 1000), (1000, 1500), (1500, 4000)]:
        add(driver, rows(range(start, stop)))
    (index,) = (index for index in table().list_indices() if index.columns == ["vector"])
    assert (index.num_indexed_rows, index.index_details["target_partition_size"]) == (4000, 8192)
    assert not capfd.readouterr().err


def test_old_versions_do_not_pile_up_in_memory(driver, monkeypatch):
    monkeypatch.setattr(tables, "_CACHE", 1 << 20)
    sizes = []
    for row in rows(range(200)):
        add(driver, [row])
        sizes.append(driver._tables._connection[1].size_bytes)
    assert min(np.diff(sizes)) < -(1 << 19) and driver.count(NAME, None) == 200


def test_deleted_rows_give_their_room_back(driver, table):
    every = [row._replace(record=os.urandom(5000)) for row in rows(range(900))]
    add(driver, every)
    full = driver.size(NAME)
    add(driver, [], every[:600])
    assert driver.size(NAME) < full / 2 and table().stats()["fragment_stats"]["num_fragments"] == 1
    add(driver, [], every[600:])
    assert driver.count(NAME, None) == 0
    add(driver, every[:300])
    assert driver.nearest(NAME, every[5].vector, 1, None)[0] == [every[5].key]


def test_every_partition_is_probed_and_filtered_first(driver, monkeypatch):
    monkeypatch.setattr(store.maintenance, "_PARTITION", 20)
    every = rows(range(700))
    add(driver, every)
    query = oracle.random_sets(9999, [1], 64)[0][0]
    estimates = dict(zip(*driver.nearest(NAME, query, 700, None), strict=True))
    assert estimates.keys() == {row.key for row in every}
    # Lance's rotation cannot be seeded, so no single rank is sure. This is 0.93, give or take 0.004.
    assert np.corrcoef([(estimates[row.key], row.vector @ query) for row in every], rowvar=False)[0, 1] > 0.85
    assert set(driver.nearest(NAME, query, 100, HasAny((3,)))[0]) == {row.key for row in every[3::7]}


def test_rows_that_are_not_indexed_yet_are_searched_apart_and_found(driver, table):
    every, query = rows(range(340)), oracle.random_sets(9999, [1], 64)[0][0]
    add(driver, every[:300])
    assert nearest._newest(table(), query) is None
    moved = every[5]._replace(vector=query)
    add(driver, every[300:320], every[:3])
    add(driver, [*every[320:], moved], every[300:302])
    assert table().count_rows(nearest._newest(table(), query)) == 39
    for where, held in [(None, [*every[3:300], *every[302:]]), (HasAny((5,)), every[5::7])]:
        keys, estimates = driver.nearest(NAME, query, 1000, where)
        assert keys[0] == moved.key and sorted(keys) == sorted(row.key for row in held)
        assert (np.diff(estimates) <= 0).all()


def test_a_write_that_replaces_and_removes_is_one_commit(driver, table):
    every = rows(range(300))
    add(driver, every)
    version = table().version
    driver.write(NAME, [every[0]._replace(text=b"tnew")], [every[1].key])
    assert table().version == version + 1 and driver.count(NAME, None) == 299
    assert driver.fetch(NAME, [row.key for row in every[:2]], ["text"]) == [(every[0].key, [b"tnew"])]


def test_a_scan_outlives_a_compaction(driver, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_PAGE", 50)
    for start in range(0, 300, 100):
        driver.write(NAME, rows(range(start, start + 100)), [])
    scan = driver.scan(NAME, None, ["label"])
    first = next(scan)
    connect(tmp_path).compact(NAME, everything=True)
    assert sorted(int(label) for _, (label,) in [first, *scan]) == list(range(300))
    connect(tmp_path).drop(NAME)
    with pytest.raises(Gone):
        driver.count(NAME, None)


def race(folder):
    driver, wins = connect(folder), 0
    for revision in range(40):
        wins += driver.swap(revision, "{}")
        driver.write(NAME, rows([revision]), [])
    return wins


def test_racing_processes_insert_a_key_once_and_win_a_swap_once(driver, tmp_path):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert sum(pool.map(race, [tmp_path] * 2)) == driver.state()[0] == driver.count(NAME, None) == 40


def cut_power(folder, monkeypatch, change, damage):
    """Stop `change` where it would sync a commit, and let `damage` loose on the files that it wrote."""
    before = {path: stat.st_ino for path, stat in disk.stats(folder)}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(disk, "sync_all", lambda *_: sys.exit())
        change()
    for path, stat in sorted(disk.stats(folder)):
        if ".lance" in path and before.get(path) != stat.st_ino:
            os.truncate(path, damage(path, stat.st_size))


DAMAGE = {
    "none": lambda path, size: size,
    "all": lambda path, size: 0,
    "manifest": lambda path, size: size // 2 if path.endswith(".manifest") else size,
    "data": lambda path, size: size // 2 if path.endswith((".lance", ".arrow")) else size,
    "hint": lambda path, size: 0 if path.endswith(".json") else size,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_power_cut_in_a_commit_leaves_it_whole_or_absent(tmp_path, monkeypatch, damage):
    every, kept = rows(range(310)), damage in ("none", "hint")

    def cut(change):
        driver = connect(tmp_path)
        cut_power(tmp_path, monkeypatch, lambda: change(driver), DAMAGE[damage])
        return connect(tmp_path)

    driver = cut(lambda driver: driver.swap(0, "first"))
    assert driver.swap(0, "first") != kept
    driver = cut(lambda driver: driver.swap(1, "second"))
    assert driver.state() == ((2, "second") if kept else (1, "first"))
    driver.create(NAME, 64, b"fit")
    driver.write(NAME, every[:300], [])
    cut(lambda driver: driver.compact(NAME, everything=True))
    driver = cut(lambda driver: driver.write(NAME, every[300:305], [every[0].key]))
    add(driver, every[305:])
    labels = sorted(int(label) for _, (label,) in connect(tmp_path).scan(NAME, None, ["label"]))
    assert labels == (list(range(1, 310)) if kept else [*range(300), *range(305, 310)])
    assert driver.nearest(NAME, every[7].vector, 1, None)[0] == [every[7].key]


def test_the_users_tables_are_left_alone(tmp_path):
    database = lancedb.connect(tmp_path)
    theirs = [database.create_table(name, [{"a": 1}]) for name in ("latefold", f"ours-{NAME}")]
    with pytest.raises(ValueError, match=r"did not make.*\?table="):
        latefold.Index(f"lancedb://{tmp_path}")
    with latefold.Index(f"lancedb://{tmp_path}?table=ours") as index:
        index.add(["a"], [np.eye(8)])
        index.optimize()
    assert [database.open_table(each.name).to_arrow().to_pylist() for each in theirs] == [[{"a": 1}]] * 2


@pytest.mark.parametrize(("written", "folder"), [("a b/é#1", "a b/é#1"), ("x%3Fy", "x?y"), ("~/v", "v")])
def test_paths(tmp_path, monkeypatch, written, folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(FileNotFoundError):
        latefold.Index(f"lancedb://{written}", create=False)
    assert not any(tmp_path.iterdir())
    with latefold.Index(f"lancedb://{written}") as index:
        index.add(["a"], [np.eye(8)])
        assert index.ids() == ["a"] and (tmp_path / folder / "latefold.lance").is_dir()


@pytest.mark.parametrize("url", ["lancedb://", "lancedb://s3://bucket/x", "lancedb://x?region=a"])
def test_a_url_that_is_not_a_folder_is_refused(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="folder"):
        latefold.Index(url)


def test_lost_files_give_a_clear_error(driver, tmp_path):
    add(driver, rows(range(3)))
    shutil.rmtree(tmp_path / f"latefold-{NAME}.lance" / "data")
    with pytest.raises(ConnectionError, match="check its folder"):
        list(connect(tmp_path).scan(NAME, None, ["record"]))


def test_recall_on_real_vectors_in_a_narrow_cone(shared, tmp_path):
    data = runpy.run_path(shared / "data" / "vectors.py")["load"]("selqa")
    sets = np.split(data["tokens"], data["offsets"][1:-1])[:3000], list(data["queries"][:60])
    documents, queries = (oracle.cone(each, 0) for each in sets)
    ids = oracle.names(len(documents))
    with latefold.Index(f"lancedb://{tmp_path}") as index:
        for part in (slice(1), slice(1, 300), slice(300, None)):
            index.add(ids[part], documents[part])
        assert oracle.recall(index.search_many(queries), oracle.score_table(queries, documents), ids) >= 0.93
