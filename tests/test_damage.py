"""No file crashes the process, and damage is refused by name."""

import io
import json
import shutil
import sqlite3
import zlib
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from latefold import DamagedIndexError, Document, Encoder, Index, Passage
from latefold.cli import main
from latefold.codecs.token_codec import TokenCodec
from latefold.stores.local import array_file, segment
from latefold.stores.remote import rows
from latefold.stores.remote.state import SharedState

RNG = np.random.default_rng(0)
QUERY = RNG.standard_normal((3, 16))


def documents(numbers):
    """Of two passages each, in two regions, so that a trained index has two partitions."""
    for n in numbers:
        sets = RNG.standard_normal((2, 5, 16)) + 20 * np.eye(16)[n % 2]
        yield Document(str(n), [Passage(tokens, f"word{n} both", b"page") for tokens in sets], {"n": n})


GIVEN = Encoder.muvera(16, repetitions=2, bits=3, block=4, final_size=40)
KINDS = {
    "8": {},
    "2": {"token_bits": 2, "encoder": GIVEN},
    "32": {"token_bits": 32, "encoding": "float", "encoder": GIVEN},
}


@pytest.fixture(scope="module", params=KINDS)
def original(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    indexed = patch.object(segment, "INDEXED_ROWS", 1 if request.param == "8" else 1024)
    with indexed, Index(folder, **KINDS[request.param]) as index:
        index.put(documents(range(60)))
        index.delete(["7"])
        index.update(["11"], set={"n": 111})
        assert len(index.store.snapshot.trained.partitions) == 2
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "index"))


USES = [
    lambda index: index.search(QUERY, candidates=20),
    lambda index: index.search(QUERY, 1, recall=0.5),
    lambda index: index.search(QUERY, 100, recall=1.0, where={"n": {"$gt": 3}}),
    lambda index: index.search(QUERY, text="word4 word5 both"),
    lambda index: list(index.get_many(index.ids())),
    lambda index: index.info(),
    lambda index: index.put(documents([4, 5, 100])),
    lambda index: index.update(index.ids(after="3", limit=2), where={"n": {"$ne": None}}, set={"m": 1}),
    lambda index: index.delete(where={"n": 9}),
    lambda index: index.optimize(),
]


def use(folder):
    """Read and write a copy. Say whether `check` refuses it, as it must if anything else does."""
    shutil.rmtree(copy := folder.with_name("used"), ignore_errors=True)
    try:
        index = Index(shutil.copytree(folder, copy), threads=1)
    except DamagedIndexError:
        return True
    with index:
        try:
            index.check()
            allowed = ()
        except DamagedIndexError:
            allowed = (DamagedIndexError,)
        for each in USES:
            with suppress(*allowed):
                each(index)
    return bool(allowed)


def rewrite(file, changes):
    """Change a file's arrays, or with None remove them, under good checksums."""
    arrays = array_file.read(memoryview(file.read_bytes())) | changes
    writer = array_file.Writer(stream := io.BytesIO())
    writer.write(arrays.pop("head").tobytes())
    writer.finish({name: array for name, array in arrays.items() if array is not None})
    file.write_bytes(stream.getvalue())


def edit_manifest(folder, edit):
    """`edit` is given the manifest and the database. The checksum is made good."""
    with closing(sqlite3.connect(folder / "latefold.db", isolation_level=None)) as db:
        manifest = json.loads(db.execute("SELECT json FROM manifest").fetchone()[0])
        edit(manifest, db)
        text = json.dumps(manifest).encode()
        db.execute("UPDATE manifest SET json = ?, checksum = ?", [text, zlib.crc32(text)])


def files(folder):
    """The trained state, and the segment that has a deleted document."""
    with Index(folder) as index:
        snapshot = index.store.snapshot
        return folder / snapshot.settings.trained_file, folder / snapshot.segments[-1].segment.name


def test_a_truncated_or_missing_file_is_refused_on_opening(folder):
    for file in [*folder.glob("*.latefold"), folder / "latefold.db"]:
        data = file.read_bytes()
        for size in (0, 10, len(data) // 2, len(data) - (4096 if file.suffix == ".db" else 1)):
            file.write_bytes(data[:size])
            with pytest.raises(DamagedIndexError, match=file.name):
                Index(folder)
        file.unlink()
        with pytest.raises(ValueError, match=file.name):
            Index(folder)
        file.write_bytes(data)
    assert not use(folder)


def test_check_finds_any_changed_byte_and_none_crashes_a_search(folder):
    for file in files(folder):
        data = file.read_bytes()
        for at in [*RNG.integers(len(data), size=12), *range(len(data) - 24, len(data), 4)]:
            file.write_bytes(data[:at] + bytes([data[at] ^ 0x81]) + data[at + 1 :])
            assert use(folder)
            with pytest.raises(DamagedIndexError, match=file.name), Index(folder) as index:
                index.check()
        file.write_bytes(data)
    assert main(["check", str(folder)]) == 0


HARMLESS = {
    "noise": ("centroids", "codes", "attachments", "words", "sketches"),
    "missing": ("center", "flatten", "typical"),
    "nested": ("settings",),
}


def test_nonsense_under_good_checksums_is_refused_or_harmless(folder):
    for file in files(folder):
        data = file.read_bytes()
        for name, array in array_file.read(memoryview(data)).items():
            if not array.size:
                continue
            noise = RNG.integers(256, size=array.nbytes, dtype=np.uint8).view(array.dtype)
            wrongs = {"noise": noise.reshape(array.shape), "short": array[..., :-1], "empty": array[:0]}
            if name != "head":
                wrongs |= {"nested": array[None], "scalar": array.flat[0].reshape(()), "missing": None}
            if array.dtype.kind == "f":
                wrongs |= {str(value): np.full_like(array, value) for value in (np.nan, -np.inf)}
            for how, wrong in wrongs.items():
                rewrite(file, {name: wrong})
                assert use(folder) or name.endswith(HARMLESS.get(how, ())), (name, how)
                file.write_bytes(data)


@pytest.mark.parametrize("original", ["8"], indirect=True)
@pytest.mark.parametrize(
    ("name", "first_use"),
    [
        *((name, USES[0]) for name in ("lengths", "passages", "factors", "strata")),
        *((f"{name}_offsets", USES[4]) for name in ("ids", "texts", "metadata", "attachments")),
        ("key_starts", USES[2]),
        ("word_lengths", USES[3]),
        ("id_order", lambda index: index.ids(after="3")),
    ],
)
def test_an_array_is_validated_on_first_use_and_not_on_opening(folder, tmp_path, name, first_use):
    _, file = files(folder)
    array = array_file.read(memoryview(file.read_bytes()))[name]
    rewrite(file, {name: -array if name == "passages" else np.full_like(array, -1)})
    with Index(folder) as index:
        for call in (first_use, first_use, Index.check, lambda index: index.backup(tmp_path / "copy")):
            with pytest.raises(DamagedIndexError, match=file.name):
                call(index)


@pytest.mark.parametrize("original", ["8"], indirect=True)
def test_a_hit_reads_only_its_own_offsets_and_a_merge_reads_all(folder):
    with Index(folder) as index:
        hits, last = index.search(QUERY, 1), index.store.snapshot.segments[-1].segment
        unused = -1 if hits[0].id == last.id(0) else 0
    arrays = array_file.read(memoryview((file := folder / last.name).read_bytes()))
    columns = ("ids_offsets", "texts_offsets", "metadata_offsets", "word_offsets", "key_starts", "id_order")
    changes = {name: arrays[name].copy() for name in columns}
    for array in changes.values():
        array[unused] = -1
    rewrite(file, changes)
    with Index(folder) as index:
        assert index.search(QUERY, 1) == hits
        with pytest.raises(DamagedIndexError, match=file.name):
            index.optimize()


@pytest.mark.parametrize("original", ["8"], indirect=True)
def test_a_segment_without_deletions_needs_no_mask_but_is_verified(folder):
    with Index(folder) as index:
        segments = index.store.snapshot.segments
        whole = [live.rows for live in segments].index(60)
        assert "alive" not in vars(segments[whole])

    def store(checksum):
        edit_manifest(folder, lambda manifest, _: manifest["segments"][whole].__setitem__(2, checksum))

    for wrong in (-59, 0, None, zlib.crc32(b"\1" * 59)):
        store(wrong)
        with pytest.raises(DamagedIndexError, match="checksum"):
            Index(folder)
    store(zlib.crc32(b"\1" * 60))  # as in format 1
    assert not use(folder)


@pytest.mark.parametrize("value", [0x7FC0, 0x7F80, 0xFF80, 0x7F00])  # NaN, the infinities, and 1.7e38
def test_tokens_out_of_range_are_refused(folder, value):
    _, file = files(folder)
    sound = array_file.read(memoryview(file.read_bytes()))["head"].view(np.uint16)
    for where in (slice(1, 2), slice(17, 18), slice(None)):  # a centre, a scale, and all
        (head := sound.copy())[where] = value
        rewrite(file, {"head": head})
        assert use(folder)


@pytest.mark.parametrize(
    "text",
    ["", "{", "[]", "null", "{},{}", '{"n":NaN}', '{"n":1e999}', "[" * 9999],
    ids=lambda text: text[:9],
)
def test_damaged_metadata_is_refused(folder, text):
    _, file = files(folder)
    count = len(array_file.read(memoryview(file.read_bytes()))["lengths"])
    metadata = np.frombuffer(text.encode() * count, np.uint8)
    rewrite(file, {"metadata": metadata, "metadata_offsets": np.arange(count + 1) * len(text)})
    assert use(folder)


@pytest.mark.parametrize("original", ["8"], indirect=True)
def test_partitions_whose_encoders_differ_are_refused(folder):
    file, _ = files(folder)
    data = file.read_bytes()
    with Index(folder) as index:
        settings = index.store.snapshot.trained.partitions[1].encoder.config
    changes = [{"planes": -settings.planes}, {"pooling": "mean"}, {"fill": None}, {"normalize": True}]
    for change in changes:
        rewrite(file, {f"1/{name}": array for name, array in replace(settings, **change).arrays().items()})
        with pytest.raises(DamagedIndexError, match=file.name):
            Index(folder)
        file.write_bytes(data)


def test_an_empty_index_whose_encoder_has_another_width_is_refused(tmp_path):
    Index(tmp_path, encoder=Encoder(4096, size=64)).close()
    edit_manifest(tmp_path, lambda manifest, _: manifest["settings"].update(dim=16))
    rewrite(next(tmp_path.glob("*.latefold")), {"centroids": np.zeros((1, 16), np.int8)})
    with pytest.raises(DamagedIndexError, match="width"):
        Index(tmp_path)


WRONG = [-1, 1.5, 8.0, True, "", "../x", [], [1, 2], [1, 3, 4], [1, 2, 99], ["a"] * 3, 10**30]


@pytest.mark.parametrize("original", ["8"], indirect=True)
@pytest.mark.parametrize(
    "key", ["token_bits", "encoding", "dim", "model", "shape", "fit", "fitted", "changes", "x"]
)
def test_a_setting_of_the_wrong_type_is_refused(folder, key):
    for value in WRONG + ([] if key in ("model", "shape") else [None, {}]):
        edit_manifest(folder, lambda manifest, _, value=value: manifest["settings"].update({key: value}))
        with pytest.raises(DamagedIndexError):
            Index(folder)


@pytest.mark.parametrize("original", ["8"], indirect=True)
@pytest.mark.parametrize("deleted", [[0], [1], [-1, -2], range(60)])
def test_deleted_rows_must_be_some_whole_documents(folder, deleted):
    def edit(manifest, db):
        (alive := np.ones(60, bool))[list(deleted)] = False
        entry = manifest["segments"][0]
        db.executemany("INSERT INTO deleted (segment, row) VALUES (?, ?)", [(entry[0], n) for n in deleted])
        entry[2] = zlib.crc32(alive.data)

    edit_manifest(folder, edit)
    with pytest.raises(DamagedIndexError, match=r"deleted (row is out|from .* are all)"):
        Index(folder)


@pytest.mark.parametrize("original", ["8"], indirect=True)
@pytest.mark.parametrize("copied", [False, True])
def test_a_segment_that_is_there_twice_is_refused(folder, copied):
    def edit(manifest, _):
        name, *rest = manifest["segments"][0]
        other = shutil.copy(folder / name, folder / f"{'0' * 32}.latefold").name if copied else name
        manifest["segments"].append([other, *rest])

    edit_manifest(folder, edit)
    assert use(folder)


def test_a_database_whose_state_is_damaged_is_refused(tmp_path):
    with Index(f"lancedb://{tmp_path}") as index:
        index.put(documents([1]))
        driver = index.store.driver
        sound = json.loads(driver.state()[1])
        wrongs = [sound | {key: value} for key in sound for value in (-1, 1.5, "../x", [1, -2])]
        for text in ["", "[]", "{}", *map(json.dumps, [*wrongs, sound | {"dim": None}, sound | {"dim": 32}])]:
            assert driver.swap(driver.state()[0], text)
            with pytest.raises(DamagedIndexError), Index(f"lancedb://{tmp_path}") as other:
                other.delete(["2"])
        assert driver.swap(driver.state()[0], json.dumps(sound))
        assert SharedState(driver).read().dim == 16 and index.ids() == ["1"]


def test_a_database_row_that_is_damaged_is_refused():
    for label in (b"", b"{}", b"\xff", b'["a",0,1,{}]', b'["a",1,1,[]]', b"[1,1,1,{}]", b'["a",1.0,1,{}]'):
        with pytest.raises(DamagedIndexError):
            rows.Label.read(bytes(8) + label)
    for content in (b"a", b"a\x09\0\0\0b", b"x", b"t\xff"):
        with pytest.raises(DamagedIndexError):
            rows.read_content(content)
    for bits in (32, 8, 2):
        codec = TokenCodec(16, bits)
        size = codec.offsets(np.array([1]))[-1]
        for record in (b"", b"\0\0\0\0", b"\2\0\0\0" + bytes(size), b"\1\0\0\0" + b"\xff" * size):
            with pytest.raises(DamagedIndexError):
                codec.score(QUERY.astype(np.float32), *rows.read_records([record]))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 99", "format 99.*upgrade latefold"),
        ("DELETE FROM deleted", "latefold.db is damaged"),
        ("UPDATE deleted SET row = 1000000", "latefold.db is damaged"),
        ("UPDATE manifest SET json = CAST(replace(json, '16', '64') AS BLOB)", "latefold.db is damaged"),
        ("DROP TABLE manifest", "latefold.db is damaged"),
        ("UPDATE deleted SET row = 0.5", "latefold.db is damaged"),
        ("DELETE FROM updated", "latefold.db is damaged"),
        ("DROP TABLE updated", "latefold.db is damaged"),
        ("UPDATE updated SET row = row + 2", "latefold.db is damaged"),
        ("UPDATE updated SET row = 1000000", "latefold.db is damaged"),
        ("UPDATE updated SET metadata = CAST('{}' AS BLOB)", "latefold.db is damaged"),
        ("UPDATE updated SET metadata = 1", "latefold.db is damaged"),
    ],
)
def test_a_changed_catalog_is_refused(folder, statement, message):
    files = sorted(folder.glob("*.latefold"))
    with closing(sqlite3.connect(folder / "latefold.db", isolation_level=None)) as db:
        db.execute(statement)
    with pytest.raises(DamagedIndexError, match=message):
        Index(folder)
    assert sorted(folder.glob("*.latefold")) == files


def test_damage_is_never_copied_under_a_fresh_checksum(folder, tmp_path):
    with Index(folder) as index:
        file = folder / index.store.snapshot.segments[0].segment.name
    file.write_bytes(b"x" + file.read_bytes()[1:])
    with Index(folder) as index:
        for copy in (index.optimize, lambda: index.backup(tmp_path / "copy")):
            with pytest.raises(DamagedIndexError, match=file.name):
                copy()
    assert [each.name for each in tmp_path.iterdir()] == ["index"]
