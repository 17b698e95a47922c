import gzip
import json
from pathlib import Path

import pytest

from latefold import readers
from tests.pdfs import write_pdf

LINES = '{"_id": "a", "title": "Caf\u00e9", "text": "one\u2028two"}\n{"_id": 7, "text": "three"}\n'
BINARY = bytes(range(256)) * 4


def read(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(readers.read(path))


@pytest.mark.parametrize("content", [b"# A\nb\n", b"\xef\xbb\xbf# A\r\nb\r\n", b"# A\rb\r"])
def test_a_text_file_is_one_document(tmp_path, content):
    path = tmp_path / "Notes.MD"
    assert read(path, content) == [(str(path), "# A\nb\n", {"source": str(path)})]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.jsonl", LINES),
        ("c.JSONL", "\ufeff\n" + LINES.replace("\n", "\r\n\r\n")),
        ("c.jsonl", LINES.replace("_id", "ID").replace("title", "Title")),
        ("c.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
        ("c.jsonl", LINES.encode("utf-16")),
    ],
)
def test_json_lines_as_people_save_them(tmp_path, name, content):
    source = str(tmp_path / name)
    assert read(tmp_path / name, content) == [
        ("a", "Caf\u00e9\n\none\u2028two", {"title": "Caf\u00e9", "source": source}),
        ("7", "three", {"source": source}),
    ]


def test_a_pdf_is_a_document_for_each_page(tmp_path):
    path = write_pdf(tmp_path / "A.PDF", "Caf\u00e9 re-\nfunds come\nsoon.", "", "Three")
    assert list(readers.read(path)) == [
        (f"{path}#page={page}", text, {"page": page, "source": str(path)})
        for page, text in enumerate(["Caf\u00e9 refunds come\nsoon.", "", "Three"], 1)
    ]


PAGE = """<TITLE>Caf\u00e9</TITLE><style>p {}</style><script>if (a<b) go()</script>
<nav>Home</nav><h1>Re<b>funds</b></h1><!-- note --><p hidden>Secret<p>Five
  days &amp; &lt;script&gt;<br>more<table><tr><td>a<td>b<tr><td>c</table><pre>x
  y</pre>"""


@pytest.mark.parametrize(
    "content",
    [
        PAGE,
        "\ufeff" + PAGE.replace("\n", "\r\n"),
        PAGE.encode("utf-16"),
        ('<meta charset="windows-1252">' + PAGE).encode("cp1252"),
        PAGE.replace("<nav>", "<div>" * 500 + "<nav>"),
        PAGE.encode("cp1252"),
    ],
    ids=range(6),
)
def test_html_is_what_a_browser_shows(tmp_path, content):
    path = tmp_path / "a.htm"
    text = (
        "# Caf\u00e9\n\n# Refunds\n\nFive days & \\<script>  \nmore\n\n"
        "| a | b |\n| --- | --- |\n| c |  |\n\n```\nx\n  y\n```"
    )
    assert read(path, content) == [(str(path), text, {"title": "Caf\u00e9", "source": str(path)})]


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<title>A</title><h1>A</h1><h3>B<br><i>c</i></h3><h2> </h2>d", "# A\n\n### B c\n\nd"),
        ("<title>A</title><p>A<p>b", "# A\n\nb"),
        ("<ol start=3><li><p>a<li>b<ul><li>c</ul><li>d</ol>e", "3. a\n\n4. b\n\n   - c\n\n5. d\n\ne"),
        ("<pre>```\n# a<br>b</pre>", "````\n```\n# a\nb\n````"),
        ("<p># a<br>---<p>```<p>&lt;script&gt; #1", "\\# a  \n\\---\n\n\\`\\`\\`\n\n\\<script> #1"),
        (
            "<table><caption>T<tr><th>a|b<tr hidden><td>x<tr><td><td><p>c<p>d</table>",
            "*T*\n\n| a\\|b |  |\n| --- | --- |\n|  | c d |",
        ),
        ("<table><tr><td>a<td><h2>B</h2>c<tr><td>d<td>e</table>", "a\n\n## B\n\nc\n\nd\n\ne"),
        ("<table><tr><td><p>a<p>b</table>", "a\n\nb"),
        ('<p style="color: red; DISPLAY : none">x<p style="visibility:hidden">x<p style="">a', "a"),
        ('<body style="display:none" hidden><p>a', "a"),
        ('<?xml version="1.0"?><html><head><title/><script src="a.js"/></head><body><div hidden=""/>a', "a"),
        ("<div role=navigation>x</div><article>a<footer>b</footer></article><footer>x</footer>", "a\n\nb"),
        ("<h2>A<a class=headerlink href=#a>x</a></h2><div class=menu><a href=u>Soup</a>", "## A\n\nSoup"),
        ('a<img alt=dial src="data:image/png;base64,AAAA"><svg><text>b</text></svg>', "a dial b"),
    ],
)
def test_html_keeps_its_structure_as_markdown(tmp_path, page, text):
    assert read(tmp_path / "a.html", page)[0].text == text


@pytest.mark.parametrize("opening", ["<ul><li>a", "<table><tr><td>a", "<h1><div>a", "<pre>a"])
def test_deep_html_gives_text_in_proportion(tmp_path, opening):
    [record] = read(tmp_path / "a.html", opening * 2000)
    assert record.text.count("a") == 2000 and len(record.text) < 100_000


def test_no_field_is_lost(tmp_path):
    row = {"_id": "a", "title": None, "text": "b", "year": float("nan"), "metadata": {"source": "wiki"}}
    [record] = read(tmp_path / "c.jsonl", json.dumps(row))
    assert record.metadata == {"year": None, "original_source": "wiki", "source": str(tmp_path / "c.jsonl")}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.jsonl", LINES + "{oops", "line 3 is not valid JSON"),
        ("c.jsonl", LINES + "[1]", "line 3 is not an object"),
        ("c.jsonl", LINES + '{"text": "a"}', "line 3 needs an '_id'"),
        ("c.jsonl", LINES + '{"_id": "a", "body": "b"}', "line 3 has no 'text'"),
        ("c.jsonl", LINES + '{"_id": "a", "text": ["b"]}', "'text' that is not a string"),
        ("c.jsonl", '{"_id": "a", "text": "\\ud83d"}', "line 1 holds half of a Unicode"),
        ("c.jsonl.gz", LINES, "Not a gzipped file"),
        ("c.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-12], "ended before"),
        ("c.txt", BINARY, "binary data"),
        ("c.docx", "words", "not a document"),
        ("c.pptx", b"PK\3\4", "not a document"),
        ("c.ipynb", '{"cells": [1]}', "not a notebook"),
        ("c.eml", "Just words", "no headers"),
        ("c.pdf", "", "not a PDF"),
        ("c.pdf", "%PDF-1.7\n1 0 obj", "not a PDF"),
        ("c.xyz", BINARY, "not a format"),
    ],
)
def test_a_bad_file_is_named_with_its_error(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(tmp_path / name, content)


def test_a_path_has_one_spelling(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "docs")
    monkeypatch.chdir(tmp_path / "docs")
    spellings = ["a.md", "./a.md", "../link/a.md", tmp_path / "docs/a.md"]
    assert {readers.locate(path) for path in spellings} == {Path.cwd() / "a.md"}


def test_cranfield(shared):
    records = list(readers.read(shared / "data/cranfield/corpus.jsonl.gz"))
    assert len({record.id for record in records}) == 1400
    assert sum(not record.text.strip() for record in records) == 2
