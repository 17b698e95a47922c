import csv
import datetime
import gzip
import json
import random
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from latefold import readers
from latefold.readers import Columns
from latefold.readers.qrels import read_qrels
from latefold.readers.queries import read_queries
from latefold.readers.vectors import holds_vectors, read_documents

TABLE = "id,Title,text,year\na,Caf\u00e9,one,2020\n007,,two,\n"
ROWS = [("a", "Caf\u00e9\n\none", {"title": "Caf\u00e9", "year": 2020}), ("007", "two", {})]
A, B = np.arange(1, 13, dtype="f").reshape(3, 4), -np.ones((2, 4), "f")
PADDED = np.stack([A, np.pad(B, [(0, 1), (0, 0)])])


def read(path, content=None, **columns):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    records = list(readers.read(path, Columns(**columns)))
    assert all(record.metadata.pop("source") == str(path) for record in records)
    return records


@pytest.mark.parametrize("name", ["t.csv", "t.TSV"])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "\n,,,\n" + TABLE.replace("\n", ",,\r\r,,,\r"),
        "Our export,,,\nMade on,Monday\n\n" + TABLE,
        TABLE.replace("id,Title,text,year", ' ID ,"TITLE", Text,Year'),
        TABLE.replace("007", "id,title,text,year\n007").replace("two,", "two"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, name, separator, content):
    assert read(tmp_path / name, content.replace(",", separator)) == ROWS


@pytest.mark.parametrize("separator", ",;\t")
def test_any_text_comes_back(tmp_path, separator):
    rng = random.Random(0)
    pieces = ["text", "id", '"', ",", ";", "\t", "|", "\n", " ", "\u2028", "\\"]
    for _ in range(30):
        texts = ["<" + "".join(rng.choices(pieces, k=8)) + ">" for _ in range(5)] + ["long" * 40_000]
        with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
        assert [record.text for record in read(tmp_path / "t.csv")] == texts


@pytest.mark.parametrize(
    "texts",
    [
        ['"Hi," she said', '"and so'],
        ['"Hello there', "second row", 'the pipe is 12"', "fourth"],
        ["the first", '"open', 'closed"'],
    ],
)
@pytest.mark.parametrize("above", ["", "id\ttext\n", "Our export\nid\ttext\n"])
def test_tsv_without_quoting(tmp_path, above, texts):
    content = above + "".join(f"{id}\t{text}\n" for id, text in enumerate(texts))
    expected = [(str(id), text, {}) for id, text in enumerate(texts)]
    assert read(tmp_path / "t.tsv", content) == expected


def test_tsv_with_a_line_break_in_a_cell(tmp_path):
    records = read(tmp_path / "t.tsv", 'id\ttext\tn\r\n1\t"one\r\ntwo"\t3\r\n')
    assert records == [("1", "one\ntwo", {"n": 3})]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_a_table_in_excels_encodings(tmp_path, name, encoding):
    texts = [
        "Cr\u00e8me br\u00fbl\u00e9e costs \u20ac4 at the caf\u00e9",
        "\u201cSe\u00f1or M\u00fcller\u201d isn\u2019t in",
    ]
    content = "id,text\r\n1,{}\r\n2,{}\r\n".format(*texts).encode(encoding)
    records = read(tmp_path / name, gzip.compress(content) if name.endswith(".gz") else content)
    assert [record.text for record in records] == texts


def test_queries_and_qrels_in_utf16(tmp_path):
    for name, content in [("q.txt", "caf\u00e9\r\n\r\ntea"), ("r.tsv", "1\t\u00e9\t2\r\n")]:
        (tmp_path / name).write_bytes(content.encode("utf-16"))
    assert read_queries(tmp_path / "q.txt") == {"1": "caf\u00e9", "3": "tea"}
    assert read_qrels(tmp_path / "r.tsv") == {"1": {"\u00e9": 2}}


def test_colberts_collection_keeps_its_ids(tmp_path):
    records = read(tmp_path / "t.tsv", "0\tValves reset\tValves\n1\tIn a day, or two\tRefunds\n")
    assert [record[:2] for record in records] == [
        ("0", "Valves\n\nValves reset"),
        ("1", "Refunds\n\nIn a day, or two"),
    ]


PARTS = [["id", "Part Name", "Stock"], [1, "Bilge pump", 4], [2, "Valve", None]]
PART_TEXTS = ["id: 1\nPart Name: Bilge pump\nStock: 4", "id: 2\nPart Name: Valve"]


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("above", ["", "Parts\n\nMade on,Monday\n", "Parts,,\n,,\n"])
def test_a_table_with_no_text_column(tmp_path, separator, above):
    content = above + "id,Part Name,Stock\n1,Bilge pump,4\n2,Valve,\n"
    assert read(path := tmp_path / "t.csv", content.replace(",", separator)) == [
        (f"{path}#row=1", PART_TEXTS[0], {"id": 1, "part_name": "Bilge pump", "stock": 4}),
        (f"{path}#row=2", PART_TEXTS[1], {"id": 2, "part_name": "Valve"}),
    ]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("kind;body\ntext;hello\n", ["kind: text\nbody: hello"]),
        ("id\tbody\n1\tmaps, text, film\n", ["id: 1\nbody: maps, text, film"]),
        ("Ada,36\nBob,41\n", ["Ada\n36", "Bob\n41"]),
        ("x1,red,big\nx2,blue,small\n", ["x1\nred\nbig", "x2\nblue\nsmall"]),
        ("Country,2020,2021\nPeru,5,6\n", ["Country: Peru\n2020: 5\n2021: 6"]),
        (",note,note\n0,a,b\n", ["0\nnote: a\nnote: b"]),
        ("Staff,,,\nas of,,,May\na,b,c,d\nv,w,x,y\n", ["a: v\nb: w\nc: x\nd: y"]),
        ("one\ntwo, three\nfour\n", ["one", "two, three", "four"]),
    ],
)
def test_no_cell_is_lost(tmp_path, content, texts):
    assert [record.text for record in read(tmp_path / "t.csv", content)] == texts


def test_parquet_with_no_text_column(tmp_path):
    table = pa.table({**{name: cells for name, *cells in zip(*PARTS, strict=True)}, "v": [[0.5], [1.5]]})
    pq.write_table(table, path := tmp_path / "t.parquet")
    assert [record[:2] for record in read(path)] == [(f"{path}#row={n + 1}", PART_TEXTS[n]) for n in (0, 1)]


def workbook(**sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def test_a_workbook(tmp_path):
    faq = [
        ["id", "Text", "row", "Day", "Code", "Sum"],
        [1, "Why?", "B", datetime.date(2024, 1, 2), "1.10", 0.3],
    ]
    book = workbook(Parts=[["Our parts"], [], *([None, *row] for row in PARTS)], FAQ=faq, Old=PARTS)
    book["Old"].sheet_state = "hidden"
    book["Parts"].merge_cells("D4:D5")
    book.save(path := tmp_path / "t.xlsx")
    fields = {"id": 1, "original_row": "B", "day": "2024-01-02", "code": "1.10", "sum": 0.3}
    records = read(path)
    assert [record[:2] for record in records] == [
        (f"{path}#sheet=Parts&row=1", "Our parts"),
        (f"{path}#sheet=Parts&row=4", PART_TEXTS[0]),
        (f"{path}#sheet=Parts&row=5", PART_TEXTS[1] + "\nStock: 4"),
        (f"{path}#sheet=FAQ&row=2", "Why?"),
    ]
    assert records[-1].metadata == fields | {"sheet": "FAQ", "row": 2}
    chosen = read(path, id="id", text=["part name"])
    assert [record[:2] for record in chosen] == [("1", "Bilge pump"), ("2", "Valve")]
    with pytest.raises(ValueError, match="no column 'body'"):
        read(path, text=["body"])


def write_ods(path, rows):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{rows}</table:table>')
    return path


def ods_row(*cells, repeated=1):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    content = "".join(map(cell.format, cells))
    return f'<table:table-row table:number-rows-repeated="{repeated}">{content}</table:table-row>'


def test_an_opendocument_spreadsheet(tmp_path):
    path = write_ods(tmp_path / "t.ods", ods_row("Part", "Bin") + ods_row("Pump", "007"))
    fields = {"part": "Pump", "bin": "007", "sheet": "S", "row": 2}
    assert read(path) == [(f"{path}#sheet=S&row=2", "Part: Pump\nBin: 007", fields)]


@pytest.mark.parametrize("corner", ["XFD1048576", "ZZ100000"])
def test_a_sheet_with_a_huge_range_is_refused(tmp_path, corner):
    book = workbook(Parts=PARTS)
    book["Parts"][corner] = "stray"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match=r"t\.xlsx: a sheet needs over 1 GiB"):
        read(tmp_path / "t.xlsx")


def test_a_cell_repeated_past_the_limit_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"t\.ods: a sheet needs over 1 GiB"):
        read(write_ods(tmp_path / "t.ods", ods_row("long " * 10_000, repeated=1_000_000)))


def test_a_workbook_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("latefold.readers.archives.MAX_UNPACKED", 1 << 20)
    with pytest.raises(ValueError, match=r"t\.ods: it unpacks past"):
        read(write_ods(tmp_path / "t.ods", " " * (2 << 20)))


def test_a_json_file_is_one_document(tmp_path):
    content = (
        '{"name": "app", "db": {"v": 1.10, "tls": true, "hosts": ["a", "b"]}, "xy": [[1, 2]], "n": null}'
    )
    text = "name: app\ndb.v: 1.10\ndb.tls: true\ndb.hosts: a, b"
    assert read(path := tmp_path / "c.json", content) == [(str(path), text, {})]
    commented = '// strict\n{"a": 1,}'
    assert read(path, commented) == [(str(path), commented, {})]


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_any_objects_are_rows(tmp_path, name):
    rows = [{"id": 1, "level": "warn", "at": {"line": 2.5}, "v": [0.5] * 99}, {"text": "cut \ud83d", "n": 1}]
    content = json.dumps(rows) if name == "t.json" else "\n\n".join(map(json.dumps, rows))
    assert read(path := tmp_path / name, content) == [
        (
            f"{path}#row=1",
            "id: 1\nlevel: warn\nat.line: 2.5",
            {"id": 1, "level": "warn", "at": {"line": 2.5}},
        ),
        (f"{path}#row=2", "cut \ufffd", {"n": 1}),
    ]


def test_a_deep_field_is_text_but_not_metadata(tmp_path):
    [record] = read(tmp_path / "t.jsonl", '{"n": 1, "tree": ' + "[" * 40 + '"leaf"' + "]" * 40 + "}")
    assert record[1:] == ("n: 1\ntree: leaf", {"n": 1})


@pytest.mark.parametrize(
    ("line", "message"),
    [("[1]", "is not an object"), ('{"text": "a"}', "needs an '_id'"), ('{"_id": "b"}', "has no 'text'")],
)
def test_every_line_of_a_corpus_must_be_a_document(tmp_path, line, message):
    with pytest.raises(ValueError, match=f"line 2 {message}"):
        read(tmp_path / "c.jsonl", '{"_id": "a", "text": "one"}\n' + line)


def test_a_choice_of_columns(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("id,Key,Question,Long Answer,team\n1,k,Why?,Because.,red\n")
    chosen = read(path, id="KEY", text=["question", "Long Answer"], metadata=["team"])
    assert chosen == [("k", "Why?\n\nBecause.", {"team": "red"})]
    rest = {"id": 1, "key": "k", "long_answer": "Because.", "team": "red"}
    assert read(path, id="", text=["question"]) == [(f"{path}#row=1", "Why?", rest)]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["4.5", "1250.75", "-3", "7.0", "1e-05"], [4.5, 1250.75, -3, 7.0, 0.00001]),
        (["7", "n/a", "#DIV/0!"], [7, "n/a", "#DIV/0!"]),
        (["1.10", "1.1", "1.0"], None),
        (["3.10", "3.11"], None),
        (["1,2", "3,14", "7"], None),
        (["1,250", "100,200"], None),
        (["1.234"], None),
        (["12E3", "7"], None),
        (["0.12345678901234567891"], None),
        (["1.250", "2.500"], None),
        (["10115", "01067"], None),
        (["612 345 678", "192.168.100.200"], None),
        (["12345678901234567890"], None),
        (["NA", "none"], None),
    ],
)
def test_numbers(tmp_path, cells, values):
    records = read(tmp_path / "t.csv", "text;n\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert [record.metadata["n"] for record in records] == (values or cells)


@pytest.mark.parametrize(
    ("cell", "price"),
    [
        ("3.10", 3.1),
        ("4,5", 4.5),
        ("1,250.75", 1250.75),
        ("-1.250,75", -1250.75),
        ("1\u202f250,50", 1250.5),
        ("1,250", "1,250"),
        ("1.250.75", "1.250.75"),
    ],
)
def test_money_may_have_separators_and_end_in_a_zero(tmp_path, cell, price):
    [record] = read(tmp_path / "t.csv", f"text;Unit Price;release\na;{cell};{cell}\n")
    assert record.metadata == {"unit_price": price, "release": cell}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "name,age\nAda,36\nDoe, J,41\nBob,7\n", "line 3 does not have the 2 cells"),
        ("t.xlsx", TABLE, "not a spreadsheet"),
        ("t.csv", "id,text\n1,one, two\n", "line 2 does not have the 2 cells"),
        ("t.csv", 'id,text\n1,"one\n2,two\n', "line 2 has a quotation mark"),
        ("t.csv", "id,text\n\n,one\n", "line 3 needs a string"),
        ("t.csv", "text,Text\na,b\n", "two columns are named 'text'"),
        ("t.csv", "", "the file is empty"),
        ("t.parquet", TABLE, "not a Parquet file"),
    ],
)
def test_a_bad_table_is_named_with_its_error(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(tmp_path / name, content)


def test_parquet_text(tmp_path):
    columns = {
        "ID": [7, None],
        "Text": ["one", None],
        "day": [datetime.date(2024, 1, 2), None],
        "score": [float("nan"), None],
        "metadata": [{"tags": ["x"]}, None],
        "picture": [b"\xff", None],
        "boxes": [A.tolist(), None],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    assert not holds_vectors(path, Columns())
    assert read(path) == [("7", "one", {"day": "2024-01-02", "tags": ["x"]})]


def check_vectors(path):
    assert holds_vectors(path, Columns())
    documents = list(read_documents(path, Columns()))
    assert [(each.id, each.vectors.tolist()) for each in documents] == [("1", A.tolist()), ("2", B.tolist())]


@pytest.mark.parametrize(
    "arrays",
    [
        {"1": A.astype("f2"), "2": np.asfortranarray(B, "f8")},
        {"ids": ["1", "2"], "vectors": PADDED},
        {"ids": [b"1", b"2"], "vectors": np.where(PADDED, PADDED, 9), "lengths": [3, 2]},
        {"ids": [1, 2], "vectors": np.vstack([A, B]), "lengths": [3, 2]},
        {"document_ids": ["1", "2"], "tokens": np.vstack([A, B]), "offsets": [0, 3, 5]},
    ],
)
def test_npz_layouts(tmp_path, arrays):
    np.savez(tmp_path / "v.npz", **arrays)
    check_vectors(tmp_path / "v.npz")


@pytest.mark.parametrize(
    "column",
    [
        pa.array([A.tolist(), B.tolist()]),
        pa.array([A.tolist(), B.tolist()], pa.large_list(pa.list_(pa.float32(), 4))),
        pa.FixedShapeTensorArray.from_numpy_ndarray(PADDED),
    ],
)
def test_parquet_vectors(tmp_path, column):
    pq.write_table(pa.table({"id": [1, 2], "any name": column}), tmp_path / "v.parquet")
    check_vectors(tmp_path / "v.parquet")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": A, "b": B[:, :2]}, "'b' has vectors of width 2"),
        ({"a": A * np.nan}, "'a' holds NaN"),
        ({"a": np.array([A, B], object)}, "Python objects"),
        ({"vectors": A}, "no 'ids'"),
        ({"ids": ["a"], "vectors": PADDED}, "1 ids, but vectors for 2"),
        ({"ids": ["a", "b"], "vectors": A, "offsets": [0, 1, 2]}, "need 'lengths'"),
        ({"ids": ["a", "b"], "vectors": A, "offsets": [0, 4, 3]}, "need 'lengths'"),
    ],
)
def test_bad_vectors_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "v.npz", **arrays)
    with pytest.raises(ValueError, match=f"v.npz: .*{message}"):
        list(read_documents(tmp_path / "v.npz", Columns()))


def test_ragged_vectors_are_not_reshaped(tmp_path):
    pq.write_table(pa.table({"vectors": [[[1.0, 2, 3], [4.0]]]}), tmp_path / "v.parquet")
    with pytest.raises(ValueError, match="row 1 has vectors of different widths"):
        list(read_documents(tmp_path / "v.parquet", Columns()))
