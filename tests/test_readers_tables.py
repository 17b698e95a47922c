import csv
import datetime
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from latefold import readers
from latefold.readers import Columns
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


def test_tsv_without_quoting(tmp_path):
    records = read(tmp_path / "t.tsv", 'id\ttext\n1\t"Hi," she said\n2\t"and so\n')
    assert [record.text for record in records] == ['"Hi," she said', '"and so']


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
        (["4.5", "1,250.75", "-3", "4.5E+01"], [4.5, 1250.75, -3, 45.0]),
        (["4,5", "1.250,75", "1\u202f250,5", "1.250"], [4.5, 1250.75, 1250.5, 1250]),
        (["\uff17", "n/a", "#DIV/0!", "NaN"], [7, None, None, None]),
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
    ("name", "content", "message"),
    [
        ("t.csv", "kind;body\ntext;hello\n", "no column 'text'; give --text-column one of 'kind', 'body'"),
        ("t.tsv", "id\tbody\n1\tmaps, text, film\n", "one of 'id', 'body'"),
        ("t.csv", "id,text\n1,one, two\n", "line 2 does not have the 2 cells"),
        ("t.csv", 'id,text\n1,"one\n2,two\n', "line 2 has a quotation mark"),
        ("t.csv", "id,text\n\n,one\n", "line 3 needs a string"),
        ("t.csv", "text,Text\na,b\n", "two columns are named 'text'"),
        ("t.csv", "", "the file is empty"),
        ("t.csv", TABLE.encode("cp1252"), "save it as UTF-8"),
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
