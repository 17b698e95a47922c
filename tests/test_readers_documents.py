import gzip
import json
from email.message import EmailMessage

import pytest

from latefold import Retriever, readers
from latefold.readers import archives, decoding
from tests.office_files import docx, epub, odp, odt, pptx, zipped
from tests.pdfs import write_pdf, write_raw_pdf
from tests.test_models import save_tiny

WORDS = "Le caf\u00e9 co\u00fbte 5 \u20ac, et l'\u00e9t\u00e9 est d\u00e9j\u00e0 fini."


def read(path, content):
    """Each document's text and metadata, without `source`."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [
        (text, {k: v for k, v in fields.items() if k != "source"}) for _, text, fields in readers.read(path)
    ]


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("name", ["a.docx", "a.doc", "A.ODT", "a.epub", "a.rst"])
def test_a_document_becomes_markdown_with_headings(tmp_path, name, gzipped):
    make = {
        "a.epub": epub,
        "A.ODT": odt,
        "a.rst": lambda *parts: "{}\n======\n\n{}\n".format(*parts).encode(),
    }
    content = make.get(name, docx)("Prices", WORDS)
    path, content = (
        (tmp_path / f"{name}.gz", gzip.compress(content)) if gzipped else (tmp_path / name, content)
    )
    assert read(path, content) == [(f"# Prices\n\n{WORDS}", {})]


@pytest.mark.parametrize(("name", "make"), [("a.pptx", pptx), ("a.odp", odp)])
def test_a_slide_is_a_document_that_knows_its_number(tmp_path, name, make):
    (path := tmp_path / name).write_bytes(
        make(("Plan", WORDS), ("", ""), ("", "No title"), ("Plan", "Again"))
    )
    assert list(readers.read(path)) == [
        (f"{path}#slide={number}", text, {"slide": number, "source": str(path)})
        for number, text in enumerate([f"## Plan\n\n{WORDS}", "", "No title", "## Plan\n\nAgain"], 1)
    ]


def test_a_sound_file_without_text_is_not_a_fault(tmp_path):
    scan = write_pdf(tmp_path / "scan.pdf", "").read_bytes()
    files = {"a.pdf": scan, "a.docx": docx("", ""), "a.pptx": pptx(("", "")), "template.pptx": pptx()}
    for name, content in files.items():
        with pytest.raises(readers.NoText, match=f"{name}: .*no text"):
            read(tmp_path / name, content)


@pytest.mark.parametrize("body", [{}, {"cte": "base64", "charset": "cp1252"}, {"subtype": "html"}])
def test_mail(tmp_path, body):
    message = EmailMessage()
    message["Subject"], message["From"] = "Caf\u00e9", "a@example.org"
    message["Date"] = "Tue, 02 Jan 2024 10:00:00 +0100"
    message.set_content(WORDS, **body)
    message.add_attachment(bytes(999), "application", "zip", filename="a.zip")
    text = f"{'# ' * ('subtype' in body)}Caf\u00e9\n\nFrom: a@example.org\n\n{WORDS}"
    fields = {"title": "Caf\u00e9", "from": "a@example.org", "date": "2024-01-02T09:00:00+00:00"}
    fields["attachments"] = ["a.zip"]
    assert read(tmp_path / "a.eml", bytes(message)) == [(text, fields)]
    assert read(tmp_path / "17.host:2,S", b"Received: by x\n" + bytes(message)) == [(text, fields)]
    mailbox = (b"From a@example.org Tue Jan  2 10:00:00 2024\n" + bytes(message) + b"\n") * 2
    assert read(tmp_path / "a.mbox", mailbox) == [(text, fields | {"message": n}) for n in (1, 2)]


def test_mail_with_bad_headers_keeps_its_text(tmp_path):
    content = b"Subject: Caf\xc3\xa9\nTo: a@\nDate: soon\nContent-Type: text/plain; charset=x\n\n"
    [(text, fields)] = read(tmp_path / "a.eml", content + WORDS.encode("cp1252"))
    assert text.endswith(WORDS) and fields["title"] == "Caf\u00e9" and "date" not in fields


def test_a_notebook(tmp_path):
    outputs = [{"text": ["\x1b[31m2\n"]}, {"data": {"image/png": "A" * 999}}]
    cells = [
        {"cell_type": "markdown", "source": ["# Sums\n", "![dial](data:image/png;base64,AAAA)"]},
        {"cell_type": "code", "source": "# add\n1 + 1", "outputs": outputs},
    ]
    content = json.dumps({"cells": cells, "metadata": {"language_info": {"name": "python"}}})
    assert read(tmp_path / "a.ipynb", content) == [
        ("# Sums\ndial\n\n```python\n# add\n1 + 1\n```\n\n```\n2\n```", {})
    ]


def test_sphinx_markup_keeps_its_words(tmp_path):
    content = "Call :func:`~spam`.\n\n.. toctree::\n\n   index\n\n.. versionadded:: 2\n\n   With eggs.\n"
    [(text, _)] = read(tmp_path / "a.rst", content)
    assert text.startswith("Call spam.") and "With eggs." in text and "index" not in text


def test_no_other_file_is_read(tmp_path):
    (other := tmp_path / "other.svg").write_text("<svg><text>swordfish</text></svg>")
    directives = [
        f"include:: {other}",
        f"raw:: html\n   :file: {other}",
        f"csv-table::\n   :url: {other.as_uri()}",
        f"image:: {other}\n   :loading: embed",
    ]
    files = {
        "a.rst": "Words\n\n" + "".join(f".. {each}\n\n" for each in directives),
        "a.docx": docx("Words", "&x;", f'<!DOCTYPE d [<!ENTITY x SYSTEM "{other.as_uri()}">]>'),
        "a.html": f'Words<iframe src="{other}"></iframe><object data="{other}"></object>',
    }
    for name, content in files.items():
        [(text, _)] = read(tmp_path / name, content)
        assert "Words" in text and "swordfish" not in text


@pytest.mark.parametrize(
    ("head", "fields"),
    [
        (
            "---\ntags: [a, b]\nyear: 2024\ndraft: true\n---\n",
            {"tags": ["a", "b"], "year": 2024, "draft": True},
        ),
        ("\ufeff---\r\nday: 2024-01-31\r\n1: 2.5\r\n---\r\n\r\n", {"day": "2024-01-31", "1": 2.5}),
        ("---\na: 1.10\nb: no\nc: 010\nd: 12:30\n---\n", {"a": "1.10", "b": "no", "c": "010", "d": "12:30"}),
        ('+++\ntitle = "Boiler"\nday = 2024-01-31\n+++\n', {"title": "Boiler", "day": "2024-01-31"}),
    ],
)
def test_front_matter_is_metadata(tmp_path, head, fields):
    assert read(tmp_path / "a.md", head + "# Boiler\n") == [("# Boiler\n", fields)]


@pytest.mark.parametrize(
    "head", ["Just a rule", "a: [", "a: &x [1]\nb: [*x, *x]", "a: !!python/name:os.system", "a: !!set {b}"]
)
def test_what_is_not_front_matter_stays_text(tmp_path, head):
    text = f"---\n{head}\n---\nWords"
    assert read(tmp_path / "a.md", text) == [(text, {})]


def test_pictures_in_the_text_are_left_out(tmp_path):
    url = "data:image/png;base64," + "QUJD" * 9999
    [(text, _)] = read(tmp_path / "a.md", f'![dial]({url})\n<img src="{url}">\n\n[image1]: <{url}>\n')
    assert text.startswith("dial\n") and "QUJD" not in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_an_encoding_is_found_however_late_it_shows(tmp_path, encoding):
    path, text = tmp_path / "a.txt", "plain words\n" * 30_000 + WORDS
    assert read(path, text.encode(encoding)) == [(text, {})]
    with decoding.open_text(path) as file:
        assert file.read() == text


def test_a_folder_is_indexed_with_headings_only_where_they_are_meant(tmp_path):
    (folder := tmp_path / "files").mkdir()
    files = {
        "a.py": b"# Prices\nwords = 1\n",
        "a.docx": docx("Prices", "words"),
        "a.odp": odp(("Plan", "words")),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    with Retriever(model=save_tiny(tmp_path / "model")) as retriever:
        retriever.sync([folder])
        found = {hit.id.removeprefix(f"{folder}/"): hit.headings for hit in retriever.search("words")}
    assert found == {"a.py": (), "a.docx": ("Prices",), "a.odp#slide=1": ("Plan",)}


def test_which_files_in_a_folder_are_read(tmp_path):
    pdf = write_pdf(tmp_path / "a.pdf", "Words").read_bytes()
    taken = {"a.py": b"Words", "README": b"Words", "NEWS.gz": gzip.compress(b"Words"), "paper": pdf}
    taken["run.log"] = b"\x1b[1;32mWords\x1b[0m"
    left = {"a.so": b"\x7fELF" + bytes(99), "a.zip": zipped({"a": "b"}), "a.min.js": b"a()", "a.ai": pdf}
    left |= {
        "a.tar.gz": gzip.compress(b"a.txt" + bytes(507)),
        "a.log": b"a\n" * (readers.MAX_UNLISTED // 2 + 1),
    }
    for name, content in taken.items():
        assert read(tmp_path / name, content)[0][0] == "Words" and readers.is_supported(tmp_path / name)
    for name, content in left.items():
        (tmp_path / name).write_bytes(content)
        assert not readers.is_supported(tmp_path / name), name


@pytest.mark.parametrize("name", ["a.txt.gz", "a.pdf.gz", "a.csv.gz", "a.docx", "a.pptx", "a.epub.gz"])
def test_an_archive_that_unpacks_too_far_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(archives, "MAX_UNPACKED", 1 << 20)
    content = b"a" * (2 << 20)
    if name.startswith(("a.docx", "a.pptx", "a.epub")):
        content = zipped({"content.xml": content})
    with pytest.raises(ValueError, match=f"{name}: it unpacks past the limit of 1 MiB"):
        read(tmp_path / name, gzip.compress(content) if name.endswith(".gz") else content)


LINK = "<< /Type /Annot /Subtype /Link /Rect [0 0 9 9] >>"
FIELD = (
    "<< /Type /Annot /Subtype /Widget /FT /Tx /T (a) /V (pump) /F 4 /DA (/F 12 Tf) /Rect [150 695 400 715] >>"
)


@pytest.mark.parametrize(
    ("drawn", "more", "text"),
    [
        (r"[(r) -111 (\302) 444 (e Z) -111 (\310) 444 (urich)] TJ", {}, "r\u00e9 Z\u00fcrich"),
        (r"[(na) 28 (\310) 305 (\365ve c) 416 (\313) -83 (a)] TJ", {}, "na\u00efve \u00e7a"),
        (r"(it\302s \301a\301) Tj", {}, "it\u00b4s `a`"),
        ("(A) Tj 100 0 Td (B) Tj -100 -14 Td (400.01) Tj ET BT 160 686 Td (3) Tj", {}, "A B 400.01 3"),
        ("(Part:) Tj 0 150 Td (Top) Tj", {"page": f"/Annots [{LINK}]"}, "Part: Top"),
        ("(Left) Tj 300 0 Td (Right) Tj", {"page": "/CropBox [0 0 300 800]"}, "Left"),
        ("(Part:) Tj", {"page": f"/Annots [{FIELD}]", "catalog": "/AcroForm << /Fields [] >>"}, "Part: pump"),
    ],
)
def test_a_pdf_reads_as_it_looks(tmp_path, drawn, more, text):
    [record] = readers.read(write_raw_pdf(tmp_path / "a.pdf", f"BT /F 12 Tf 60 700 Td {drawn} ET", **more))
    assert record.text.split() == text.split()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("filled-form.pdf", "Faulty part: bilge pump replaced in spring"),
        ("table-cells.pdf", "Price Count 400.01 3"),
        ("tex-accents.pdf", "Send your r\u00e9sum\u00e9 to Z\u00fcrich."),
        ("inline-picture.md", "# Boiler Bleed the radiator first. dial Then reset it."),
        ("hidden.html", "Sales rose in the autumn."),
        ("xhtml.html", "# Help Refunds take five days."),
    ],
)
def test_reported_files(shared, name, text):
    [record] = readers.read(shared / "files" / name)
    assert record.text.split() == text.split()


def test_a_running_footer_is_kept_once_and_a_line_that_differs_is_kept_everywhere(tmp_path):
    gap = "\n " * 37  # down to the bottom margin
    texts = [f"Same body{gap}\nAcme manual, page {n}\nInvoice {700 + n}" for n in range(1, 5)]
    pages = [page.text.split() for page in readers.read(write_pdf(tmp_path / "a.pdf", *texts))]
    assert pages[0] == texts[0].split()
    assert pages[1:] == [["Same", "body", "Invoice", str(700 + n)] for n in range(2, 5)]
