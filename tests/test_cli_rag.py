"""Passages, reranking, updates and exports on the command line, with a tiny model."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from test_cli import cli, write  # noqa: F401
from test_retriever import save_tiny

from latefold import Index, Retriever

# ruff: noqa: F811 (pytest takes the imported fixture by its name)

GUIDE = "# Guide\n\n## Cats\n\nA cat sleeps all day.\n\n## Dogs\n\nA dog barks all night.\n"
AWKWARD = {"_id": 1, "id": 2, "Text": 3, "text": 4, "title": 5, "metadata": {"a": None}, "latefold_export": 6}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(save_tiny(tmp_path_factory.mktemp("model") / "tiny"))


@pytest.fixture
def docs(cli, model):
    write("d/guide.md", GUIDE)
    write("d/rows.jsonl", json.dumps({"_id": "row", "title": "Birds", "text": "sing", "source": "a book"}))
    cli("index", "ix", "d", "--model", model, "--passage-length", "32")


def contents(location):
    with Index(location) as index:
        return {each.id: (each.text, each.metadata) for each in index.get_many(index.ids())}


def test_passages_groups_and_pages(cli, docs):
    def hits(*options):
        return cli("search", "ix", "dog", "--per-document", "9", "--json", *options)["hits"]

    every = hits()
    [dogs] = [hit for hit in every if "barks" in hit["text"]]
    assert dogs["headings"] == ["Guide", "Dogs"] and dogs["passage"] > 0 and "sleeps" not in dogs["text"]
    assert hits("-k", "1", "--offset", "1") == every[1:2]
    assert hits("--min-score", str(every[1]["score"])) == every[:2]
    assert len(hits("--group-by", "source", "--per-document", "1")) == 2
    assert {hit["context"] for hit in hits("--context", "9")} == {GUIDE, "Birds\n\nsing"}
    assert "Guide > Dogs" in cli("search", "ix", "dog", "--per-document", "9")
    assert cli("search", "ix", "dog", "-k", "1", "--offset", "1").startswith("2. ")
    printed = cli("search", "ix", "dog", "--context", "9")
    assert "A cat sleeps all day." in printed and "A dog barks all night." in printed


def test_the_first_run_fixes_the_passage_length(cli, docs):
    with Index("ix") as index:
        assert max(len(each.vectors) for each in index.get(str(Path.cwd() / "d/guide.md")).passages) <= 32
    assert "32" in cli("index", "ix", "d", "--passage-length", "64", status=1)


def test_prepare(cli, model):
    assert cli("prepare", "--model", model, "--json")["model"] == model
    assert "nowhere" in cli("prepare", "--model", "./nowhere", status=1)


def test_rerank(cli, model):
    write("candidates.txt", "a cat\r\n\r\nthe dog\r\n")
    results = cli("rerank", "dog", "candidates.txt", "--model", model, "--json")["results"]
    with Retriever(model=model) as retriever:
        expected = retriever.rerank("dog", ["a cat", "the dog"])
    assert [(row["line"], row["score"]) for row in results] == [(2 * at + 1, score) for at, score in expected]
    assert len(cli("rerank", "dog", "candidates.txt", "--model", model, "-k", "1").splitlines()) == 1


def test_update(cli, docs):
    assert "Updated 2 documents" in cli("update", "ix", "--source", "d", "--set", '{"acl": ["hr"], "n": 1}')
    updated = cli("update", "ix", "d/rows.jsonl", "z", "--unset", "n", "--json", status=1)
    assert updated == {"updated": 1, "missing": ["z"]}
    cli("update", "ix", "--where", '{"n": {"$exists": true}}', "--set", '{"n": 2}', "--set", '{"m": 3}')
    assert "Indexed 0 documents, 2 unchanged" in cli("index", "ix", "d")
    held = [tuple(map(fields.get, ("acl", "n", "m"))) for _, (_, fields) in sorted(contents("ix").items())]
    assert held == [(["hr"], 2, 3), (["hr"], None, None)]
    assert "say what to update" in cli("update", "ix", "--unset", "acl", status=1)
    assert "say what to change" in cli("update", "ix", "row", status=1)


@pytest.mark.parametrize("name", ["all.jsonl", "all.jsonl.gz"])
def test_an_export_reads_back_the_same_and_still_follows_its_files(cli, docs, model, name):
    with Retriever("ix") as retriever:
        retriever.add(["7", "ü\n"], [" a\r\nb\u2028c ", "d"], metadata=[AWKWARD, None])
    cli("update", "ix", "row", "--set", '{"acl": "hr"}')
    assert cli("export", "ix", name, "--json") == {"exported": 4, "without_text": []}
    assert "Indexed 4 documents" in cli("index", "new", name, "--model", model)
    assert contents("new") == contents("ix")
    cli("update", "new", "7", "--set", '{"acl": "later"}')
    assert "Indexed 0 documents, 4 unchanged" in cli("index", "new", name)
    assert "Indexed 0 documents, 2 unchanged" in cli("index", "new", "d")
    write("d/rows.jsonl", json.dumps({"_id": "row", "text": "fly"}))
    cli("index", "new", "d")
    text, fields = contents("new")["row"]
    assert (text, fields["source"], fields["acl"]) == ("fly", str(Path.cwd() / "d/rows.jsonl"), "hr")
    assert "title" not in fields


def test_an_export_loses_nothing_silently(cli, docs, model):
    [line] = cli("export", "ix", "--where", '{"title": "Birds"}').splitlines()
    assert json.loads(line)["_id"] == "row"
    assert "exists already" in cli("export", "ix", "d/rows.jsonl", status=1)
    cli("export", "ix", "bad.jsonl", "--where", '{"$near": 1}', status=1)
    assert sorted(os.listdir()) == ["d", "ix"]

    with Index("ix") as index:
        index.add(["bare"], [np.ones((2, index.dim))], metadata=[{"n": 1}])
    assert "no text in 1 document, such as 'bare'" in cli("export", "ix", "d/all.jsonl")
    assert "left out 'bare'" in cli("index", "ix", "d/all.jsonl", status=1)
    assert contents("ix")["bare"] == (None, {"n": 1})
    assert "is from an export" in cli("index", "ix", "d", status=1)
    assert "on its own" in cli("index", "ix", "d/all.jsonl", "d/guide.md", status=1)

    write("other.jsonl", json.dumps({"_id": "row", "text": "mine"}))
    cli("index", "other", "other.jsonl", "--model", model)
    assert "is in both" in cli("index", "other", "d/all.jsonl", status=1)
    assert list(contents("other")) == ["row"]
    cli("index", "other", "d/all.jsonl", "--prefix", "old/", status=1)
    assert contents("other")["old/row"] == contents("ix")["row"]

    write("cut.jsonl", Path("d/all.jsonl").read_text()[:-9])
    assert "cut.jsonl: line 3 is not valid JSON" in cli("index", "new", "cut.jsonl", status=1)
    assert not Path("new").exists()
