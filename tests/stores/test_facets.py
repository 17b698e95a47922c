import numpy as np
import pytest

from latefold import Index
from latefold.core import facets

VECTORS = np.random.default_rng(0).standard_normal((60, 3, 16))


def test_counts_follow_filters_updates_and_deletes(location):
    with Index(location) as index:
        assert index.facets() == ({}, True)
        metadata = [{"n": n % 3, "tags": ["all", "all", n == 1, 1], "a": {"b": "c"}} for n in range(7)]
        index.add(map(str, range(7)), VECTORS[:7], metadata=metadata)
        index.delete(["0"])
        index.update(["3"], set={"n": 2})
        assert index.facets(["n", "a.b", "no"]) == (
            {"n": [(2, 3), (1, 2), (0, 1)], "a.b": [("c", 6)], "no": []},
            True,
        )
        expected = {"n": [(1, 2)], "tags": [(1, 2), ("all", 2), (False, 1)]}
        assert index.facets(where={"n": 1}, limit=3) == (expected, True)
        with pytest.raises(ValueError, match="list of metadata keys"):
            index.facets("n")


def test_a_sample_does_not_fall_in_step_with_the_data(monkeypatch):
    monkeypatch.setattr(facets, "SAMPLE", 30)
    with Index() as index:
        index.add(map(str, range(60)), VECTORS, metadata=[{"odd": n % 2} for n in range(60)])
        assert dict(index.facets().values["odd"]).keys() == {0, 1}


@pytest.mark.parametrize("location", ["local", "pgvector"], indirect=True)
def test_a_large_table_does_not_hide_the_other_files(location, monkeypatch):
    monkeypatch.setattr(facets, "SAMPLE", 5)
    sources = ["rows.csv"] * 58 + ["a.md", "b.md"]
    with Index(location) as index:
        index.add(map(str, range(60)), VECTORS, metadata=[{"source": source} for source in sources])
        values, complete = index.facets(["source"])
    assert not complete
    assert values["source"][1:] == [("a.md", 1), ("b.md", 1)]
    assert 3 <= dict(values["source"])["rows.csv"] <= 5
