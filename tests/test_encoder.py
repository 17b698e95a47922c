import pickle

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latefold import Encoder

WIDTHS = [2, 3, 15, 17, 128, 130, 4096]
LENGTHS = [1, 2, 7, 48, 49, 100]
ENCODERS = {
    "improved": lambda: Encoder(24, size=2048).centered(oracle.cone(oracle.topical(0, 20, 24), 0)),
    "paper": lambda: Encoder.muvera(24, repetitions=3, bits=4, block=5, final_size=77, normalize=True),
}


def encodings(encoder, reference, sets):
    for query, encode in [(False, encoder.documents), (True, encoder.queries)]:
        yield encode(sets), np.array([reference(encoder.config, tokens, query) for tokens in sets])


@pytest.mark.parametrize("dim", WIDTHS)
@pytest.mark.parametrize("centered", [False, True])
def test_the_improved_construction(dim, centered):
    sets = oracle.random_sets(dim, LENGTHS, dim)
    encoder = Encoder(dim, repetitions=3)
    if centered:
        sets = oracle.cone(sets, 0)
        encoder = encoder.centered(sets)
        assert_allclose(encoder.config.center, np.concatenate(sets).mean(axis=0), atol=1e-5)
    for actual, expected in encodings(encoder, oracle.improved_encoding, sets):
        # The kernel may take either of two directions whose scores agree to 12 bits.
        same = np.isclose(actual, expected, atol=2e-3).reshape(-1, encoder.shape[2]).all(axis=1)
        assert (~same).sum() <= 4


@pytest.mark.parametrize("dim", WIDTHS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fill": False, "projection": "gaussian"},
        {"projection": "identity", "bits": 0},
        {"projection": "sketch", "block": 1, "bits": 7},
        {"final_size": 37, "normalize": True},
    ],
    ids=str,
)
def test_the_papers_construction(dim, options):
    encoder = Encoder.muvera(dim, repetitions=3, **options)
    for actual, expected in encodings(encoder, oracle.paper_encoding, oracle.random_sets(dim, LENGTHS, dim)):
        assert_allclose(actual, expected, atol=1e-4)


def test_the_papers_construction_by_hand():
    encoder = Encoder.muvera(2, planes=[[[1, 0], [0, 1]]], projection="identity")
    tokens = [[[1, 1], [3, 1], [-1, -2]]]
    assert encoder.queries(tokens).tolist() == [[-1, -2, 0, 0, 0, 0, 4, 2]]
    assert encoder.documents(tokens).tolist() == [[-1, -2, 1, 1, 1, 1, 2, 1]]


@pytest.mark.parametrize("dim", [2, 5, 48, 128, 4096])
def test_the_default_is_no_larger_than_the_papers(dim):
    assert 9000 < Encoder(dim).size <= 20 * 2**5 * 16


def test_projections_cancel_each_others_errors():
    rows = Encoder(32, repetitions=4, block=16).config.projection.reshape(-1, 32)
    assert_allclose(rows.T @ rows / 4, np.eye(32), atol=1e-5)


@pytest.mark.parametrize("kind", ENCODERS)
def test_the_same_bits_in_any_batch_on_any_threads(kind):
    encoder, sets = ENCODERS[kind](), oracle.random_sets(0, LENGTHS * 10, 24)
    for encode in (encoder.documents, encoder.queries):
        alone = np.concatenate([encode([tokens]) for tokens in sets])
        for threads in (1, 2, 7):
            assert_array_equal(encode(iter(sets), threads=threads), alone)
        assert encode([]).shape == (0, encoder.size)


@pytest.mark.parametrize("kind", ENCODERS)
def test_saved_and_pickled_copies_encode_alike(kind, tmp_path):
    encoder, sets = ENCODERS[kind](), oracle.random_sets(0, LENGTHS, 24)
    encoder.save(tmp_path / "encoder")
    assert_array_equal(np.load(tmp_path / "encoder", allow_pickle=False)["planes"], encoder.config.planes)
    for copy in (Encoder.load(tmp_path / "encoder"), pickle.loads(pickle.dumps(encoder))):
        assert_array_equal(copy.documents(sets), encoder.documents(sets))
        assert_array_equal(copy.queries(sets), encoder.queries(sets))


@pytest.mark.parametrize("kept", [0, 10, 1000, -1])
def test_a_truncated_file_is_named(tmp_path, kept):
    Encoder(8).save(path := tmp_path / "cut.npz")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"cut\.npz cannot be read"):
        Encoder.load(path)


def test_the_seed_decides_the_matrices():
    one, same, other = (Encoder(8, seed=seed).config.planes for seed in (1, 1, 2))
    assert np.array_equal(one, same) and not np.array_equal(one, other)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Encoder(1), "dim is 1"),
        (lambda: Encoder(4097), "dim is 4097"),
        (lambda: Encoder(8, size=1), "size is 1"),
        (lambda: Encoder(8, buckets=7), "buckets is 7"),
        (lambda: Encoder(8, block=9), "block is 9"),
        (lambda: Encoder(8, size=10**9), "past the limit"),
        (lambda: Encoder.muvera(8, bits=40), "bits is 40"),
        (lambda: Encoder.muvera(8, planes=np.ones((2, 3, 4))), "planes has shape"),
        (lambda: Encoder(8).centered([]), "no documents"),
        (lambda: Encoder(8).queries([np.ones((2, 9))]), "position 0 .* width 9, .* takes width 8"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_failed_save_leaves_the_older_file(tmp_path, monkeypatch):
    Encoder(8).save(path := tmp_path / "encoder.npz")
    monkeypatch.setattr(np, "savez", lambda file, **_: file.write(b"PK") / 0)
    with pytest.raises(ZeroDivisionError):
        Encoder(16).save(path)
    assert Encoder.load(path).dim == 8 and list(tmp_path.iterdir()) == [path]
