"""The tools for agents, called by the SDK's client: over stdio, and in this process where that is enough."""

import base64
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from latefold import Document, Index, Passage, Retriever
from latefold.cli import main
from latefold.mcp import Server
from tests.pdfs import write_pdf
from tests.test_custom_model import Complete, Words

LONG = " ".join(f"word{number}" for number in range(200))


class Agent:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def content(self, tool, **arguments):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        assert not result.is_error, result.content
        return result.content

    def __call__(self, tool, **arguments):
        return json.loads(self.content(tool, **arguments)[0].text)

    def found(self, query, **arguments):
        return [hit["id"] for hit in self("search", query=query, **arguments)["hits"]]

    def read(self, **arguments):
        place, text = self.content("read", **arguments)
        return json.loads(place.text), text.text

    def error(self, tool, **arguments):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        assert result.is_error
        return result.content[0].text


@contextmanager
def connected(server, **options):
    client = Client(server, read_timeout_seconds=300, **options)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield Agent(portal, client)


def python(*arguments):
    return StdioServerParameters(command=sys.executable, args=list(map(str, arguments)), env=dict(os.environ))


def serving(retriever):
    return connected(Server("test", lambda: retriever))


def from_file(path, modified="2024-01-01T00:00:00+00:00", **more):
    path = Path(path)
    return more | {
        "source": str(path),
        "source_folder": str(path.parent),
        "source_name": path.name,
        "source_type": path.suffix[1:],
        "source_modified": modified,
    }


@pytest.fixture(scope="module")
def agent():
    documents = {
        "/a/cat.md": ("cat sleeps", from_file("/a/cat.md", author={"name": "Kim"}, blob="x" * 600)),
        "/a/b/long.txt": (LONG, from_file("/a/b/long.txt", "2025-03-01T12:00:00+00:00")),
        "/ab/dog.md": ('dog "},{"id":"x', from_file("/ab/dog.md", "2023-01-01T00:00:00+00:00")),
    } | {f"/ab/t.pptx#slide={n}": (f"talk {n}", from_file("/ab/t.pptx", slide=n)) for n in (2, 9, 10)}
    texts, metadata = zip(*documents.values(), strict=True)
    with Retriever(model=Complete()) as retriever:
        retriever.add(list(documents), texts, metadata=metadata)
        with serving(retriever) as agent:
            yield agent


def test_a_folder_is_searched_and_read_over_stdio(tmp_path):
    docs, index = tmp_path / "docs", str(tmp_path / "index")
    docs.mkdir()
    (docs / "shop.md").write_text("# Shop\n\n## Refunds\n\nMoney is back on your card in five days. Olé!\n")
    write_pdf(docs / "pets.pdf", "Dogs need a walk every morning.", "A cat sleeps for most of the day.")
    assert main(["index", index, str(docs)]) == 0
    shutil.rmtree(docs)

    with connected(python("-m", "latefold", "mcp", index)) as agent:
        tools = agent.portal.call(agent.client.list_tools).tools
        assert [tool.name for tool in tools] == ["search", "read", "list_documents", "info"]
        assert all(tool.annotations.read_only_hint for tool in tools)

        [hit] = agent("search", query="how long do cats sleep?", k=1)["hits"]
        assert (hit["source"], hit["page"]) == (str(docs / "pets.pdf"), 2)
        place, text = agent.read(id=hit["id"], passage=hit["passage"])
        assert text.strip() == hit["text"] == "A cat sleeps for most of the day."
        assert "Dogs" in agent.read(**place["previous"])[1]

        assert agent("info")["folder"] == str(docs)
        filters = {"path": str(docs), "types": ["md"], "modified_after": "2020-01-01"}
        [hit] = agent("search", query="how long do cats sleep?", **filters)["hits"]
        assert hit["headings"][0] == "Shop" and hit["text"].endswith("Olé!")

        with Retriever(index) as writer:
            writer.add(["tea"], ["Brew green tea at eighty degrees."])
            writer.delete([hit["id"]])
        assert agent.found("water temperature for tea", k=1) == ["tea"]
        assert "there is no document" in agent.error("read", id=hit["id"])


# The command, without the server extra, and with a model that prints and loads only when it is let.
HELD_BACK = """
import os, sys, time
sys.modules["fastapi"] = sys.modules["prometheus_client"] = None
from latefold import models
from latefold.cli import main

def load(*_, **__):
    print("loading", flush=True)
    os.write(1, b"from C")
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.01)
    raise OSError("the model cannot be downloaded")

models.load = load
main(["mcp", sys.argv[1]])
"""


@pytest.fixture
def unloaded(tmp_path):
    """An index that names a model."""
    with Index(tmp_path / "index") as index:
        index.bind_model({"name": "some/model"})
        index.put([Document("a", [Passage(np.eye(8), "some text")])])
    return tmp_path / "index"


def contents(folder):
    return {file: file.read_bytes() for file in folder.iterdir()}


def test_only_a_search_waits_for_the_model_and_nothing_else_reaches_the_client(unloaded, tmp_path):
    stray, before = [], contents(unloaded)

    async def receive(message):
        stray.append(message)

    server = python("-c", HELD_BACK, unloaded, tmp_path / "go")
    with connected(server, mode="legacy", message_handler=receive) as agent:
        waiting = agent.portal.start_task_soon(agent.client.call_tool, "search", {"query": "text"})
        assert agent("info")["documents"] == 1
        assert agent.read(id="a")[1] == "some text"
        assert not waiting.done()
        (tmp_path / "go").touch()
        assert waiting.result().is_error and "cannot be downloaded" in waiting.result().content[0].text
    assert not stray and contents(unloaded) == before


def test_it_ends_with_its_input_even_while_the_model_loads(unloaded, tmp_path):
    command = [sys.executable, "-c", HELD_BACK, unloaded, tmp_path / "never"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        assert b"loading\n" in process.stderr
        assert process.communicate(timeout=60)[0] == b""
    assert process.returncode == 0


def test_a_wrong_location_fails_at_once_and_makes_nothing(tmp_path, capsys):
    assert main(["mcp", str(tmp_path / "typo")]) == 1
    printed = capsys.readouterr()
    assert "typo" in printed.err and not printed.out and not (tmp_path / "typo").exists()


def test_hits_are_compact_and_cite_their_place(agent):
    [slide] = agent("search", query="talk 9", k=1, hybrid=False)["hits"]
    assert slide == {
        "id": "/ab/t.pptx#slide=9",
        "source": "/ab/t.pptx",
        "source_modified": "2024-01-01T00:00:00+00:00",
        "slide": 9,
        "passage": 0,
        "score": pytest.approx(2, abs=0.02),
        "text": "talk 9",
    }
    assert agent("search", query="talk 9", k=1)["hits"][0]["score"] > slide["score"]  # hybrid by default
    [cat] = agent("search", query="cat", k=1)["hits"]
    assert (cat["metadata"], cat["metadata_left_out"]) == ({"author": {"name": "Kim"}}, 1)
    assert agent("read", id=cat["id"])["metadata"]["blob"] == "x" * 600
    assert agent("search", query="dog", k=1)["hits"][0]["text"] == 'dog "},{"id":"x'


def test_further_hits(agent):
    assert agent.found("cat", k=3) + agent.found("cat", k=3, offset=3) == agent.found("cat", k=6)
    assert agent.found("word7 word150", k=2, per_document=2) == ["/a/b/long.txt"] * 2
    assert agent("search", query="cat", offset=6) == {"hits": [], "note": "there are no more"}


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        ({"path": "/a/"}, ["/a/b/long.txt", "/a/cat.md"]),
        ({"path": "/a/cat.md"}, ["/a/cat.md"]),
        ({"types": [".MD", "*.txt"]}, ["/a/b/long.txt", "/a/cat.md", "/ab/dog.md"]),
        ({"modified_after": "2025-03-01"}, ["/a/b/long.txt"]),
        ({"modified_after": "2025-03-01T13:00+01:00"}, ["/a/b/long.txt"]),
        ({"modified_before": "2024-01-01"}, ["/ab/dog.md"]),
        ({"where": {"author.name": "Kim"}}, ["/a/cat.md"]),
        ({"path": "/ab", "types": ["md"], "where": {}}, ["/ab/dog.md"]),
    ],
)
def test_filters(agent, arguments, ids):
    assert sorted(agent.found("cat", **arguments)) == agent("list_documents", **arguments)["ids"] == ids


def test_a_filter_that_nothing_passes_is_named_as_the_cause(agent):
    assert "no document passes" in agent("search", query="cat", types=["doc"])["note"]
    assert "no document passes" in agent("list_documents", path="/c")["note"]


def test_a_list_goes_on(agent):
    first = agent("list_documents", limit=3)
    rest = agent("list_documents", limit=3, after=first["next"])
    assert first["ids"] + rest["ids"] == agent("list_documents")["ids"] and "next" not in rest


def test_reading_on_from_a_hit_gives_the_whole_document_once(agent):
    [hit] = agent("search", query="word100", k=1)["hits"]
    middle, text = agent.read(id=hit["id"], passage=hit["passage"], limit=300)
    assert len(text) == 300 and hit["text"] in text[130:170]
    for way in ("next", "previous"):
        place = middle
        while way in place:
            place, more = agent.read(**place[way])
            assert len(more) <= 300
            text = text + more if way == "next" else more + text
    assert text == LONG


def test_reading_goes_on_to_the_slides_that_there_are(agent):
    place, _ = agent.read(id="/ab/t.pptx#slide=9")
    assert [agent.read(**place[way])[1] for way in ("previous", "next")] == ["talk 2", "talk 10"]
    assert "next" not in agent.read(**place["next"])[0]


def test_info_tells_what_to_filter_by(agent):
    info = agent("info")
    keys = info.pop("metadata")
    assert info == {"documents": 6, "model": "words-v1", "page_images": False, "hybrid": True, "folder": "/"}
    assert keys["source_type"]["commonest"] == [["pptx", 3], ["md", 2], ["txt", 1]]
    assert keys["source_folder"]["commonest"][0] == ["/ab", 4]
    assert [keys["source_modified"][end][:10] for end in ("min", "max")] == ["2023-01-01", "2025-03-01"]
    assert keys["author.name"] == {"distinct": 1, "commonest": [["Kim", 1]]}


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("search", {"query": " "}, "the query is empty"),
        ("search", {"query": "cat", "k": 21}, "less than or equal to 20"),
        ("search", {"query": "cat", "folder": "/a"}, "no argument 'folder': it takes query, k, path"),
        ("search", {"query": "cat", "path": "a"}, "must be absolute: info lists"),
        ("search", {"query": "cat", "modified_after": "2024"}, "such as 2025-03-01"),
        ("search", {"query": "cat", "where": {"a": {"$like": 1}}}, "use $eq, $ne"),
        ("read", {"id": __file__}, "take an id from search"),
        ("read", {"id": "/ab/t.pptx"}, "such as '/ab/t.pptx#slide="),
        ("read", {"id": "/a/cat.md", "passage": 1}, "has passages 0 to 0"),
        ("read", {"id": "/a/cat.md", "offset": 10}, "has 10 characters"),
        ("read", {"id": "/a/cat.md", "offset": 0, "passage": 0}, "not both"),
    ],
)
def test_errors_tell_the_fix(agent, tool, arguments, message):
    assert message in agent.error(tool, **arguments)


def test_replies_stay_small_as_an_index_grows(monkeypatch):
    monkeypatch.setattr("latefold.core.facets.SAMPLE", 20)
    with Retriever(model=Words()) as retriever, serving(retriever) as agent:
        assert "empty" in agent("search", query="cat")["note"]
        metadata = [{"year": 1900 + n, "tag": f"t{n}"} for n in range(40)]
        retriever.add(map(str, range(40)), ["c" * 50_000] * 40, metadata=metadata)
        [hit] = agent("search", query="cat", k=1)["hits"]
        assert hit["truncated"] and len(hit["text"]) == 2_000
        assert len(agent.read(id=hit["id"], passage=0)[1]) == 6_000
        info = agent("info")
        assert (info["documents"], info["sampled"]) == (40, 20)
        assert info["metadata"]["year"]["min"] <= 1920 and len(info["metadata"]["tag"]["commonest"]) == 10


def test_pages_come_as_images(tmp_path):
    from PIL import Image

    from tests.page_models import colpali

    with Retriever(model=colpali(tmp_path)) as retriever:
        retriever.add_pages(["red", "blue"], [Image.new("RGB", (60, 80), each) for each in ("red", "blue")])
        with serving(retriever) as agent:
            info = agent("info")
            assert info["page_images"] and not info["hybrid"]
            _, label, image = agent.content("search", query="a red page", k=1)
            assert image.mime_type == "image/jpeg"
            assert base64.b64decode(image.data) == retriever.thumbnail(json.loads(label.text)["image_of"])
            _, image = agent.content("read", id="blue", passage=0)
            assert base64.b64decode(image.data) == retriever.thumbnail("blue")
