"""Writers that are cut off or overtaken, on every database."""

import itertools

import numpy as np
import oracle
import pytest

from latefold import Document, Index, Passage
from latefold.stores.remote import state
from latefold.stores.remote.driver import Unavailable

IDS, SETS = oracle.names(24), oracle.topical(0, 24)


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(state, "HEARTBEAT_TIMEOUT", 0.2)


def cut_off(index, monkeypatch, after):
    """As if its process were killed: past this many changes, nothing more reaches the database."""
    driver, made = index.store.driver, itertools.count(1)

    def guarded(change):
        def call(*arguments):
            if (number := next(made)) <= after:
                result = change(*arguments)
            if number >= after:
                raise Unavailable("cut off")
            return result

        return call

    for name in ("swap", "create", "write", "drop"):
        monkeypatch.setattr(driver, name, guarded(getattr(driver, name)))
    monkeypatch.setattr(state, "HEARTBEAT_TIMEOUT", 60)  # no heartbeat is counted


def check(index):
    assert sorted(index.ids()) == sorted(IDS)
    assert [hits[0].id for hits in index.search_many(SETS, 1, candidates=4)] == IDS


@pytest.mark.parametrize("step", ["announce", "create", "copy", "switch"])
def test_a_writer_killed_in_a_retraining(url, monkeypatch, step):
    with Index(url) as survivor, Index(url) as victim:
        survivor.add(IDS[:20], SETS[:20])
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            cut_off(victim, patch, 1 + ["announce", "create", "copy", "switch"].index(step))
            victim.refold(repetitions=5, buckets=16, block=8)
        assert survivor.search(SETS[3], 1, candidates=4)[0].id == "3"
        survivor.add(IDS[20:], SETS[20:])
        check(survivor)
        assert (survivor.info()["encoding_shape"] == (5, 16, 8)) == (step == "switch")
        survivor.optimize()
        assert len(survivor.store.driver.generations()) == 1


def test_a_write_that_lands_behind_a_retrainings_copy_is_made_again(url, monkeypatch):
    with Index(url) as writer, Index(url) as retrainer:
        writer.add(IDS[:20], SETS[:20])
        write = writer.store.driver.write

        def overtaken(*arguments):
            monkeypatch.undo()
            with monkeypatch.context() as patch:
                patch.setattr(retrainer.store.driver, "drop", lambda _: None)
                retrainer.refold(repetitions=5, buckets=16, block=8)
            write(*arguments)

        monkeypatch.setattr(writer.store.driver, "write", overtaken)
        writer.add(IDS[20:], SETS[20:])
        check(retrainer)


@pytest.mark.parametrize("with_text", [False, True])
def test_a_replacement_cut_off_between_passages_never_mixes_versions(url, monkeypatch, with_text):
    old, new = (
        Document("a", [Passage(SETS[n], str(n) if with_text else None) for n in numbers])
        for numbers in ([0, 1, 2], [3, 4, 5])
    )
    with Index(url, token_bits=32) as index:
        index.put([old])
        with monkeypatch.context() as patch:
            write = index.store.driver.write
            patch.setattr(index.store.driver, "write", lambda name, rows, _: write(name, rows[:1], []))
            index.put([new])
        np.testing.assert_allclose(index.get("a").vectors, np.concatenate(SETS[:2]), atol=1e-6)
        with pytest.raises(ValueError, match="with a passage 2"):
            index.explain(SETS[0], "a", passage=2)
        index.put([new])
        np.testing.assert_allclose(index.get("a").vectors, new.vectors, atol=1e-6)
