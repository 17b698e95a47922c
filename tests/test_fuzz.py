"""Mangled files and filters are read, or refused with a ValueError that names them. Nothing else happens.

Set LATEFOLD_FUZZ_ROUNDS for a longer run.
"""

import gzip
import io
import os
import random
import sqlite3
import zipfile
import zlib
from contextlib import closing, suppress

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import test_damage as damage
from hypothesis import given, settings
from hypothesis import strategies as st
from pdfs import write_pdf
from PIL import Image

from latefold import Encoder, Index, readers
from latefold.readers import images
from latefold.readers.qrels import read_qrels
from latefold.readers.queries import read_queries
from latefold.readers.vectors import holds_vectors, read_documents
from latefold.stores.local import array_file
from latefold.stores.remote.urls import Url

ROUNDS = int(os.environ.get("LATEFOLD_FUZZ_ROUNDS", 300))
PIECES = [
    *(bytes([byte]) for byte in b"\"',;|\t\r\n\0\\{}[]()<>/&#:.-e0 \xff"),
    *(b"\xef\xbb\xbf", b"\\ud800", b"1e999", b"9" * 5000, b"null", b"text", b"id", b"[" * 900, b"\xd9\xa3"),
]
LINES = b'{"_id": "a", "title": "T", "text": "one", "metadata": {"n": [1, 2.5]}}\n{"id": 7, "text": "two"}\n'
TABLE = b'Export\nid,title,text,price\na,T,"one, two","1,250.75"\n7,,three,n/a\n'
PAGE = b"<meta charset=utf-8><title>T</title><p>a&amp;<pre>b</pre><table><td>c<svg><title>d"
TOKENS = np.arange(1, 21, dtype=np.float32).reshape(5, 4)


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def npz(write=np.savez, **arrays):
    return saved(lambda file: write(file, **arrays))


def parquet(**columns):
    table = pa.table(
        {"id": ["a", "b"], "tags": [["x"], None], "day": pa.array([1, None], "date32"), **columns}
    )
    return saved(lambda file: pq.write_table(table, file, compression="none"))


def workbook():
    book = openpyxl.Workbook()
    for row in [["Part", "Stock"], ["Pump", 4]]:
        book.active.append(row)
    return saved(book.save)


def picture(kind, **options):
    return saved(lambda file: Image.effect_mandelbrot((9, 7), (-2, -1, 1, 1), 9).save(file, kind, **options))


def documents(path):
    vectors = holds_vectors(path, readers.Columns())
    return list(read_documents(path, readers.Columns()) if vectors else readers.read(path))


def pages(path):
    return list(map(images.draw, images.read(path)))


PDF = saved(lambda file: write_pdf(file, "One re-\nfund", "Two"))
SAMPLES = {
    "a.txt": (documents, "Caf\u00e9\r\n".encode()),
    "a.jsonl": (documents, LINES),
    "a.jsonl.gz": (documents, gzip.compress(LINES, mtime=0)),
    "a.csv": (documents, TABLE),
    "a.tsv": (documents, TABLE.replace(b",", b"\t")),
    "parts.csv": (documents, TABLE.replace(b"text", b"part")),
    "collection.tsv": (documents, b"0\tone two\n1\tthree\n"),
    "log.jsonl": (documents, LINES.replace(b"text", b"message")),
    "a.json": (documents, b"[" + LINES.replace(b"\n", b",", 1) + b"]"),
    "a.xlsx": (documents, workbook()),
    "a.html": (documents, PAGE),
    "a.pdf": (documents, PDF),
    "text.parquet": (documents, parquet(text=["one", "two"])),
    "vectors.parquet": (documents, parquet(vectors=[TOKENS[:2].tolist(), TOKENS[2:].tolist()])),
    "by-id.npz": (documents, npz(a=TOKENS, b=TOKENS[:1])),
    "flat.npz": (documents, npz(ids=["a", "b"], vectors=TOKENS, offsets=[0, 2, 5])),
    "padded.npz": (documents, npz(ids=[b"a"], tokens=TOKENS[None], lengths=[3])),
    "queries.npz": (read_queries, npz(np.savez_compressed, q=TOKENS)),
    "encoder.npz": (
        Encoder.load,
        npz(**Encoder.muvera(2, repetitions=1, bits=1, final_size=2).config.arrays()),
    ),
    "queries.jsonl": (read_queries, LINES),
    "qrels.tsv": (read_qrels, b"query-id\tcorpus-id\tscore\nq\ta\t1\nq\tb\t0\n"),
    "qrels.txt": (read_qrels, b"q 0 a 1\nq 0 b 2\n"),
    "pages.pdf": (pages, PDF),
    **{f"a.{kind}": (pages, picture(kind)) for kind in ("png", "jpeg", "webp", "bmp", "gif")},
    "a.tiff": (pages, picture("tiff", save_all=True, append_images=[Image.new("RGB", (3, 3))])),
}


def mangled(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(content))
        piece = rng.choice([b"", rng.randbytes(1), rng.choice(PIECES), content[other : other + 20]])
        data[at : at + rng.choice([0, len(piece), len(piece), len(piece), 8, len(data)])] = piece
    return bytes(data)


def rezipped(content, rng):
    """With one member mangled under a right checksum, so that the damage gets past the archive."""
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        victim = rng.choice(old.namelist())
        for name in old.namelist():
            new.writestr(name, mangled(old.read(name), rng) if name == victim else old.read(name))
    return buffer.getvalue()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_mangled_file(name, tmp_path):
    (read, content), path, rng = SAMPLES[name], tmp_path / name, random.Random(name)
    path.write_bytes(content)
    assert read(path)
    faults, refused = {}, 0
    for number in range(ROUNDS // {"pages.pdf": 5, "a.xlsx": 15}.get(name, 1)):
        path.write_bytes(
            (rezipped if name.endswith((".npz", ".xlsx")) and number % 2 else mangled)(content, rng)
        )
        try:
            read(path)
        except Exception as error:
            refused += 1
            if not (isinstance(error, ValueError) and str(error).startswith(str(path))):
                faults[type(error)] = number, str(error)[:100]
    assert refused and not faults, str(faults)


@pytest.mark.parametrize("kind", damage.KINDS)
def test_a_mangled_index_is_read_and_written_or_refused_as_damaged(kind, tmp_path):
    """The catalog's own bytes, and under good checksums its manifest and each array."""
    rng, refused = random.Random(kind), 0
    with Index(folder := tmp_path / "index", **damage.KINDS[kind]) as index:
        index.put(damage.documents(range(30)))
        index.delete(["7"])
    catalog = folder / "latefold.db"
    array_files = sorted(folder.glob("*.latefold"), key=os.path.getsize)
    sound = {file: file.read_bytes() for file in [catalog, *array_files]}
    for number in range(ROUNDS // 5):
        file = catalog if number % 3 == 0 else rng.choice(array_files)
        if file != catalog:
            name, array = rng.choice(list(array_file.read(memoryview(sound[file])).items()))
            data = mangled(array.tobytes() or b" ", rng).ljust(array.nbytes, b"\0")[: array.nbytes]
            damage.rewrite(file, {name: np.frombuffer(data, array.dtype).reshape(array.shape)})
        elif number % 2:
            data = bytearray(sound[file])
            data[rng.choice([at for at, byte in enumerate(data) if byte])] = rng.randrange(256)
            file.write_bytes(data)
        else:
            with closing(sqlite3.connect(file, isolation_level=None)) as db:
                text = mangled(db.execute("SELECT json FROM manifest").fetchone()[0], rng)
                db.execute("UPDATE manifest SET json = ?, checksum = ?", [text, zlib.crc32(text)])
        refused += damage.use(folder)
        file.write_bytes(sound[file])
    assert refused


WORDS = ["$and", "$or", "$not", "$eq", "$ne", "$in", "$nin", "$lt", "$gte", "$", "x", ""]
ODDITIES = [
    None,
    True,
    10**400,
    "\ud800",
    b"",
    np.float32("nan"),
    np.array(1),
    np.eye(2),
    np.longdouble(1),
    {1},
]
junk = st.recursive(
    st.integers() | st.floats() | st.sampled_from(WORDS) | st.sampled_from(ODDITIES),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*WORDS, 1]), inner, max_size=2)
    ),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def index():
    index = Index()
    index.add(["a", "b"], [TOKENS] * 2, metadata=[{"x": [1, "a", None]}, {}])
    return index


@settings(max_examples=ROUNDS * 2, derandomize=True, deadline=None, database=None)
@given(where=st.dictionaries(st.sampled_from(WORDS), junk, min_size=1, max_size=2))
def test_anything_as_a_filter(index, where):
    with suppress(ValueError):
        assert sorted(index.ids(where=where) + index.ids(where={"$not": where})) == ["a", "b"]


def test_a_url_is_refused_or_shown_without_its_password():
    rng = random.Random(0)
    for _ in range(ROUNDS * 10):
        password = "".join(rng.choices([*"/?@:#&=%1", "hunter"], k=rng.randrange(5))) + "hunter"
        place = rng.choice(["host", "host:5432/db", "host/db?table=t&x=a@b"])
        with suppress(ValueError):
            assert "hunter" not in Url.parse(f"postgresql://me:{password}@{place}").shown, password
