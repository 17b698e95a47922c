"""Keeping an index in step with folders, with a model that notes what it encodes."""

import json
import os
import queue
import shutil
import threading
from pathlib import Path

import pytest
from test_cli import cli  # noqa: F401
from test_cli_rag import model  # noqa: F401
from test_custom_model import Words

from latefold import Columns, Document, Retriever, readers
from latefold.cli.options import key_value
from latefold.ingest.watching import watch
from tests.pdfs import write_pdf

# ruff: noqa: F811 (pytest takes the imported fixtures by their names)


class Noting(Words):
    def __init__(self):
        super().__init__()
        self.encoded = []

    def documents(self, texts):
        self.encoded += texts
        return self.queries(texts)


@pytest.fixture
def words():
    return Noting()


@pytest.fixture
def retriever(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    with Retriever("ix", model=words, threads=1) as opened:
        yield opened


@pytest.fixture
def reads(monkeypatch):
    names, read = [], readers.read
    monkeypatch.setattr(readers, "read", lambda path, *rest: names.append(path.name) or read(path, *rest))
    return names


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def short(paths):
    return sorted(path.replace(f"{Path.cwd()}/", "") for path in paths)


def held(retriever, where=None):
    return short(retriever.index.ids(where=where))


def at(name):
    return str(Path.cwd() / name)


def test_only_what_changed_is_read_and_no_change_is_missed(retriever, reads):
    write({"d/a.txt": "cats", "d/b.txt": "dogs", "d/c.csv": "id,text\nx,one\ny,two\n"})
    assert retriever.sync("d").indexed == 4 and reads == ["a.txt", "b.txt", "c.csv"]
    reads.clear()
    assert retriever.sync().unchanged == 4 and not reads

    before = os.stat("d/a.txt")
    write({"d/a.txt": "bats"})
    os.utime("d/a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    retriever.delete(["y"])
    assert retriever.sync().indexed == 2 and reads == ["a.txt", "c.csv"]
    assert retriever.get(at("d/a.txt")).text == "bats" and "y" in retriever

    retriever.add(["x"], ["edited"], metadata=[retriever.get("x").metadata])
    assert retriever.sync().indexed == 1 and retriever.get("x").text == "one"


@pytest.mark.parametrize("files", [2, 40])
def test_a_touched_file_is_read_once_more_and_gets_its_new_date(retriever, words, reads, files):
    write({f"d/{n}.txt": f"word{n}" for n in range(files)})
    retriever.sync("d")
    for path in Path("d").iterdir():
        os.utime(path, (0, 1_000_000_000))
    assert [retriever.sync().unchanged for _ in range(2)] == [files] * 2
    assert (len(reads), len(words.encoded)) == (2 * files, files)
    assert len(held(retriever, {"source_modified": "2001-09-09T01:46:40+00:00"})) == files


def test_a_files_metadata(retriever):
    write({"d/sub/Notes.MD": "cats", "d/LICENSE": "dogs", "d/t.csv": "text,source_name\nfish,mine\n"})
    retriever.sync("d")
    fields = retriever.get(at("d/sub/Notes.MD")).metadata
    assert [fields[f"source_{key}"] for key in ("folder", "name", "type")] == [at("d/sub"), "Notes.MD", "md"]
    assert held(retriever, {"source_type": "text"}) == ["d/LICENSE"]
    assert held(retriever, {"source_name": "t.csv", "original_source_name": "mine"}) == ["d/t.csv#row=1"]


def test_moves_and_copies_are_not_encoded_and_moves_keep_the_users_keys(retriever, words):
    write({"d/a.txt": "cats", "d/twin.txt": "cats", "d/b.txt": "dogs", "d/t.csv": "id,text\nx,one\n"})
    write_pdf("d/p.pdf", "Birds", "Fish")
    retriever.sync("d")
    for id in retriever.index.ids():
        retriever.update([id], set={"was": short([id])[0]})
    Path("d/sub").mkdir()
    for old, new in {"a.txt": "z.txt", "twin.txt": "c.txt", "t.csv": "u.csv", "p.pdf": "sub/q.pdf"}.items():
        os.rename(f"d/{old}", f"d/{new}")
    shutil.copy("d/b.txt", "d/copy.txt")
    report = retriever.sync()
    assert (report.indexed, report.moved, report.deleted, report.kept) == (1, 5, 0, 0)
    os.rename("d", "e")
    assert retriever.sync("e").moved == 7
    assert sorted(words.encoded) == ["Birds", "Fish", "cats", "dogs", "one"]
    assert {short([id])[0]: retriever.get(id).metadata.get("was") for id in retriever.index.ids()} == {
        "e/z.txt": "d/a.txt",
        "e/c.txt": "d/twin.txt",
        "e/b.txt": "d/b.txt",
        "e/copy.txt": None,
        "e/sub/q.pdf#page=1": "d/p.pdf#page=1",
        "e/sub/q.pdf#page=2": "d/p.pdf#page=2",
        "x": "x",
    }
    assert retriever.search("Fish", 1)[0].id == at("e/sub/q.pdf#page=2")
    assert not retriever.sync().missing and list(retriever.index.sources) == [at("e")]


def test_files_that_swap_names_and_rows_that_shift_are_not_encoded(retriever, words):
    write({"d/a.txt": "cats", "d/b.txt": "dogs", "d/t.csv": "text\none\ntwo\n"})
    retriever.sync("d")
    retriever.update([at("d/a.txt")], set={"acl": "hr"})
    for old, new in ("ac", "ba", "cb"):
        os.rename(f"d/{old}.txt", f"d/{new}.txt")
    write({"d/t.csv": "text\nzero\none\ntwo\n"})
    retriever.sync()
    assert words.encoded[4:] == ["zero"]
    [hit] = retriever.search("cats", 1)
    assert (hit.id, hit.metadata["acl"], len(retriever)) == (at("d/b.txt"), "hr", 5)


def test_a_file_linked_twice_is_found_once(retriever):
    write({"d/m.txt": "cats", "outside.txt": "dogs"})
    Path("d/a.txt").symlink_to("m.txt")
    os.link("d/m.txt", "d/z.txt")
    Path("d/loop").symlink_to(".")
    for name in "xy":
        Path(f"d/{name}.txt").symlink_to("../outside.txt")
    retriever.sync("d")
    assert held(retriever) == ["d/m.txt", "d/x.txt"]


@pytest.mark.parametrize("leaves_a_folder", [False, True])
def test_a_vanished_source_is_pruned_only_when_it_is_named(retriever, leaves_a_folder):
    write({"disk/a.txt": "cats", "d/b.txt": "dogs"})
    retriever.sync(["disk", "d"])
    os.rename("disk", "unmounted")
    if leaves_a_folder:
        os.mkdir("disk")
    shutil.copy("unmounted/a.txt", "d/a.txt")
    assert short(retriever.sync(prune=True).missing) == ["disk"]
    assert held(retriever) == ["d/a.txt", "d/b.txt", "disk/a.txt"]
    assert retriever.sync("disk", prune=True).deleted == 1
    assert not retriever.sync().missing
    with pytest.raises(ValueError, match="typo: no such file"):
        retriever.sync("typo", prune=True)


def test_gitignore_and_exclude(retriever):
    write(
        {
            ".git/HEAD": "x",
            ".gitignore": "*.log.txt\n/d/build/\n!\n",
            "d/sub/.gitignore": "\ufeff!keep*\r\n/own.md",
        }
    )
    names = [
        "a.md",
        "a.log.txt",
        "build/b.md",
        "sub/keep.log.txt",
        "sub/own.md",
        "sub/build/own.md",
        "drafts/c.md",
    ]
    write({f"d/{name}": name for name in names})
    report = retriever.sync("d", exclude=["/drafts"])
    assert held(retriever) == ["d/a.md", "d/sub/build/own.md", "d/sub/keep.log.txt"]
    assert short(report.excluded) == ["d/a.log.txt", "d/build", "d/drafts", "d/sub/own.md"]
    assert retriever.sync(["d/build", "d/a.log.txt"]).indexed == 2
    report = retriever.sync("d", exclude=["sub/"])
    assert (report.indexed, report.kept) == (0, 2)
    retriever.sync(prune=True)
    assert held(retriever) == ["d/a.log.txt", "d/a.md", "d/build/b.md"]
    assert retriever.sync("d", exclude=[""]).indexed == 3


def test_hidden_files_tools_folders_judgments_and_the_index_are_left_out(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    line = json.dumps({"_id": "a", "text": "cats"})
    write({"corpus.jsonl": line, "queries.jsonl": line, "qrels/test.tsv": "a\tb", ".hidden/a.md": "x"})
    write({"node_modules/a.md": "x", "~$draft.md": "x"})
    with Retriever("ix", model=words) as retriever:
        report = retriever.sync(".")
        assert held(retriever) == ["a"] and not (report.failed or report.passed_over)


def test_secrets_are_left_out_unless_named(retriever):
    key = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{'b3Bl' * 17}\n"
    secrets = ["prod.env", "id_rsa", "Credentials.JSON", "secrets.yaml.bak", "tls.key", "passwords.csv"]
    write({f"d/{name}": "text\nhunter2" for name in secrets} | {"d/deploy": key, ".env": "A=hunter2"})
    write({"d/secrets.md": "A key starts with -----BEGIN RSA PRIVATE KEY-----", "d/token.py": "x = 1"})
    Path("d/link.txt").symlink_to("../.env")
    assert short(retriever.sync("d").secrets) == sorted(
        f"d/{name}" for name in [*secrets, "deploy", "link.txt"]
    )
    assert held(retriever) == ["d/secrets.md", "d/token.py"]
    retriever.sync(["d/passwords.csv", "d/deploy"])
    assert retriever.sync("d", prune=True).unchanged == 4


@pytest.mark.parametrize("location", ["ix", "lancedb://{}/db"])
def test_choices_are_remembered(tmp_path, monkeypatch, words, location):
    monkeypatch.chdir(tmp_path)
    write({"d/t.csv": "key,answer\nx,cats\n", "d/skip.txt": "no", "e/a.txt": "dogs"})
    with Retriever(location.format(tmp_path), model=words) as retriever:
        with pytest.raises(ValueError, match="remembers no"):
            retriever.sync()
        columns = Columns(id="key", text=["answer"])
        retriever.sync("d", prefix="t/", columns=columns, exclude=["skip*"], metadata={"team": "hr"})
        retriever.sync("e")
    write({"d/t.csv": "key,answer\nx,cats\ny,birds\n"})
    os.rename("e/a.txt", "e/b.txt")
    with Retriever(location.format(tmp_path), model=words) as retriever:
        report = retriever.sync()
        assert (report.indexed, report.unchanged, report.moved) == (1, 1, 1)
        assert retriever.sync("d/t.csv").unchanged == 2
        retriever.sync("d", metadata={"year": 2020})
        assert held(retriever, {"team": "hr", "year": 2020}) == ["t/x", "t/y"]
        retriever.sync("d", metadata={})
        assert held(retriever, {"team": None}) == ["e/b.txt", "t/x", "t/y"]
        assert words.encoded == ["cats", "dogs", "birds"]


def test_too_many_paths_to_remember_are_still_indexed(retriever):
    write(files := {f"{n:0200}.txt": "cats" for n in range(300)})
    report = retriever.sync(files)
    assert report.indexed == 300 and "Cannot remember 300 paths" in report.warnings[0]


def test_documents_stored_with_only_a_source_are_not_encoded_again(retriever, words, reads):
    write({"d/a.txt": "cats", "d/new.txt": "dogs"})
    for name, text in {"d/a.txt": "cats", "d/old.txt": "dogs"}.items():
        retriever.add([at(name)], [text], metadata=[{"source": at(name), "acl": text}])
    report = retriever.sync("d")
    assert (report.indexed, report.unchanged, report.moved, len(words.encoded)) == (0, 1, 1, 2)
    assert held(retriever, {"source_type": "txt", "acl": "dogs"}) == ["d/new.txt"]
    assert retriever.sync().unchanged == 2 and len(reads) == 2


def test_a_mangled_note_is_mended(retriever):
    write({"d/a.txt": "cats"})
    retriever.sync("d")
    stored = retriever.get(at("d/a.txt"))
    retriever.index.put([Document(stored.id, stored.passages, stored.metadata | {"latefold_file": [1]})])
    retriever.sync()
    assert retriever.get(stored.id).metadata == stored.metadata


def test_tables_that_share_ids_are_all_indexed_and_keep_their_ids(retriever, words):
    write({"d/b.csv": "id,text\n1,cats\n"})
    retriever.sync("d")
    write({"d/a.csv": "id,text\n1,dogs\n2,ants\n", "d/b.csv": "id,text\n1,cats\n2,fish\n"})
    assert "d/a.csv shares the id '1' with d/b.csv" in retriever.sync().warnings[0]
    assert held(retriever) == ["1", "2", "d/a.csv#id=1", "d/a.csv#id=2"] and retriever.get("1").text == "cats"
    os.rename("d/a.csv", "d/c.csv")
    assert retriever.sync().moved == 2 and len(words.encoded) == 4
    os.remove("d/b.csv")
    write({"d/c.csv": "id,text\n1,dogs\n", "d/new.csv": "id,text\n1,bats\n"})
    report = retriever.sync()
    assert report.kept == 3 and "is in both d/b.csv and d/new.csv" in report.failed[at("d/new.csv")]
    retriever.sync(prune=True)
    assert held(retriever) == ["1", "d/c.csv#id=1"] and retriever.get("1").text == "bats"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metadata": {"source": "x"}}, "sets the metadata key 'source'"),
        ({"metadata": {"a": object()}}, "the key 'a'"),
        ({"exclude": [3]}, "cannot exclude 3"),
        ({"columns": ["a"]}, "latefold.Columns"),
        ({"paths": [""]}, "is not a path"),
    ],
)
def test_bad_options(retriever, options, message):
    with pytest.raises(ValueError, match=message):
        retriever.sync(**{"paths": "."} | options)
    assert not retriever.index.sources


def test_watching(retriever):
    write({"d/a.txt": "cats"})
    retriever.sync("d")
    stop, reports = threading.Event(), queue.Queue()
    thread = threading.Thread(target=watch, args=[retriever, stop, reports.put], kwargs={"prune": True})
    thread.start()

    def wait_for(*ids):
        while held(retriever) != list(ids):
            reports.get(timeout=30)

    try:
        assert reports.get(timeout=30).unchanged == 1
        write({"d/new/b.txt": "dogs"})
        wait_for("d/a.txt", "d/new/b.txt")
        os.remove("d/new/b.txt")
        wait_for("d/a.txt")
    finally:
        stop.set()
        thread.join()


def test_the_command_names_what_it_leaves_out(cli, model):
    endings = ["png", "jpg", "mp3", "mp4", "zip", "exe", "woff", "sqlite"]
    write({f"d/a.{ending}": "\0\1\2" for ending in endings} | {"d/a.md": "A cat.", "d/b.md": "A dog."})
    write_pdf("d/scan.pdf", "")
    printed = cli("index", "ix", "--model", model, "d", "--exclude", "b.md", "--metadata", "year=2020")
    assert "8 files in other formats" in printed and all(f"1 .{ending}" in printed for ending in endings)
    assert "d/scan.pdf" in printed and "scan" not in cli("index", "ix")
    report = cli("index", "ix", "--json")
    assert report["passed_over"] == {f".{ending}": 1 for ending in endings} and report["documents"] == 1
    assert cli("search", "ix", "cat", "--where", '{"year": 2020}', "--json")["hits"]
    write_pdf("d/scan.pdf", "A bird.")
    assert "Indexed 1 document" in cli("index", "ix")
    cli("delete", "ix", "--source", "d")
    assert "remembers no files" in cli("index", "ix", status=1)


def test_a_metadata_value_keeps_its_meaning():
    values = {"7": 7, "1.5": 1.5, "true": True, '["a"]': ["a"], '"7"': "7", "a=b": "a=b", "": ""}
    values |= {text: text for text in ("007", "1.10", "1e5", "NaN")}
    assert {text: key_value(f"k={text}")["k"] for text in values} == values
