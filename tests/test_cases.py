"""Small inputs that broke other multi-vector systems."""

import os
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
import oracle
import pytest
from numpy.testing import assert_array_equal

import latefold
from latefold import Document, Encoder, Index, Passage
from latefold.core import batches
from latefold.stores.local import array_file, snapshot
from latefold.training import drift

SETS, IDS = oracle.random_sets(0, [6] * 300, 16), oracle.names(300)


def best(index, query):
    return index.search(query, 1)[0]


def test_ids_survive_an_add_a_delete_and_an_add():
    index = Index()
    index.add(IDS[:3], SETS[:3])
    index.add(["3"], [SETS[3]])
    index.delete(["3"])
    index.add(["4"], [SETS[4]])
    assert len(index) == 4
    assert [best(index, SETS[n]).id for n in (0, 1, 2, 4)] == ["0", "1", "2", "4"]


def test_metadata_stays_with_its_document_after_a_delete(tmp_path):
    with Index(tmp_path) as index:
        index.add(list("abc"), SETS[:3], metadata=[{"name": id} for id in "abc"])
        index.delete(["a"])
        hit = best(index, SETS[2])
    with Index(tmp_path) as index:
        assert best(index, SETS[2]) == hit
    assert (hit.id, hit.metadata) == ("c", {"name": "c"})


def test_deleting_unknown_ids_changes_nothing(tmp_path):
    with Index(tmp_path) as index:
        index.add(IDS[:3], SETS[:3])
        before = index.info(), index.search(SETS[0])
        assert index.delete(["x", "y"]) == 0
        assert (index.info(), index.search(SETS[0])) == before


def test_a_document_with_no_tokens_is_not_dropped_from_a_batch():
    with pytest.raises(ValueError, match="position 1 has no tokens"):
        Encoder(16).documents([SETS[0], np.empty((0, 16)), SETS[1]])


def test_single_deletes_rewrite_nothing_in_a_large_index(monkeypatch):
    index, written = Index(encoder=Encoder(2, size=8)), []
    index.add(oracle.names(100_000), np.random.default_rng(0).standard_normal((100_000, 1, 2)))
    monkeypatch.setattr(array_file.Writer, "write", lambda _, data: written.append(data))
    assert sum(index.delete([id]) for id in IDS) == 300
    assert len(index) == 99_700 and not written


def test_no_file_changes_once_it_is_written(tmp_path):
    seen = {}
    with Index(tmp_path) as index:
        index.add(IDS[:50], SETS[:50])
    with Index(tmp_path) as index:
        for step in (
            lambda: None,
            lambda: index.add(IDS, SETS),
            lambda: index.delete(IDS[9:]),
            index.optimize,
        ):
            step()
            assert best(index, SETS[7]).id == "7"
            for file in tmp_path.glob("*.latefold"):
                assert seen.setdefault(file.name, file.read_bytes()) == file.read_bytes()
    assert len(seen) > 2


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_stream_is_indexed_and_searched_in_bounded_memory(tmp_path, monkeypatch):
    for module in (batches, snapshot, drift):
        monkeypatch.setattr(module, "BATCH_BYTES", 1 << 20)
    rng, options = np.random.default_rng(0), {"token_bits": 32, "encoder": Encoder(128, size=256)}
    query = rng.standard_normal((64, 128), np.float32)
    with Index(tmp_path, **options) as index:
        index.add(["first"], [query])  # so that loading the kernels is not counted
        index.search(query)
        stream = (rng.standard_normal((64, 128), np.float32) for _ in range(2000))
        adding = peak_bytes(lambda: index.add(oracle.names(2000), stream))
        size = index.info()["bytes"]

    def search():
        with Index(tmp_path) as index:
            assert (best(index, query).id, len(index)) == ("first", 2001)

    assert size > 60e6 and adding < size / 4 and peak_bytes(search) < size / 20


SEARCHES_ONCE = """
import sys, numpy, latefold
def private():
    return next(1024 * int(line.split()[1]) for line in open("/proc/self/status") if "RssAnon" in line)
query, before = numpy.ones((8, 128)), private()
with latefold.Index(sys.argv[1]) as index:
    assert len(index.search(query)) == 10
    print(index.info()["bytes"], private() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_searching_a_gigabyte_takes_little_private_memory():
    pages = oracle.random_sets(0, [1000] * 20, 128)
    with tempfile.TemporaryDirectory() as folder:
        with Index(folder, token_bits=32, encoder=Encoder(128, size=256)) as index:
            index.add(oracle.names(2000), pages * 100)
            index.search(pages[0][:8])  # so that the kernels are compiled
        size, used = map(int, subprocess.check_output([sys.executable, "-c", SEARCHES_ONCE, folder]).split())
    assert size > 1e9 and used < 0.15 * size


@pytest.mark.parametrize("bits", [32, 16, 8, 4, 2, 1])
@pytest.mark.parametrize("encoding", ["rabitq", "float", "pq"])
def test_one_document_of_one_token(bits, encoding):
    index = Index(token_bits=bits, encoding=encoding)
    index.add(["only"], [[[0.6, 0.8]]])
    assert [(hit.id, round(hit.score, 2)) for hit in index.search([[0, 1]])] == [("only", 0.8)]


@pytest.mark.parametrize("k", [10, 10**30])
def test_k_past_the_number_of_documents(k):
    index = Index()
    index.add(IDS[:3], SETS[:3])
    assert sorted(hit.id for hit in index.search(SETS[0], k)) == IDS[:3]


@pytest.mark.parametrize("subset", [[], ["unknown"]])
def test_a_subset_of_nothing_finds_nothing(subset):
    index = Index()
    index.add(IDS[:3], SETS[:3])
    assert index.search(SETS[0], subset=subset) == []


def test_padding_changes_no_encoding_or_score():
    short, long = oracle.random_sets(0, [2, 9], 16)
    padded = np.stack([np.pad(short, [(0, 7), (0, 0)]), long])
    for encoder in (Encoder(16).centered([short, long]), Encoder.muvera(16)):
        assert_array_equal(encoder.documents(padded)[0], encoder.documents([short])[0])
        assert_array_equal(encoder.queries(padded)[0], encoder.queries([short])[0])
    index = Index()
    index.add(["padded", "long", "short"], [*padded, short])
    scores = {hit.id: hit.score for hit in index.search(SETS[0])}
    assert scores["padded"] == scores["short"]


def test_padding_is_not_a_token_that_scores_zero():
    index, query, document = Index(), [[1, 0]], [[-1, 0], [0, 0]]
    index.add(["a"], [document])
    assert latefold.maxsim(query, [document])[0] == best(index, query).score == -1


@pytest.mark.parametrize("kind", ["bfloat16", "float16", "grad", "float64", "fortran", "strided"])
def test_any_float_type_ranks_like_float32(kind):
    def torch(array, dtype="float32", **options):
        module = pytest.importorskip("torch")
        return module.tensor(array, dtype=getattr(module, dtype), **options)

    convert = {
        "bfloat16": lambda array: torch(array, "bfloat16"),
        "float16": lambda array: torch(array, "float16"),
        "grad": lambda array: torch(array, requires_grad=True),
        "float64": np.float64,
        "fortran": np.asfortranarray,
        "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    }[kind]
    sets = np.rint(np.stack(SETS[:30]) * 64) / 64  # exact in every type
    plain, other = Index(), Index()
    plain.add(IDS[:30], sets)
    other.add(IDS[:30], convert(sets))
    assert other.search(convert(sets[0])) == plain.search(sets[0])


DIES_WHILE_RETRAINING = """
import os, sys, numpy, latefold
from latefold.stores.local.transaction import Transaction
index, sets = latefold.Index(sys.argv[1]), numpy.load(sys.argv[2])
index.add(map(str, range(100)), sets[:100])
index.delete(["0"])
Transaction._seal = lambda *_: os._exit(9)
index.optimize()
"""


def test_dying_while_retraining_loses_nothing(tmp_path):
    np.save(tmp_path / "sets.npy", SETS)
    arguments = [sys.executable, "-c", DIES_WHILE_RETRAINING, tmp_path / "index", tmp_path / "sets.npy"]
    assert subprocess.run(arguments).returncode == 9
    left = set(os.listdir(tmp_path / "index"))
    with Index(tmp_path / "index") as index:
        assert sorted(index.ids()) == sorted(IDS[1:100]) and best(index, SETS[7]).id == "7"
        index.add(["new"], [SETS[0]])
        assert left - set(os.listdir(tmp_path / "index")), "the half-written file is swept away"


def test_deleting_a_file_takes_all_of_its_pages_and_no_others():
    index = Index()
    index.put(Document(id, list(map(Passage, SETS[at : at + 3]))) for id, at in [("a.pdf", 0), ("b.pdf", 3)])
    assert index.delete(["a.pdf"]) == 1
    assert (index.info()["passages"], len(index.get("b.pdf").passages)) == (3, 3)
    assert [(hit.id, hit.passage) for hit in index.search(SETS[5])] == [("b.pdf", 2)]


def test_a_long_list_and_a_rare_filter_both_come_back_full():
    index = Index()
    index.add(oracle.names(3000), oracle.topical(0, 3000), metadata=({"n": n % 100} for n in range(3000)))
    (query,) = oracle.topical(1, 1)
    assert len({hit.id for hit in index.search(query, 200)}) == 200
    assert [hit.metadata for hit in index.search(query, where={"n": 7})] == [{"n": 7}] * 10
