"""Filters as terms, against the oracle."""

from unittest.mock import patch

import oracle
from hypothesis import given, settings
from hypothesis import strategies as st

from latefold.core import filters
from latefold.core.metadata_index import MetadataIndex
from latefold.stores.remote import terms
from latefold.stores.remote.driver import Boolean, HasAny

KEYS = st.sampled_from(["a", "b"])
SHORT = st.one_of(
    st.integers(-3, 3), st.floats(allow_nan=False, allow_infinity=False), st.text("a\0é🙂", max_size=3)
)
LONG = st.one_of(st.integers(2**53 - 2, 2**53 + 3), st.text("ab", max_size=3).map(("x" * 19).__add__))


def cases(ordered):
    scalar = st.one_of(ordered, st.none(), st.booleans())
    test = st.one_of(
        st.fixed_dictionaries({"$exists": st.booleans()}),
        st.fixed_dictionaries({"$prefix": ordered.filter(lambda value: isinstance(value, str))}),
        st.dictionaries(st.sampled_from(filters.COMPARISONS), ordered, min_size=1, max_size=1),
        st.dictionaries(
            st.sampled_from(["$in", "$nin", "$all"]), st.lists(scalar, max_size=2), min_size=1, max_size=1
        ),
    )
    leaf = st.dictionaries(KEYS, test, min_size=1, max_size=1)
    where = st.one_of(leaf, st.lists(leaf, max_size=2).map(lambda parts: {"$not": {"$or": parts}}))
    return st.tuples(where, st.dictionaries(KEYS, st.one_of(scalar, st.lists(scalar, max_size=3))))


def passes(test, held):
    if isinstance(test, bool):
        return test
    if isinstance(test, HasAny):
        return not held.isdisjoint(test.terms)
    results = [passes(part, held) for part in test.parts]
    return {"all": all(results), "any": any(results), "none": not any(results)}[test.how]


def matches(node, metadata):
    return MetadataIndex.of(1, lambda: [metadata]).matches(node)[0]


def verdicts(where, metadata):
    node, expected = filters.parse(where), oracle.matches(where, metadata)
    assert matches(node, metadata) == expected
    return expected, passes(terms.prefilter(node, None), set(terms.metadata_terms(metadata)))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(cases(SHORT))
def test_terms_decide_ordinary_values_exactly(case):
    expected, passed = verdicts(*case)
    assert passed == expected


@settings(max_examples=300, derandomize=True, deadline=None)
@given(cases(LONG))
def test_terms_never_lose_a_match(case):
    expected, passed = verdicts(*case)
    assert passed or not expected


NESTED = st.recursive(
    st.sampled_from([None, 1, 2, "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "0", "a.a"]), inner),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.dictionaries(st.sampled_from(["a", "a.a"]), NESTED, min_size=1),
    st.sampled_from(
        [
            None,
            1,
            {"$ne": 1},
            {"$ne": None},
            {"$gt": 1},
            {"$not": {"$lte": "x"}},
            {"$exists": True},
            {"$exists": False},
            {"$prefix": "x"},
            {"$all": [1, 2]},
        ]
    ),
)
def test_a_path_never_loses_a_match_with_its_terms_or_without(metadata, test):
    new = set(terms.metadata_terms(metadata))
    with patch.object(terms, "paths", lambda *_: ()):
        old = set(terms.metadata_terms(metadata))
    for key in ("a.a", "a.a.a", "a.0", "a.0.a", "a.b"):
        node = filters.parse({key: test})
        expected, prefilter = matches(node, metadata), terms.prefilter(node, None)
        assert expected == oracle.matches({key: test}, metadata)
        assert not expected or (passes(prefilter, old) and passes(prefilter, new))
        if new != old and "0" not in key and "$exists" not in str(test):
            assert passes(prefilter, new) == expected


def test_all_of_passes_over_none():
    one, two = HasAny((1,)), HasAny((2,))
    assert terms.all_of() is terms.all_of(None, None) is None
    assert terms.all_of(None, one) == one
    assert terms.all_of(one, None, two) == Boolean("all", (one, two))
