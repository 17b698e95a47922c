import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from latefold import Index
from latefold.compat import muvera_py
from latefold.compat.fastembed import Muvera
from latefold.compat.muvera_py import (
    EncodingType,
    ProjectionType,
    generate_document_fde,
    generate_document_fde_batch,
    generate_fde,
    generate_query_fde,
)
from latefold.compat.muvera_py import FixedDimensionalEncodingConfig as Config

SMALL = Config(dimension=16, num_repetitions=2, num_simhash_projections=3)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-5)


def golden(shared, name):
    arrays = dict(np.load(shared / "golden" / f"{name}.npz"))
    documents, queries = (
        np.split(arrays[f"{kind}_tokens"], np.cumsum(arrays[f"{kind}_lengths"])[:-1])
        for kind in ("doc", "query")
    )
    cases = json.loads((shared / "golden" / f"{name}.json").read_bytes())["cases"]
    assert cases
    return cases, arrays, documents, queries


@pytest.fixture(scope="module")
def original():
    from fastembed.postprocess import Muvera

    return Muvera


def test_muvera_pys_own_outputs(shared):
    cases, arrays, documents, queries = golden(shared, "muvera-py")
    for case in cases:
        name, config = case["name"], Config(**case["config"])
        config.projection_type = ProjectionType[config.projection_type]
        expected = arrays[
            f"{name}__docs_corrected_fill" if case["fill_bug_changes_output"] else f"{name}__docs"
        ]
        close([generate_document_fde(tokens, config) for tokens in documents], expected)
        close(generate_document_fde_batch(documents, config), expected)
        close(generate_fde(documents[0], replace(config, encoding_type=EncodingType.AVERAGE)), expected[0])
        config.fill_empty_partitions = False
        for generate in (generate_query_fde, generate_fde):
            close([generate(tokens, config) for tokens in queries], arrays[f"{name}__queries"])


def test_fastembeds_own_outputs(shared):
    cases, arrays, documents, queries = golden(shared, "fastembed")
    for case in cases:
        muvera = Muvera(**case["config"], center=arrays.get(f"{case['name']}__center"))
        close(list(map(muvera.process_document, documents)), arrays[f"{case['name']}__docs"])
        close(list(map(muvera.process_query, queries)), arrays[f"{case['name']}__queries"])
        assert muvera.embedding_size == case["output_dim"]
        assert muvera.to_dict()["fingerprint"] == case["fingerprint"]


@pytest.mark.parametrize("shape", [(128,), (2, 3, 2, 2), (17, 0, 5, 3), (48, 8, 48, 2), (130, 6, 1, 5, 7)])
@pytest.mark.parametrize("centered", [False, True])
def test_against_fastembed_itself(original, shape, centered):
    sets = oracle.random_sets(1, [1, 2, 7, 49, 100], shape[0])
    sets += [np.pad(sets[2], [(1, 3), (0, 0)]), sets[3].astype(np.float16), sets[3].astype(float)[::2]]
    close(Muvera.compute_center(iter(sets)), original.compute_center(sets))
    center = original.compute_center(sets) if centered else None
    ours, theirs = Muvera(*shape, center=center), original(*shape, center=center)
    for tokens in sets:
        for options in [(True, True), (True, False), (False, True), (False, False)]:
            actual, expected = ours.process(tokens, *options), theirs.process(tokens, *options)
            close(actual, expected)
            assert actual.dtype == expected.dtype
    assert ours.to_dict() == theirs.to_dict() == Muvera.from_dict(theirs.to_dict()).to_dict()
    assert_array_equal(*(each.simhash_projections[1].get_cluster_ids(sets[4]) for each in (ours, theirs)))
    assert {name for name in dir(theirs) if not name.startswith("_")} <= set(dir(ours))


def test_fastembeds_width_comes_from_a_model():
    assert Muvera.from_multivector_model(SimpleNamespace(embedding_size=96), k_sim=2).embedding_size == 1280


def test_an_empty_document_keeps_its_row():
    config, [tokens] = replace(SMALL, fill_empty_partitions=True), oracle.random_sets(0, [5], 16)
    rows = generate_document_fde_batch([tokens[:0], tokens.tolist(), 0 * tokens], config)
    assert rows.dtype == np.float32 and not rows[::2].any()
    assert_array_equal(rows[1], generate_document_fde(tokens, config))
    assert generate_query_fde(tokens[:0], SMALL).tolist() == [0] * 256
    assert generate_document_fde_batch([], config).shape == (0, 256)


def test_an_encoder_is_made_once_and_follows_its_config():
    config = replace(SMALL)
    assert config.encoder() is SMALL.encoder()
    config.seed += 1
    assert not np.array_equal(config.encoder().config.planes, SMALL.encoder().config.planes)


@pytest.mark.parametrize("make", [lambda: Muvera(16).encoder, SMALL.encoder])
def test_the_encoders_serve_an_index(make, tmp_path):
    documents = oracle.topical(0, 200, 16)
    with Index(tmp_path, encoder=make()) as index:
        index.add(oracle.names(200), documents)
    with Index(tmp_path) as index:
        assert index.search(documents[7], 1, candidates=10)[0].id == "7"


ONES = np.ones((3, 16))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: generate_query_fde(ONES, replace(SMALL, fill_empty_partitions=True)),
            "fill_empty_partitions",
        ),
        (lambda: generate_fde(ONES, Config()), "width 16, .* width 128"),
        (lambda: generate_fde(ONES, replace(SMALL, num_simhash_projections=31)), "projections is 31"),
        (lambda: generate_fde(ONES, replace(SMALL, projection_type=ProjectionType.AMS_SKETCH)), "is None"),
        (lambda: generate_fde(ONES, replace(SMALL, encoding_type="sum")), "EncodingType"),
        (lambda: generate_document_fde_batch([ONES, ONES[0]], SMALL), "position 1 has shape"),
        (lambda: generate_document_fde_batch([ONES, ONES * np.nan], SMALL), "position 1 holds NaN"),
        (lambda: Muvera(8), "dim_proj is 16"),
        (lambda: Muvera(16, k_sim=40), "k_sim is 40"),
        (lambda: Muvera(16, center=[1.0]), "center has shape"),
        (lambda: Muvera(16).process_query(ONES[:0]), "empty multivector"),
        (lambda: Muvera(16, center=ONES[0]).process_document(0 * ONES), "empty multivector"),
        (lambda: Muvera(32).process_document(0 * ONES), "width 16"),
        (lambda: Muvera.compute_center([0 * ONES]), "without token vectors"),
        (lambda: Muvera.compute_center([ONES, ONES.T]), "position 1 .* width 3"),
        (lambda: Muvera.from_dict({}), "type None"),
        (lambda: Muvera.from_dict({"type": "muvera"}), "lack"),
        (lambda: Muvera.from_dict(Muvera(16).to_dict() | {"random_seed": 1}), "fingerprint"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("kind", [muvera_py.ColbertFdeRetriever, muvera_py.ColbertNativeRetriever])
def test_muvera_pys_retrievers(kind):
    retriever = kind()
    assert retriever.search("anything") == {}
    retriever.index({"old": {"text": "This is replaced."}})
    corpus = {
        "blank": {"title": "", "text": ""},
        "cat": {"title": "Cats", "text": "A cat sleeps for most of the day."},
        17: {"title": "Refunds", "text": "The money reaches your card within five days."},
    }
    retriever.index(corpus)
    with pytest.raises(ValueError, match="document 'bad'"):
        retriever.index({"bad": "just a string"})
    scores = retriever.search("how long does a refund take?")
    assert next(iter(scores)) == 17 and scores.keys() == corpus.keys()
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
