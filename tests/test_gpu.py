"""The device path on CPU tensors, in plain torch and then in Triton's interpreter.

LATEFOLD_TEST_DEVICE=cuda runs the same tests on a card.
"""

import gc
import os
import pickle
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import oracle
import pytest
import torch
from oracle import names, random_sets, topical

from latefold import Document, Encoder, Index, Passage, chamfer, maxsim
from latefold.codecs.encoding_codec import EncodingCodec
from latefold.codecs.token_codec import TokenCodec
from latefold.gpu import device as devices
from latefold.gpu import open_device
from latefold.gpu.device_records import Records
from latefold.gpu.scan import Scanner

DEVICE = os.environ.get("LATEFOLD_TEST_DEVICE", "cpu")
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
BITS = (32, 16, 8, 4, 2, 1)
needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton is made for Linux")


def tensors(sets):
    return [torch.tensor(tokens, device=DEVICE) for tokens in sets]


def padded(sets):
    return torch.nn.utils.rnn.pad_sequence(tensors(sets), batch_first=True)


def close(found, expected, tolerance=1e-5):
    assert found.dtype == torch.float32 and found.device.type == torch.device(DEVICE).type
    np.testing.assert_allclose(found.cpu(), expected, rtol=tolerance, atol=tolerance)


def ids(hits):
    return [hit.id for hit in hits]


@pytest.fixture
def cramped(monkeypatch):
    monkeypatch.setattr(devices, "WORKSPACE", 30_000)
    monkeypatch.setattr(devices, "_MOST", 30_000)


@pytest.mark.parametrize(("dim", "length"), [(2, 1), (48, 32), (131, 70)])
def test_kernel_scores_floats_exactly(dim, length, cramped):
    assert not INTERPRETING or open_device(DEVICE).fused
    query, *documents = random_sets(dim, [length, 1, 63, 64, 65, 150, 7], dim)
    documents[0] = -np.abs(documents[0]) * np.sign(query[0])  # a negative best must not lose to padding
    expected = oracle.maxsim(query, documents)
    close(maxsim(query, documents, device=DEVICE), expected)
    close(
        chamfer(padded([query, np.tile(query, (2, 1))])[0], padded(documents), device=DEVICE),
        expected / length,
    )


@pytest.mark.parametrize(("bits", "dim"), [*((bits, 37) for bits in BITS), (8, 131)])
def test_kernel_scores_stored_tokens(bits, dim):
    documents = oracle.cone(random_sets(bits, [1, 70, 3, 520, 9], dim), 0)
    queries = random_sets(99, [1, 40], dim)
    queries[0] *= 1e9  # past float16
    with Index(token_bits=bits, device=DEVICE) as index:
        index.add(names(5), documents)
        index.add(["late"], documents[2:3])
        for query, hits in zip(queries, index.search_many(tensors(queries), recall=1), strict=True):
            stored = [index.get(hit.id).passages[0].vectors for hit in hits]
            scores, scale = [hit.score for hit in hits], np.linalg.norm(query, axis=1).sum()
            assert len(hits) == 6 and scores == sorted(scores, reverse=True)
            tolerance = scale * (1e-6 if bits > 8 else 3e-4)
            np.testing.assert_allclose(scores, oracle.maxsim(query, stored), atol=tolerance)


@pytest.mark.parametrize("kind", ["rabitq", "pq", "float"])
def test_kernel_scans_codes(kind, cramped):
    rng, device = np.random.default_rng(0), open_device(DEVICE)
    encodings, queries = (rng.standard_normal((count, 317), np.float32) for count in (300, 3))
    queries[0], queries[1, 20:200] = 0, 0
    codec = EncodingCodec.train(kind, encodings[:200])
    codes = decoded = codec.encode(encodings.copy())[0]
    if kind == "rabitq":
        decoded = np.where(encodings < codec.mean[:317], -1, 1)
    elif kind == "pq":
        decoded = codec.book[np.arange(40), :, codes].reshape(300, -1)
    segments = [device.upload(some.T) for some in np.split(codes, [1, 280])]
    close(Scanner(device, codec).scan(device.upload(queries), segments), queries @ decoded[:, :317].T, 1e-4)


@needs_triton
@pytest.mark.skipif(INTERPRETING, reason="this is that run")
def test_the_interpreter_agrees():
    # Triton chooses between compiling and interpreting when it is imported.
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "test_kernel_"]
    run = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@needs_triton
@pytest.mark.skipif(INTERPRETING, reason="an interpreted kernel cannot be compiled")
@pytest.mark.parametrize(("capability", "bits"), [(80, 8), (90, 8), (80, 32), (90, 16), (90, 2), (80, None)])
def test_triton_compiles_for_cuda(capability, bits):
    compiled = compile_kernel(capability, bits)
    assert compiled.asm["cubin"] and "tf32" not in compiled.asm["ptx"]
    assert ("mma" in compiled.asm["ptx"]) == (bits in (8, 2))
    assert compiled.metadata.shared <= 99 * 1024  # the least that any of these cards has


def compile_kernel(capability, bits, dim=128):
    """MaxSim for these token bits, or for None, the scan."""
    import triton
    from triton.backends.compiler import GPUTarget

    from latefold.gpu import fused

    types = dict.fromkeys(["out", "queries", "tables"], "*fp32")
    types |= dict.fromkeys(["rows", "which", "query_offsets", "offsets", "columns"], "*i64")
    if bits is None:
        kernel, constants = fused.scan_kernel, fused.SCAN_TILES
        types |= {"codes": "*u8", "queries": "i32"}
    else:
        kernel, constants = (
            fused.maxsim_kernel,
            fused.maxsim_constants(bits, dim, TokenCodec(dim, bits).width),
        )
        types |= {"codes": {32: "*fp32", 16: "*i16", 8: "*i8"}.get(bits, "*u8"), "nearest": "*i16"}
        types |= {"centers": "*bf16", "scales": "*bf16", "steps": "*u8", "centroids": "*i8", "levels": "*i8"}
        constants |= dict.fromkeys(["nearest", "steps", "centroids", "levels"] * (bits >= 8))
        constants |= dict.fromkeys(["centers", "scales"] * (bits == 32))
    signature = {
        name: "constexpr" if name in constants else types.get(name, "i32") for name in kernel.arg_names
    }
    aligned = {(i,): [["tt.divisibility", 16]] for i, type in enumerate(signature.values()) if "*" in type}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32))


def variant(encoder, **changes):
    return Encoder.from_config(replace(encoder.config, **changes))


def paper(**options):
    return Encoder.muvera(24, **{"repetitions": 3, "bits": 4} | options)


ENCODERS = {
    "default": lambda: Encoder(24),
    "centred": lambda: Encoder(24, repetitions=3, buckets=70, block=5).centered(topical(1, 9, 24)),
    "polytope means": lambda: variant(Encoder(24, size=2000), pooling="mean"),
    "paper": paper,
    "one bucket": lambda: paper(bits=0),
    "identity, unfilled": lambda: paper(projection="identity", fill=False),
    "sketched": lambda: paper(projection="sketch", final_size=101, normalize=True),
    "reordered": lambda: variant(
        paper(), fill="lowest-bucket", slots=np.roll(np.arange(16), 3), query_center=np.full(24, 0.1)
    ),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_encodings_are_the_cpu_paths(name, monkeypatch):
    encoder, sets = ENCODERS[name](), random_sets(3, [1, 2, 60, 9, 130], 24)
    moved = pickle.loads(pickle.dumps(encoder.to(DEVICE)))
    close(moved.documents(padded(sets)), encoder.documents(sets), 1e-4)
    close(moved.queries(tensors(sets)), encoder.queries(sets), 1e-4)
    assert moved.documents([]).shape == (0, encoder.size)


def test_encodings_are_the_oracles_in_any_chunks(cramped):
    sets = topical(0, 12, 24)
    ours = Encoder(24, repetitions=2, buckets=8, block=4, device=DEVICE).centered(tensors(sets))
    for encoder, encode in (ours, oracle.improved_encoding), (paper(device=DEVICE), oracle.paper_encoding):
        close(encoder.documents(sets), [encode(encoder.config, tokens) for tokens in sets], 1e-4)
        close(encoder.queries(sets), [encode(encoder.config, tokens, True) for tokens in sets], 1e-4)


def test_any_tensors_stay_off_numpy(monkeypatch):
    query, *documents = random_sets(0, [4, 5, 5, 5], 16)
    documents[1][2] = 0
    expected, buffer = oracle.maxsim(query, documents), torch.empty(5, 16, device=DEVICE)
    (asked,), batch = tensors([query]), padded(documents)
    monkeypatch.setattr("latefold.core.tokens._array", None)
    close(maxsim(asked, (buffer.copy_(tokens) for tokens in batch), device=DEVICE), expected)
    close(maxsim(asked.T.contiguous().T, batch.double().requires_grad_(), device=DEVICE), expected)
    close(maxsim(asked.half(), list(batch.bfloat16()), device=DEVICE), expected, 2e-2)
    assert maxsim(asked, batch[:0], device=DEVICE).shape == (0,)
    with Index(device=DEVICE) as index:
        assert index.search(asked) == [] and index.search_many(batch) == [[], [], []]


def test_maxsim_is_exact_whatever_precision_the_process_allows():
    query, *documents = random_sets(0, [32, 100, 100], 128)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(torch.device(DEVICE).type):
            scores = maxsim(query, documents, device=DEVICE)
    finally:
        torch.set_float32_matmul_precision("highest")
    close(scores, oracle.maxsim(query, documents), 1e-6)


BAD = [np.full((2, 8), value) for value in (np.nan, -np.inf, 1e13, 1e300, 0)]
BAD += [np.ones(shape) for shape in [(), (8,), (0, 8), (2, 9), (2, 1), (1, 2, 8), (65_537, 8), (1, 4097)]]


@pytest.mark.parametrize("bad", [*BAD, "text"])
def test_bad_input_gets_the_cpu_paths_message(bad, cramped):
    good = np.ones((200, 8))
    sets = [good, good, bad] if isinstance(bad, str) else tensors([good, good, bad])

    def search(method, given, device):
        with Index(device=device) as index:
            index.add(["a"], [good])
            getattr(index, method)(given)

    for call in (
        lambda device: maxsim(good, sets, device=device),
        lambda device: maxsim(sets[2], [good], device=device),
        lambda device: Encoder(8, device=device).queries(sets),
        lambda device: search("search", sets[2], device),
        lambda device: search("search_many", sets, device),
    ):
        with pytest.raises(ValueError) as expected:
            call(None)
        with pytest.raises(ValueError) as found:
            call(DEVICE)
        assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", 1.5])
def test_an_unusable_device_is_refused_before_a_folder_is_made(name, tmp_path):
    with pytest.raises(ValueError, match=r"device .* cannot be used"):
        Index(tmp_path / "index", device=name)
    assert not (tmp_path / "index").exists()


@pytest.mark.parametrize("encoding", ["rabitq", "pq", "float"])
def test_search_reaches_its_recall_without_scoring_everything(encoding, monkeypatch):
    documents, queries, scored, score = topical(0, 2000), topical(1, 30), [], Records.score
    monkeypatch.setattr(Records, "score", lambda *given: scored.append(given[3].numel()) or score(*given))
    table, encoder = (
        oracle.score_table(queries, documents),
        Encoder(32, size=512) if encoding == "pq" else None,
    )
    with Index(encoding=encoding, encoder=encoder, token_bits=32, device=DEVICE) as index:
        index.add(names(2000), documents)
        index.optimize()
        assert oracle.recall(index.search_many(padded(queries), recall=0.9), table, names(2000)) >= 0.9
        scored.clear()
        assert oracle.recall(index.search_many(queries, candidates=400), table, names(2000)) >= 0.9
        assert sum(scored) == 30 * 400


def test_search_is_the_cpu_paths_through_partitions_passages_filters_and_deletes(tmp_path):
    sets = oracle.cone(topical(0, 900), 0) + oracle.cone(topical(1, 900), 1)
    documents = [
        Document(
            str(n), [Passage(tokens, f"{n}") for tokens in sets[3 * n : 3 * n + 1 + n % 3]], {"n": n % 5}
        )
        for n in range(600)
    ]
    queries = [tokens[:6] for tokens in sets[::150]]
    with Index(tmp_path, token_bits=32) as host, Index(tmp_path, device=DEVICE) as index:
        host.put(documents)
        index.search(queries[0])
        host.put([Document("crowd", [Passage(sets[0])] * 200), *documents[:3]])
        host.delete(names(600)[50::7])
        assert len({live.partition for live in index.store.snapshot.segments}) > 1
        for options in {}, {"where": {"n": 2}}, {"subset": ["1", "50", "599"]}, {"subset": []}, {"k": 700}:
            exact = host.search_many(queries, recall=1, **options)
            for hits, expected in zip(index.search_many(queries, recall=1, **options), exact, strict=True):
                assert [hit.score for hit in hits] == pytest.approx([hit.score for hit in expected], abs=1e-4)
                assert {(h.id, h.passage, h.text) for h in hits} == {
                    (h.id, h.passage, h.text) for h in expected
                }
            allowed = set(ids(host.search(queries[0], **options | {"k": 700})))
            for dial in {"recall": 0.9}, {"candidates": 1}:
                results = list(zip(index.search_many(queries, **options, **dial), exact, strict=True))
                assert all(len(allowed & set(ids(hits))) == len(hits) == len(best) for hits, best in results)
                found = sum(len(set(ids(hits)) & set(ids(best))) for hits, best in results)
                assert "candidates" in dial or found >= 0.9 * sum(map(len, exact))


def test_a_segment_is_uploaded_once_and_leaves_with_the_segment(tmp_path, monkeypatch, cramped):
    uploads, upload, documents = [], Records.upload, topical(0, 60)

    def watched(*arguments):
        uploads.append(weakref.ref(records := upload(*arguments)))
        return records

    def held():
        gc.collect()
        return sum(records() is not None for records in uploads)

    monkeypatch.setattr(Records, "upload", watched)
    with Index(tmp_path, device=DEVICE) as index:
        index.add(names(60), tensors(documents))
        assert index.search(documents[0])[0].id == "0" and index.info()["device"].startswith(DEVICE)
        index.delete(["0"])
        assert "0" not in ids(index.search(documents[0])) and len(uploads) == held() == 1
        index.optimize()
        assert held() == 0
        assert [hits[0].id for hits in index.search_many(documents[1:])] == names(60)[1:] and held() == 1
    assert held() == 0


def test_an_index_that_does_not_fit_says_so_and_recovers(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    documents = topical(0, 5)
    with Index(device=DEVICE) as index:
        index.add(names(5), documents)
        with monkeypatch.context() as patch, pytest.raises(MemoryError, match="fewer token_bits"):
            patch.setattr(Records, "upload", full)
            index.search(documents[3])
        assert index.search(documents[3])[0].id == "3"


def test_without_a_device_torch_is_not_imported():
    script = """
import sys, latefold
with latefold.Index() as index:
    index.add(["a"], [[[1, 2]]])
    assert index.search([[1, 2]]) and latefold.maxsim([[1, 2]], [[[1, 2]]]) == 5
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
