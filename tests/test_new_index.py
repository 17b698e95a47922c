"""A retriever or a server whose folder comes to hold another index, with another model or none."""

import shutil

import numpy as np
import pytest
from test_models import save_stanford
from test_retriever import TEXTS, save_tiny
from test_server import QUERY, fill, serving

from latefold import Index, Retriever
from latefold.cli import main


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Indexes of three models, of which two have one width, and one of bare vectors."""
    root = tmp_path_factory.mktemp("built")
    for model in (save_tiny(root / "a"), save_tiny(root / "b", seed=1), save_stanford(root / "narrow")):
        with Retriever(root / f"{model.name}-index", model=model) as retriever:
            retriever.add(list(TEXTS), TEXTS.values())
    with Index(root / "bare-index") as index:
        fill(index)
    return root


@pytest.fixture
def swap(built, tmp_path):
    """Puts one of them in the folder, and gives the scores that it has for "cat"."""

    def swap(name):
        shutil.rmtree(tmp_path / "index", ignore_errors=True)
        shutil.copytree(built / f"{name}-index", tmp_path / "index")
        with Retriever(built / f"{name}-index") as retriever:
            return name != "bare" and [hit.score for hit in retriever.search("cat")]

    return swap


@pytest.mark.parametrize("named", [False, True])
def test_a_retriever_takes_up_the_new_model(built, tmp_path, swap, named):
    swap("a")
    with Retriever(tmp_path / "index", model=built / "a" if named else None) as retriever:
        for name in ("a", "b", "narrow", "a"):
            expected = swap(name)
            assert [hit.score for hit in retriever.search("cat")] == expected
            assert retriever.add(["new"], ["More words."]) == 1
            assert retriever.load_model().name == str(built / name)
        swap("bare")
        with pytest.raises(ValueError, match="name the model"):
            retriever.search("cat")


@pytest.mark.parametrize("name", ["b", "narrow"])
def test_a_swap_while_a_query_is_encoded(tmp_path, swap, monkeypatch, name):
    swap("a")
    with Retriever(tmp_path / "index") as retriever:
        expected, queries = [], retriever.load_model().queries
        monkeypatch.setattr(
            retriever.load_model(), "queries", lambda x: expected.extend(swap(name)) or queries(x)
        )
        assert [hit.score for hit in retriever.search("cat")] == expected


def test_a_swap_during_an_add_mixes_no_models(tmp_path, swap, monkeypatch):
    swap("a")
    with Retriever(tmp_path / "index") as retriever:
        put = retriever.index.put
        monkeypatch.setattr(retriever.index, "put", lambda documents: swap("b") and put(documents))
        with pytest.raises(ValueError, match="replaced"):
            retriever.add(["new"], ["More words."])
        assert "new" not in retriever


def test_a_server_takes_up_the_new_model(built, tmp_path, swap):
    swap("bare")
    with Retriever(tmp_path / "index") as retriever, serving(retriever) as client:
        for name, dim in [("a", 128), ("b", 128), ("narrow", 16)]:
            expected, info = swap(name), client.get("/info").json()
            assert (info["model"], info["dim"], info["hybrid"]) == (name, dim, True)
            hits = client.post("/search", json={"query": "cat", "explain": True}).json()["hits"]
            assert [hit["score"] for hit in hits] == expected
            assert str(built) not in client.post("/search", json={"query": "a " * 600}).text
        swap("bare")
        assert client.get("/info").json()["model"] is None
        assert "no model" in client.post("/search", json={"query": "cat"}).text
        assert client.post("/search", json={"query": QUERY}).json()["hits"][0]["id"] == "7"


def test_an_empty_index_is_served_and_then_filled(built, tmp_path):
    (file := tmp_path / "cat.txt").write_text(TEXTS["cat"])
    with Retriever(tmp_path / "index") as retriever, serving(retriever) as client:
        assert client.post("/search", json={"query": "cat"}).json() == {"hits": []}
        assert main(["index", str(tmp_path / "index"), str(file), "--model", str(built / "a")]) == 0
        assert client.post("/search", json={"query": "cat"}).json()["hits"][0]["text"] == TEXTS["cat"]
        with serving(retriever, text=False) as vectors_only:
            assert "no model" in vectors_only.post("/search", json={"query": "cat"}).text
            assert vectors_only.post("/search", json={"query": np.ones((2, 128)).tolist()}).json()["hits"]
