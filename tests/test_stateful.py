"""Any run of writes leaves an index that agrees with a dictionary and NumPy."""

import tempfile
from contextlib import suppress
from dataclasses import replace

import numpy as np
import oracle
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from latefold import Document, Index, Passage
from latefold.core import filters

QUICK = settings(
    phases=[Phase.generate],
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
IDS = st.sets(st.sampled_from([*map(str, range(40)), "é'\"", "a\0b", " "]), max_size=30).map(sorted)
SEEDS = st.integers(0, 1000)
FILTERS = st.sampled_from([{"n": 1}, {"n": {"$gte": 2}}, {"n": {"$ne": 0}}, {"$not": {"tags": "odd"}}])


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.index, self.onlooker = Index(self.folder.name, token_bits=32), Index(self.folder.name)
        self.expected = {}

    def teardown(self):
        self.index.close()
        self.onlooker.close()
        self.folder.cleanup()

    def matching(self, where):
        return {id for id, held in self.expected.items() if not where or oracle.matches(where, held.metadata)}

    @rule(ids=IDS, seed=SEEDS, shift=st.sampled_from([0, 0, 8]))
    def upsert(self, ids, seed, shift):
        rng, documents = np.random.default_rng(seed), []
        for id in ids:
            sets = [rng.standard_normal((rng.integers(1, 5), 8)) + shift for _ in range(rng.integers(1, 3))]
            number = int(rng.integers(4))
            metadata = {"n": number, "tags": ["odd"] * (number % 2)} if rng.random() < 0.8 else {}
            documents.append(Document(id, [Passage(each.astype(np.float32), id) for each in sets], metadata))
        self.index.put(documents)
        self.expected |= {document.id: document for document in documents}

    @rule(ids=IDS)
    def fail_at_the_last_document(self, ids):
        with suppress(ValueError):
            self.index.add([*ids, "bad"], [np.ones((1, 8))] * len(ids) + [np.full((1, 8), np.nan)])

    @rule(ids=IDS | st.none(), where=FILTERS | st.none())
    def delete(self, ids, where):
        if ids is not None or where:
            gone = self.matching(where).intersection(self.expected if ids is None else ids)
            assert self.index.delete(ids, where=where) == len(gone)
            self.expected = {id: held for id, held in self.expected.items() if id not in gone}

    @rule(ids=IDS | st.none(), where=FILTERS | st.none(), number=st.integers(0, 3))
    def update(self, ids, where, number):
        if ids is not None or where:
            chosen = self.matching(where).intersection(self.expected if ids is None else ids)
            assert self.index.update(ids, where=where, set={"n": number}, unset=["tags"]) == len(chosen)
            self.expected |= {id: replace(self.expected[id], metadata={"n": number}) for id in chosen}

    @rule()
    def optimize(self):
        self.index.optimize()

    @rule()
    def reopen(self):
        self.index.close()
        self.index = Index(self.folder.name)

    @rule(seed=SEEDS, k=st.integers(1, 50), where=FILTERS | st.none(), subset=IDS | st.none())
    def search(self, seed, k, where, subset):
        query = np.random.default_rng(seed).standard_normal((3, 8))
        allowed = self.matching(where).intersection(self.expected if subset is None else subset)
        scores = {
            id: max((query @ passage.vectors.T).max(axis=1).sum() for passage in self.expected[id].passages)
            for id in allowed
        }
        exact = self.index.search(query, k, where=where, subset=subset, recall=1.0)
        assert np.allclose([hit.score for hit in exact], sorted(scores.values())[::-1][:k], atol=1e-3)
        for hits in (exact, self.onlooker.search(query, k, where=where, subset=subset, candidates=1)):
            assert len({hit.id for hit in hits}) == len(hits) == len(exact)
            assert all(hit.score <= scores[hit.id] + 1e-3 for hit in hits)
            assert all(hit.metadata == self.expected[hit.id].metadata for hit in hits)

    @invariant()
    def holds_what_was_written(self):
        assert sorted(self.index.ids()) == sorted(self.onlooker.ids()) == sorted(self.expected)
        assert self.onlooker.ids(after="2", limit=9) == sorted(id for id in self.expected if id > "2")[:9]
        for id, document in list(self.expected.items())[::7]:
            stored = self.onlooker.get(id)
            assert (stored.metadata, stored.text) == (document.metadata, document.text)
            assert np.array_equal(stored.vectors, document.vectors)


TestMachine = Machine.TestCase
TestMachine.settings = settings(QUICK, max_examples=25, stateful_step_count=25)

KEYS = st.sampled_from(
    [
        "n",
        "$eq",
        "$ne",
        "$in",
        "$nin",
        "$lt",
        "$gte",
        "$and",
        "$or",
        "$not",
        "$all",
        "$exists",
        "$prefix",
        "$x",
        3,
    ]
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2) | st.binary(max_size=1)


@settings(QUICK, max_examples=400)
@given(
    st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3))
)
def test_any_filter_is_parsed_or_refused(where):
    with suppress(ValueError):
        assert isinstance(filters.parse(where), filters.Filter) and hash(filters.parse(where)) is not None
