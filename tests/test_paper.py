"""The paper's construction does what the paper says."""

import tracemalloc

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.paper import synthetic
from latefold import Encoder, maxsim


def product(encoder, query, documents):
    return encoder.documents(documents) @ encoder.queries([query])[0]


def test_the_example_by_hand():
    query, pages = synthetic.QUERY, list(synthetic.PAGES.values())
    assert_allclose(product(Encoder.muvera(2, planes=synthetic.AXES), query, pages), [1.80, 1.52], atol=0.01)
    assert_allclose(maxsim(query, pages), [1.97, 1.63], atol=0.01)
    assert_allclose([query.mean(axis=0) @ page.mean(axis=0) for page in pages], [0.20, 0.36], atol=0.01)


def test_a_one_token_document_has_that_token_in_every_bucket():
    [token] = oracle.random_sets(0, [1], 20)
    blocks = Encoder.muvera(20, repetitions=3, block=20).documents([token]).reshape(-1, 20)
    assert_array_equal(blocks, token.repeat(3 * 32, axis=0))
    unfilled = Encoder.muvera(20, repetitions=3, block=20, fill=False).documents([token])
    assert unfilled.reshape(3, 32, 20).any(axis=2).sum(axis=1).tolist() == [1, 1, 1]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 40), st.integers(0, 7), st.integers(1, 40))
def test_one_repetition_never_exceeds_maxsim(seed, dim, bits, tokens):
    rng = np.random.default_rng([seed, 1])
    query, *documents = (rng.standard_normal((length, dim)) for length in (tokens, 1, 2, 9, 70))
    encoder = Encoder.muvera(dim, repetitions=1, bits=bits, block=dim, seed=seed)
    assert (product(encoder, query, documents) <= oracle.maxsim(query, documents) + 1e-3).all()


def error(**options):
    return np.sqrt(np.mean(synthetic.errors(trials=100, **options) ** 2))


def test_the_error_falls_with_bits_and_block_width_and_rises_with_length():
    assert error(bits=2) > error(bits=5) > error(bits=8) > error(bits=12)
    assert error(bits=12) < 0.15
    assert error(bits=10, block=2) > error(bits=10, block=8) > error(bits=10)
    assert error(bits=8, length=8) < error(bits=8, length=32) < error(bits=8, length=128)


def test_repetitions_cut_variance_but_not_bias():
    one, many = (synthetic.errors(bits=5, block=8, repetitions=count) for count in (1, 16))
    assert one.std() / many.std() == pytest.approx(4, rel=0.25)
    assert one.mean() == pytest.approx(many.mean(), abs=0.04)
    assert many.max() < -0.2


def test_repetitions_buy_accuracy():
    shares = synthetic.source_first(seeds=3)
    assert (np.diff(shares) >= 0).all()
    assert shares[0] < 0.95 and shares[-1] == 1


@pytest.mark.parametrize(
    "options",
    [{"projection": kind, "block": 8} for kind in ("sign", "gaussian", "sketch")]
    + [{"block": 24, "final_size": 64}],
    ids=str,
)
def test_every_projection_keeps_the_product_on_average(options):
    [document], planes = oracle.random_sets(0, [6], 24), oracle.random_sets(1, [3, 3], 24)
    exact = product(Encoder.muvera(24, planes=planes, block=24), document, [document])
    projected = [
        product(Encoder.muvera(24, planes=planes, seed=seed, **options), document, [document])
        for seed in range(400)
    ]
    assert np.std(projected) > 0.1
    assert np.mean(projected) == pytest.approx(exact[0], rel=0.04)


def test_each_projection_has_the_entries_of_its_name():
    sign, gaussian, sketch = (
        Encoder.muvera(64, projection=kind).config.projection for kind in ("sign", "gaussian", "sketch")
    )
    assert set(sign.flat) == {-0.25, 0.25}
    assert np.mean((4 * gaussian) ** 4) == pytest.approx(3, rel=0.1)
    assert set(sketch.flat) == {-1, 0, 1} and (np.abs(sketch).sum(axis=1) == 1).all()


@pytest.mark.parametrize("kind", ["identity", "sign", "gaussian", "sketch"])
def test_a_block_as_wide_as_the_tokens_is_not_projected(kind):
    sets, encoder = oracle.random_sets(0, [9], 24), Encoder.muvera(24, block=24, projection=kind)
    assert_allclose(encoder.queries(sets).reshape(encoder.shape).sum(axis=1)[7], sets[0].sum(0), atol=1e-5)


def test_planes_set_both_counts_and_are_copied():
    planes = np.random.default_rng(0).standard_normal((3, 2, 24)).astype(np.float32)
    encoder, sets = Encoder.muvera(24, planes=planes), oracle.random_sets(0, [9], 24)
    before = encoder.documents(sets)
    planes *= -1
    assert encoder.shape == (3, 4, 16)
    assert_array_equal(encoder.documents(sets), before)


def test_the_final_projection_never_holds_a_batch_of_wide_vectors():
    encoder = Encoder.muvera(128, repetitions=40, bits=6, block=128, final_size=10_240)
    sets = oracle.random_sets(0, [4] * 100, 128)
    encoder.documents(sets[:1])
    tracemalloc.start()  # sees Numba's arrays as well as NumPy's
    encodings = encoder.documents(sets, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert encodings.shape == (100, 10_240)
    assert peak < encodings.nbytes + 3 * 4 * np.prod(encoder.shape)


@pytest.mark.parametrize("final_size", [None, 100])
def test_normalized_encodings_order_alike_by_distance_and_product(final_size):
    encoder, sets = Encoder.muvera(32, normalize=True, final_size=final_size), oracle.topical(0, 30)
    documents, [query] = encoder.documents(sets), encoder.queries([sets[0][:4]])
    assert_allclose(np.linalg.norm([query, *documents], axis=1), 1, atol=1e-5)
    assert_array_equal(np.argsort(np.linalg.norm(documents - query, axis=1)), np.argsort(-documents @ query))
