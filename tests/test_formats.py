"""Indexes that each released format wrote, which every later version must open whole.

Never regenerate one. For a new format, add it with `python tests/test_formats.py`.
"""

import multiprocessing
import os
import secrets
import shutil
import signal
import sys
from pathlib import Path
from unittest.mock import patch

import crashes
import numpy as np
import pytest

from latefold import Document, Encoder, Index, Passage
from latefold.search import cost_model
from latefold.stores.local import segment
from latefold.stores.local.catalog import FORMAT
from latefold.stores.remote import state
from latefold.stores.remote.driver import Unavailable

FORMATS = Path(__file__).with_name("formats")
KINDS = {
    "8-bit": (8, "rabitq"),
    "8-bit-lists": (8, "rabitq"),
    "2-bit": (2, "rabitq"),
    "16-bit": (16, "float"),
    "32-bit-given": (32, "rabitq"),
    "lancedb": (8, None),  # its rows, settings and trained state are those of every database
}


def tokens(number):
    """From a formula, since NumPy's random streams may change."""
    vectors = np.sin(np.outer(np.arange(6) + 6 * number + 1, np.arange(1, 17)) ** 2.0 % 1_000_003)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def document(number):
    passages = [Passage(tokens(2 * number + n), f"word{number} part {n}. ", bytes([n])) for n in range(2)]
    return Document(f"é{number}", passages, {"number": number, "tags": ["a", None]})


def write(folder, kind):
    token_bits, encoding = KINDS[kind]
    encoder = Encoder.muvera(16, repetitions=8, bits=3, block=8) if "given" in kind else None
    url = f"lancedb://{folder}" if kind == "lancedb" else None
    lists_win = patch.object(
        cost_model, "lists_win", lambda _shape, _dim, rows: "lists" in kind and rows > 50
    )
    with lists_win, Index(url, token_bits=token_bits, encoding=encoding, encoder=encoder) as index:
        index.put(map(document, range(44)))
        if encoder is None:
            index.refold(repetitions=4 if encoding == "float" else 16, buckets=8, block=8)
        index.put(map(document, range(42, 46)))
        index.delete(["é0"])
        index.bind_model({"name": "none"})
        index.update(["é7"], set={"number": -1})
        if not url:
            index.backup(folder)
    with Index(url or folder) as index:  # a backup has no overlay
        index.update(where={"number": -1}, set={"number": 7})


def has_text_index(index):
    return index.store.driver.text_index(index.store._state.read().generation) is not None


def restore(stored, folder, request):
    """The location of a copy. PostgreSQL's is a `pg_dump --inserts`, and gets a database of its own."""
    if stored.suffix != ".sql":
        shutil.copytree(stored, folder)
        return f"lancedb://{folder}" if stored.name == "lancedb" else folder
    psycopg, name = pytest.importorskip("psycopg"), f"test_{secrets.token_hex(4)}"
    with psycopg.connect(url := request.getfixturevalue("postgres").url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    with psycopg.connect(url := url.replace("/postgres?", f"/{name}?")) as connection:
        connection.execute(stored.read_text())
    return url


@pytest.mark.parametrize(
    "stored", sorted(FORMATS.glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_a_released_format_opens_whole(stored, tmp_path, request):
    location = restore(stored, tmp_path / "index", request)
    local = isinstance(location, Path)
    with Index(location, create=False) as index:
        assert index.model == {"name": "none"} and len(index) == 45 and "é0" not in index
        assert index.info()["listed_passages"] == 90 * ("lists" in stored.name)
        for number in range(1, 46):
            found, expected = index.get(f"é{number}"), document(number)
            assert found.metadata == expected.metadata
            assert [each[1:] for each in found.passages] == [each[1:] for each in expected.passages]
            assert abs(found.vectors - expected.vectors).mean() < (0.1 if stored.name == "2-bit" else 0.002)
            (hit,) = index.search(tokens(2 * number + 1), 1, candidates=20)
            assert (hit.id, hit.passage) == (expected.id, 1)
        assert sorted(index.ids(where={"number": {"$lt": 3}, "tags": "a"})) == ["é1", "é2"]
        for test, count in (
            ({"$exists": True}, 45),
            ({"$all": ["a", None]}, 45),
            ({"$prefix": "a"}, 45),
            ({"$prefix": "ab"}, 0),
        ):
            assert len(index.ids(where={"tags": test})) == count
            assert len(index.ids(where={"tags": {"$not": test}, "other": {"$exists": False}})) == 45 - count
        assert index.ids(after="é4", limit=2) == ["é40", "é41"]
        if local:
            index.check()
        assert index.has_words
        assert index.search(tokens(14), 1, text="word7", where={"number": {"$lt": 9}})[0].id == "é7"
        assert index.update(["é3"], set={"tags": ["b"]}) == 1
        index.put([document(50)])
        if local:  # the first write brings every segment up to this format
            assert not any(live.segment.is_outdated for live in index.store.snapshot.segments)
            index.check()
        else:
            assert has_text_index(index)
    with Index(location, create=False) as index:
        assert index.info()["format"] == FORMAT and len(index) == 46
        assert index.search(tokens(15), 1, candidates=20)[0].id == "é7"
        assert index.ids(where={"tags": "b"}) == ["é3"]
        index.optimize()
        assert index.search(tokens(100), 1)[0].id == "é50"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_cannot_spoil_the_migration_of_a_folder(tmp_path):
    def migrate(folder, line):
        with Index(folder, threads=1) as index:
            lines = crashes.at_line(line, lambda: os.kill(os.getpid(), signal.SIGKILL))
            index.update(["é3", "é45"], set={"new": True})
            sys.settrace(None)
        return next(lines)

    def contents(index):
        return [
            (each.metadata.get("new"), each.text, each.vectors.tobytes())
            for each in index.get_many(index.ids(after=""))
        ]

    def copy(name):
        return shutil.copytree(FORMATS / "1" / "8-bit", tmp_path / str(name))

    with Index(folder := copy("whole")) as index:
        before, lines = contents(index), migrate(folder, -1)
        after, stages = contents(index), set()
    for line in range(0, lines, lines // 24):
        writer = multiprocessing.get_context("fork").Process(
            target=migrate, args=(folder := copy(line), line)
        )
        writer.start()
        writer.join()
        assert writer.exitcode in (0, -signal.SIGKILL)
        with Index(folder, create=False, threads=1) as index:
            index.check()
            assert contents(index) in (before, after)
            stages.add((contents(index) == after, index.store.snapshot.segments[0].segment.is_outdated))
            index.update(["é3", "é45"], set={"new": True})
            assert contents(index) == after and index.search(tokens(15), 1, candidates=20)[0].id == "é7"
            assert {file.name for file in folder.glob("*.latefold")} == set(index.store.snapshot.files())
    assert stages == {(False, True), (True, True), (True, False)}  # before, between and after its two commits


def test_a_role_that_may_only_read_searches_by_words_before_and_after_the_migration(tmp_path, request):
    url, role = restore(FORMATS / "1" / "postgresql.sql", tmp_path, request), f"test_{secrets.token_hex(4)}"
    with pytest.importorskip("psycopg").connect(url) as connection:
        connection.execute(f"CREATE ROLE {role} LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    with Index(url.replace("postgres@", f"{role}@"), create=False) as reader:
        before = reader.search(tokens(14), text="word9 part", recall=1.0)
        assert reader.info()["format"] == 1 and not has_text_index(reader)
        with Index(url) as owner:
            assert not has_text_index(owner)
            owner.update(["é3"], set={"number": 3})
        assert has_text_index(reader)
        assert reader.search(tokens(14), text="word9 part", recall=1.0) == before
        assert reader.search(tokens(14), 1, text="word9")[0].id == "é9"


@pytest.mark.parametrize("kind", ["lancedb", "postgresql.sql"])
def test_a_writer_that_is_cut_off_cannot_spoil_the_migration_of_a_database(
    kind, tmp_path, request, monkeypatch
):
    """It stops after each of the steps in turn, and cannot clean up."""

    def die(*_, **__):
        raise Unavailable

    def contents(index):
        return [(each.text, each.vectors.tobytes()) for each in index.get_many(index.ids(after=""))]

    monkeypatch.setattr(state, "HEARTBEAT_TIMEOUT", 0.2)
    url = restore(FORMATS / "1" / kind, tmp_path / "index", request)
    with Index(url) as reader:
        before, migrated = contents(reader), []
        for step, last in enumerate(["create", "write", "compact", "generations"]):
            with Index(url) as writer:
                driver, generation = writer.store.driver, writer.store._state.read().generation
                call = getattr(driver, last)

                def mortal(*given, driver=driver, call=call, old=generation, **how):
                    result = call(*given, **how)
                    if given[:1] != (old,):
                        driver.state = driver.swap = driver.drop = driver.generations = die
                        die()
                    return result

                setattr(driver, last, mortal)
                writer.update(["é3"], set={"step": step})
            assert contents(reader) == before and reader.get("é3").metadata["step"] == step
            assert reader.search(tokens(14), 1, text="word9")[0].id == "é9"
            migrated.append(has_text_index(reader))
        assert migrated == [False, False, False, True]
        reader.optimize()
        assert contents(reader) == before and len(reader.store.driver.generations()) == 1


def test_this_format_has_its_indexes():
    assert {path.name for path in (FORMATS / str(FORMAT)).iterdir()} == set(KINDS)


if __name__ == "__main__":
    with patch.object(segment, "INDEXED_ROWS", 16):
        for kind in KINDS:
            write(FORMATS / str(FORMAT) / kind, kind)
