import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from latefold import Document, Index, Retriever
from latefold.cli import main
from latefold.ingest.file_keys import RESERVED
from tests.pdfs import write_pdf


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*argv, status=0):
        capsys.readouterr()
        assert main(argv) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in argv else printed.out + printed.err

    return run


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def corpus(name, **texts):
    write(name, "\n".join(json.dumps({"_id": id, "text": text}) for id, text in texts.items()))


@pytest.fixture
def docs(cli):
    write("docs/README.md", "Refunds reach your card within five days.")
    write("docs2/README.md", "A cat sleeps for most of the day.")
    write("docs/empty.txt", "\n")
    printed = cli("index", "ix", "docs", "docs2", "docs/README.md")
    assert "Indexed 2 documents, 1 empty" in printed
    assert "docs/empty.txt" in printed


def test_help_is_light():
    command = [sys.executable, "-X", "importtime", "-m", "latefold", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "latefold.cli" in imported
    assert not imported & {"torch", "numba", "numpy"}


def test_search(cli, docs):
    path = str(Path.cwd() / "docs2/README.md")
    [hit] = cli("search", "ix", "how long do cats sleep?", "-k", "1", "--json")["hits"]
    assert hit.pop("score") > 10
    assert [hit.pop(field) for field in ("passage", "headings", "context")] == [0, [], None]
    assert hit.pop("metadata")["source"] == path
    assert hit == {"id": path, "text": "A cat sleeps for most of the day."}
    printed = cli("search", "ix", "card refunds")
    assert printed.startswith("1. docs/README.md")
    assert "**Refunds** reach your **card** within" in printed
    assert "No hits" in cli("search", "ix", "cats", "--where", '{"source": "elsewhere"}')


def test_info(cli, docs):
    info = cli("info", "ix", "--json")
    assert (info["documents"], info["model"]["name"]) == (2, "colbert-ir/colbertv2.0")
    assert str(info["kernels"]) in cli("info", "ix")


def test_indexing_again_follows_the_files(cli, docs, monkeypatch):
    monkeypatch.chdir("docs")
    assert "Indexed 0 documents, 1 unchanged" in cli("index", "../ix", ".")
    write("empty.txt", "Now with words.")
    write("README.md", "")
    assert "Indexed 1 document, 1 empty, 1 deleted" in cli("index", "../ix", ".")
    Path("empty.txt").unlink()
    Path("empty.txt").symlink_to("nowhere")
    assert cli("index", "../ix", ".", "--prune", "--json", status=1)["documents"] == 2
    Path("empty.txt").unlink()
    assert "Kept 1 document" in cli("index", "../ix", ".")
    assert cli("index", "../ix", ".", "--prune", "--json")["documents"] == 1


def set_keys(id, **keys):
    with Index("ix") as index:
        stored = index.get(id)
        index.put([Document(id, stored.passages, keys | stored.metadata | keys)])


def keys_of(id):
    with Index("ix") as index:
        fields = index.get(id).metadata
    return {key: fields[key] for key in fields.keys() - RESERVED}


def test_indexing_again_keeps_the_users_keys_and_follows_the_files(cli):
    def files(text, **fields):
        write("d/a.md", text)
        write("d/b.jsonl", json.dumps({"_id": "b", "text": "Cats.", **fields}))
        write("d/c.html", f"<title>{fields.get('tag', '')}</title><p>{text}")
        write_pdf("d/d.pdf", text)

    files("Cats.", year=2020, tag="old", page=3)
    cli("index", "ix", "d")
    ids = [str(Path.cwd() / "d/a.md"), "b", str(Path.cwd() / "d/c.html"), f"{Path.cwd()}/d/d.pdf#page=1"]
    acl = {"acl": {"groups": ["hr"]}}
    for id in ids:
        set_keys(id, **acl)
    assert "Indexed 0 documents, 4 unchanged" in cli("index", "ix", "d")
    files("Dogs.", year=2021)
    assert "Indexed 4 documents" in cli("index", "ix", "d")
    assert list(map(keys_of, ids)) == [acl, acl | {"year": 2021}, acl, acl | {"page": 1}]
    set_keys("b", year=1999, tag="mine")
    assert "Indexed 1 document, 3 unchanged" in cli("index", "ix", "d")
    assert keys_of("b") == acl | {"year": 2021, "tag": "mine"}

    with Retriever("ix") as retriever:  # with no `source`
        retriever.add(ids[:1], ["Dogs."], metadata=[{"owner": "me"}])
    cli("index", "ix", "d")
    assert keys_of(ids[0]) == {"owner": "me"}


def test_a_document_with_no_list_of_its_files_keys_keeps_them_all(cli):
    write("c.jsonl", json.dumps({"_id": "a", "text": "Cats.", "year": 2020}))
    with Retriever("ix") as retriever:
        retriever.add(
            ["a"], ["Cats."], metadata=[{"acl": 1, "year": 2020, "source": f"{Path.cwd()}/c.jsonl"}]
        )
    assert "Indexed 0 documents, 1 unchanged" in cli("index", "ix", "c.jsonl")
    write("c.jsonl", json.dumps({"_id": "a", "text": "Cats.", "year": 2021}))
    cli("index", "ix", "c.jsonl")
    assert keys_of("a") == {"acl": 1, "year": 2021}


def test_precomputed_vectors_keep_the_users_keys(cli):
    np.savez("v.npz", a=np.eye(16)[:2])
    cli("index", "ix", "v.npz")
    set_keys("a", acl="hr")
    assert "Indexed 0 documents, 1 unchanged" in cli("index", "ix", "v.npz")
    np.savez("v.npz", a=np.eye(16)[:3])
    assert "Indexed 1 document" in cli("index", "ix", "v.npz")
    assert keys_of("a") == {"acl": "hr"}


def test_an_interrupted_run_resumes(cli, monkeypatch):
    corpus("c.jsonl", a="One.", b="Two.", c="Three.")
    add = Retriever.add

    def add_until_c(self, ids, *args, **kwargs):
        if "c" in ids:
            raise KeyboardInterrupt
        return add(self, ids, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr("latefold.ingest.sync.CHARACTERS_PER_COMMIT", 1)
        patch.setattr(Retriever, "add", add_until_c)
        cli("index", "ix", "c.jsonl", status=130)
    assert "Indexed 1 document, 2 unchanged" in cli("index", "ix", "c.jsonl")


def test_two_sources_never_share_an_id(cli):
    corpus("a.jsonl", d1="Cats.")
    corpus("b.jsonl", d0="Birds.", d1="Dogs.")
    clash = "'d1' is in both a.jsonl and b.jsonl"
    assert clash in cli("index", "ix", "a.jsonl", "b.jsonl", status=1)
    assert not Path("ix").exists()
    cli("index", "ix", "a.jsonl")
    assert clash in cli("index", "ix", "b.jsonl", status=1)
    cli("index", "ix", "b.jsonl", "--prefix", "b/")
    hits = cli("search", "ix", "pets", "--json")["hits"]
    assert {hit["id"]: hit["text"] for hit in hits} == {"d1": "Cats.", "b/d0": "Birds.", "b/d1": "Dogs."}


def test_delete(cli, docs):
    corpus("c.jsonl", a="One.", b="Two.")
    cli("index", "ix", "c.jsonl")
    assert cli("delete", "ix", "a", "z", "--json") == {"deleted": 1, "missing": ["z"], "documents": 3}
    assert cli("delete", "ix", "--source", "docs") == "Deleted 1 document. ix holds 2.\n"
    assert cli("delete", "ix", "docs2/README.md").splitlines() == [
        "Deleted 1 document. ix holds 1.",
        "docs2/README.md will be indexed again with docs2: move it away, or --exclude it",
    ]
    assert "Deleted 1 document. ix holds 0" in cli("delete", "ix", "--source", "c.jsonl")


def held(location="ix"):
    with Index(location) as index:
        return sorted(id.removeprefix(f"{Path.cwd()}/") for id in index.ids())


def test_a_pdfs_pages_go_with_it(cli):
    Path("d").mkdir()
    write_pdf("d/a.pdf", "Cats sleep.", "Refunds take days.", "Birds sing.")
    write_pdf("d/b.pdf", "Dogs bark.", "Fish swim.")
    cli("index", "ix", "d")
    [hit] = cli("search", "ix", "refunds", "-k", "1", "--json")["hits"]
    assert hit["metadata"].items() >= {"source": str(Path.cwd() / "d/a.pdf"), "page": 2}.items()
    write_pdf("d/a.pdf", "Cats sleep.", "Birds sing.")
    assert "Indexed 1 document, 3 unchanged, 1 deleted" in cli("index", "ix", "d")
    assert cli("delete", "ix", "d/a.pdf", "--json")["deleted"] == 2
    assert held() == ["d/b.pdf#page=1", "d/b.pdf#page=2"]
    cli("index", "ix", "d")
    Path("d/b.pdf").unlink()
    cli("index", "ix", "d", "--prune")
    assert held() == ["d/a.pdf#page=1", "d/a.pdf#page=2"]


def test_bad_files_are_named_and_the_rest_is_indexed(cli):
    write("d/broken.pdf", "oops")
    write_pdf("d/scan.pdf", "")
    write("d/twice.csv", "id,text\n1,a\n1,b\n")
    Path("d/link.md").symlink_to("nowhere")
    report = cli("index", "ix", "d", "--json", status=1)
    assert "twice" in {Path(each["source"]).name: each["error"] for each in report["failed"]}["twice.csv"]
    assert report["no_text"] == [str(Path.cwd() / "d/scan.pdf")]
    assert not Path("ix").exists()
    write("d/page.html", "<p>Cats.")
    np.savez("d/stray.npz", a=np.ones((2, 128)))
    printed = cli("index", "ix", "d", status=1)
    assert "Left out 3 files: d/broken.pdf, d/link.md, d/twice.csv" in printed
    assert "d/stray.npz" in printed
    assert held() == ["d/page.html"]


def test_a_table_may_move(cli):
    write("d/a.csv", "Key;Answer;Year\nx;Cats.;2019\ny;Dogs.;2021\n")
    command = ("index", "ix", "d", "--id-column", "key", "--text-column", "answer")
    cli(*command)
    Path("d/a.csv").rename("d/b.csv")
    assert "Indexed 0 documents, 2 moved" in cli("index", "ix")
    [hit] = cli("search", "ix", "pets", "--where", '{"year": {"$gte": 2020}}', "--json")["hits"]
    assert (hit["id"], hit["metadata"]["source"]) == ("y", str(Path.cwd() / "d/b.csv"))


def test_precomputed_vectors(cli):
    a, b, c = np.random.default_rng(0).normal(size=(3, 4, 16))
    Path("v").mkdir()
    np.savez("v/one.npz", a=a, b=b, c=c)
    assert "Indexed 3 documents" in cli("index", "ix", "v")
    assert "Indexed 0 documents, 3 unchanged" in cli("index", "ix", "v")
    np.savez("v/one.npz", a=a, b=c)
    assert "Indexed 1 document, 1 unchanged, 1 deleted" in cli("index", "ix", "v", "--prune")
    with Index("ix") as index:
        assert index.search(c, 1)[0].id == "b"
    np.savez("narrow.npz", d=a[:, :8])
    assert "narrow.npz has vectors of width 8" in cli("index", "ix", "narrow.npz", status=1)
    assert held() == ["a", "b"]


def test_a_folder_that_cannot_be_listed_keeps_its_documents(cli, monkeypatch):
    for name in "ab":
        Path("v", name).mkdir(parents=True)
        np.savez(f"v/{name}/one.npz", **{name: np.ones((2, 16))})
    cli("index", "ix", "v")
    Path("v/a/one.npz").unlink()  # a locked folder hides its files; root cannot be locked out
    scandir = os.scandir

    def refuse_a(path):
        if str(path).endswith("v/a"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse_a)
    assert "v/a: Permission denied" in cli("index", "ix", "v", "--prune", status=1)
    assert held() == ["a", "b"]


def test_vectors_join_text_only_under_its_model(cli, docs):
    with Retriever("ix") as retriever:
        np.savez("v.npz", dogs=next(iter(retriever.load_model().documents(["Dogs bark."], None))))
    assert "Name this index's model" in cli("index", "ix", "v.npz", status=1)
    cli("index", "ix", "v.npz", "--model", "colbert-ir/colbertv2.0")
    assert cli("search", "ix", "barking dogs").startswith("1. dogs")


def test_users_text_is_escaped(cli):
    nasty = "\x1b[2J\x9b[bold]x[/oops]\u202e:smile:"
    write("c.jsonl", json.dumps({"_id": nasty, "title": nasty, "text": "Cats."}))
    cli("index", "ix", "c.jsonl")
    printed = cli("search", "ix", "cats") + cli("info", nasty, status=1)
    assert not set(printed) & set("\x1b\x9b\u202e")
    assert r"\x1b[2J\x9b[bold]x[/oops]\u202e:smile:" in printed


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["search", "nowhere", "cats"], "nowhere"),
        (["info", "nowhere"], "nowhere"),
        (["delete", "nowhere", "a"], "nowhere"),
        (["index", "nowhere", "missing"], "missing: no such file"),
        (["index", "ix", "docs2", "--model", "other/model"], "built with the model"),
        (["search", "ix", " "], "the query is empty"),
        (["search", "ix", "cats", "-k", "0"], "k"),
        (["search", "ix", "cats", "--where", '{"a": {"$near": 1}}'], "$near"),
        (["delete", "ix"], "say what to delete"),
        (["delete", "ix", "--where", "{}"], "say what to delete"),
    ],
)
def test_errors_are_one_line(cli, docs, argv, message):
    [line] = cli(*argv, status=1).splitlines()
    assert line.startswith("latefold: error: ")
    assert message in line
    assert not Path("nowhere").exists()
